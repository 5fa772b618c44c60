//! Tests that render templates and check the URL, headers and body that come out.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use url::form_urlencoded;

use super::*;
use crate::base::json::Json;
use crate::base::testing::seeded_config;

fn template(source: &str, encode_context: EncodeContext) -> Template {
    Template::parse(source.into(), encode_context, &POLL_VARIABLES).unwrap()
}

fn plain(source: &str) -> Template {
    template(source, EncodeContext::Plain)
}

fn get(base_url: Option<&str>, url: &str) -> RequestTemplate {
    RequestTemplate {
        method: Method::GET,
        base_url: base_url.map(|base| Box::new(base.parse().unwrap())),
        url: template(url, EncodeContext::Url),
        query: Default::default(),
        headers: Vec::new(),
        body: None,
    }
}

fn with_watermark(json: &str) -> TemplateContext {
    TemplateContext::new(
        Some(&Json::parse(json).unwrap()),
        None,
        1,
        "2026-01-01T00:00:00Z",
        Default::default(),
    )
}

fn body(body: BodyTemplate, context: &TemplateContext) -> String {
    String::from_utf8(body.render(context).unwrap().bytes.into()).unwrap()
}

/// Returns short texts full of the characters that mean something in a URL, in JSON or in Jinja.
fn awkward_texts() -> impl Strategy<Value = String> {
    r#"(\PC|[/?#&=%+ "\\<>.{}\n]|%2F|\{\{ 1 \}\}){0,8}"#
}

/// Returns JSON numbers, many of which no native type holds exactly.
fn numbers() -> impl Strategy<Value = String> {
    r"-?(0|[1-9][0-9]{0,45})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?"
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn any_text_stays_one_value_wherever_it_goes(text in awkward_texts()) {
        prop_assume!(text != "." && text != "..");
        let context = with_watermark(Json::of(&text).text());
        let url = "https://api.example/a/{{ watermark }}/z?in={{ watermark | urlencode }}";
        let mut request = get(None, url);
        request.query = [
            ("one".into(), plain("{{ watermark }}")),
            ("mixed".into(), plain(">{{ watermark }}")),
        ].into();
        let url = request.render(&context).unwrap().url;

        let path: Vec<_> = url
            .path_segments()
            .unwrap()
            .map(|part| percent_decode_str(part).decode_utf8().unwrap())
            .collect();
        prop_assert_eq!(path, ["a", &text, "z"]);
        let values: Vec<_> = url.query_pairs().map(|(_, value)| value).collect();
        prop_assert_eq!(values, [&*text, &text, &format!(">{text}")]);

        let form = BodyTemplate::Form(vec![("f".into(), plain("{{ watermark }}"))]);
        let form = body(form, &context);
        let fields: Vec<_> = form_urlencoded::parse(form.as_bytes()).into_owned().collect();
        prop_assert_eq!(fields, [("f".into(), text.clone())]);

        let element = JsonTemplate::Text(plain("{{ watermark }}"));
        for json in [
            BodyTemplate::Json(JsonTemplate::List(vec![element])),
            BodyTemplate::Text(template(r#"["{{ watermark }}"]"#, EncodeContext::JsonString)),
            BodyTemplate::Text(template("[{{ watermark | tojson }}]", EncodeContext::JsonString)),
        ] {
            let elements: Vec<String> = serde_json::from_str(&body(json, &context)).unwrap();
            prop_assert_eq!(elements, [&*text]);
        }
    }

    #[test]
    fn any_number_is_sent_back_as_it_came(number in numbers()) {
        let watermark = format!(r#"{{"z":{number},"a":[{number}]}}"#);
        let context = with_watermark(&watermark);
        let json = |source| plain(source).render_json(&context).unwrap().unwrap();
        prop_assert_eq!(json("{{ watermark.z }}"), &*number);
        let text = plain("n{{ watermark.a[0] }}").render(&context).unwrap();
        prop_assert_eq!(text, Some(format!("n{number}")));
        prop_assert_eq!(json("{{ watermark }}"), watermark);
    }
}

#[test]
fn one_value_keeps_its_type_and_undefined_is_left_out() {
    let json = |source| {
        plain(source)
            .render_json(&with_watermark("7"))
            .unwrap()
            .unwrap()
    };
    assert_eq!(json("{{ watermark + 1 }}"), "8");
    assert_eq!(json("{{ watermark > 1 }}"), "true");
    assert_eq!(json("{{ cursor.after }}"), "null");
    assert_eq!(json("{{- {'a': {'b': page}} -}}"), r#"{"a":{"b":1}}"#);
    assert_eq!(json("{{ watermark }}{{ page }}"), r#""71""#);
    assert_eq!(json("{{ watermark | string }}"), r#""7""#);
    assert_eq!(
        plain("{{ cursor }}").render(&with_watermark("7")).unwrap(),
        None
    );
    assert_eq!(
        plain("{{ watermark | float + 1 }}")
            .render_json(&with_watermark("1.50"))
            .unwrap()
            .unwrap(),
        "2.5"
    );
}

#[test]
fn xml_bodies_get_entities() {
    let xml = BodyTemplate::Text(template("<a>{{ watermark }}</a>\n", EncodeContext::Xml));
    assert_eq!(
        body(xml, &with_watermark(r#""<&\"""#)),
        "<a>&lt;&amp;&quot;</a>\n"
    );
}

#[test]
fn a_value_cannot_climb_the_path_or_add_a_header() {
    let mut request = get(None, "https://api.example/a/{{ watermark }}");
    request.headers = vec![(HeaderName::from_static("x-mark"), plain("{{ watermark }}"))];
    let error = |json| format!("{:#}", request.render(&with_watermark(json)).err().unwrap());
    assert!(error(r#""..""#).contains("path segment"));
    assert!(error(r#""a\r\nX-Admin: 1""#).contains("line break"));
}

#[test]
fn urls_are_appended_to_the_base() {
    for (base, url, expected) in [
        ("https://a.example/api/", "/x", "https://a.example/api/x"),
        (
            "https://a.example/api",
            "x?b=1",
            "https://a.example/api/x?b=1",
        ),
        (
            "https://a.example/api?k=1",
            "?b=1",
            "https://a.example/api?k=1&b=1",
        ),
        (
            "https://a.example/api",
            "/x?to=https://b.example",
            "https://a.example/api/x?to=https://b.example",
        ),
        (
            "https://a.example/api",
            "https://b.example/x",
            "https://b.example/x",
        ),
        (
            "https://a.example/api",
            "{{ cursor | default('/delta') }}",
            "https://a.example/api/delta",
        ),
        (
            "https://a.example/api",
            "{{ watermark }}",
            "https://a.example/api/delta?t=a%2B",
        ),
    ] {
        let request = get(Some(base), url).render(&with_watermark(r#""/api/delta?t=a%2B""#));
        assert_eq!(request.unwrap().url.as_str(), expected);
    }
}

#[test]
fn a_wildcard_allows_subdomains_only() {
    let origins = Origins::new(
        Vec::new(),
        vec![OriginPattern::parse("https://*.cdn.example").unwrap()],
    );
    let permits = |url: &str| origins.permit(&url.parse().unwrap()).is_ok();
    assert!(permits("https://a.b.cdn.example/x"));
    for other in [
        "https://cdn.example",
        "https://xcdn.example",
        "http://a.cdn.example",
        "https://a.cdn.example:8443",
    ] {
        assert!(!permits(other), "{other}");
    }
}

#[test]
fn urlencode_encodes_once_wherever_its_value_goes() {
    let context = with_watermark(r#""R&D 100%""#);
    for url in [
        "{{ '/?q=' ~ (watermark | urlencode) }}",
        "/?q={{ watermark | urlencode }}",
        "/?q={{ '' ~ (watermark | urlencode) }}",
        "/?{{ {'q': watermark, 'after': cursor} | urlencode }}",
    ] {
        let request = get(Some("https://a.example"), url)
            .render(&context)
            .unwrap();
        assert_eq!(request.url.query(), Some("q=R%26D%20100%25"), "{url}");
    }
    let render = |encode_context| {
        template("{{ watermark | urlencode }}", encode_context)
            .render(&context)
            .unwrap()
    };
    assert_eq!(render(EncodeContext::Plain).unwrap(), "R%26D%20100%25");
    assert_eq!(render(EncodeContext::Parameter).unwrap(), "R&D 100%");
}

#[test]
fn omit_leaves_a_member_out() {
    let text = |source| JsonTemplate::Text(plain(source));
    let members = [
        ("a", text("{{ cursor | default(omit) }}")),
        (
            "b",
            JsonTemplate::List(vec![text("{{ omit }}"), text("{{ page | default(omit) }}")]),
        ),
        (
            "c",
            text("{{ {'d': cursor | default(omit), 'e': cursor} }}"),
        ),
    ];
    let json = JsonTemplate::Object(members.map(|(name, value)| (name.into(), value)).into());
    assert_eq!(
        body(BodyTemplate::Json(json), &with_watermark("7")),
        r#"{"b":[1],"c":{"e":null}}"#
    );
    assert_eq!(
        plain("{{ cursor | default(omit) }}")
            .render(&with_watermark("7"))
            .unwrap(),
        None
    );
}

#[test]
fn what_stands_in_for_the_watermark_is_kept_and_nothing_else() {
    for (source, expected) in [
        ("{{ watermark | default(now) }} {{ now }}", "first second"),
        ("é{{ watermark.at | d(now | upper) ~ now }}", "éFIRSTsecond"),
        ("{{ (watermark or now) ~ now }}", "firstsecond"),
        ("{{ watermark if watermark is defined else now }}", "first"),
        (
            "{% if watermark %}{% else %}{{ now }}{% endif %} {{ now }}",
            "first second",
        ),
        (
            "{% set start = now %}{{ watermark | default(start) }}",
            "first",
        ),
        ("{{ watermark }}{{ cursor | default(now) }}", "second"),
    ] {
        let template = plain(&kept::keep_defaults(source.into(), source).unwrap());
        let mut stored = kept::Kept::new();
        let rendered = ["first", "second"].map(|now| {
            let values = kept::KeptValues::new(&stored);
            let context = TemplateContext::new(None, None, 1, now, Default::default());
            let text = template
                .render(&context.with_kept(values.clone()))
                .unwrap()
                .unwrap();
            stored = values.used();
            text
        });
        assert_eq!(rendered[1], expected, "{source}");
    }
}

#[test]
fn a_template_works_up_to_its_limits_and_is_refused_past_them() {
    let render = |source: String| {
        Template::parse(source, EncodeContext::Plain, &POLL_VARIABLES)?.render(&with_watermark("7"))
    };
    let filters = |count| format!("{{{{ page{} }}}}", "|int".repeat(count));
    let branches = |count| {
        format!(
            "{{% if cursor %}}{}1{{% endif %}}",
            "{% elif page %}1".repeat(count)
        )
    };
    assert_eq!(render(filters(249)).unwrap().unwrap(), "1");
    assert_eq!(render(branches(100)).unwrap().unwrap(), "1");
    let twice = |inside| {
        format!(
            "{{% for a in range(9999) %}}{{% for b in range(9999) %}}\
             {inside}{{% endfor %}}{{% endfor %}}"
        )
    };
    for (source, limit) in [
        (filters(20_000), "at most 500"),
        (branches(101), "at most 100"),
        ("{{ 1 }}".repeat(10_001), "at most 10000"),
        (twice(String::new()), "5000000 steps"),
        (twice("x".repeat(1 << 20)), "256 MiB"),
    ] {
        assert!(
            render(source).unwrap_err().to_string().contains(limit),
            "{limit}"
        );
    }
}
