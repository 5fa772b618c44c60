use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn every_part_of_a_request_is_configurable() {
    let api = Server::always(json!({}));
    let config = r#"
        [connections.c]
        base_url = "URL/v1"
        headers = { X-Tenant = "${TENANT}", X-Mark = "replaced" }
        [sources.s]
        connection = "c"
        method = "POST"
        url = "/at/{{ watermark }}"
        initial_watermark = 7
        query = { q = "two words", tag = ["a", 2], after = "{{ cursor }}" }
        headers = { x-mark = "m{{ watermark }}", X-Cursor = "{{ cursor }}" }
        json = { size = 10, range = { from = "{{ watermark }}", after = "{{ cursor }}" } }
    "#;
    Bench::new(&config.replace("URL", &api.url))
        .with_variable("TENANT", "north")
        .once();
    let [seen] = &api.requests()[..] else {
        panic!("one request")
    };
    assert_eq!(
        (&*seen.method, &*seen.target),
        ("POST", "/v1/at/7?q=two%20words&tag=a&tag=2")
    );
    assert_eq!(
        ["x-tenant", "x-mark", "x-cursor", "content-type", "accept"].map(|name| seen.header(name)),
        [
            Some("north"),
            Some("m7"),
            None,
            Some("application/json"),
            Some("application/json")
        ]
    );
    assert_eq!(
        seen.json(),
        json!({"size": 10, "range": {"from": 7, "after": null}})
    );
}

#[test]
fn forms_and_raw_bodies() {
    let api = Server::always(json!({}));
    for body in [
        "form.q = '{{ watermark }}'",
        "body = '<q>{{ watermark }}</q>'\nheaders.Content-Type = 'text/xml'",
    ] {
        Bench::source(
            &api.url,
            &["method = 'PUT'", "initial_watermark = 'a&b'", body],
        )
        .once();
    }
    let sent: Vec<_> = api
        .requests()
        .iter()
        .map(|request| format!("{} {}", request.headers["content-type"], request.body))
        .collect();
    assert_eq!(
        sent,
        [
            "application/x-www-form-urlencoded q=a%26b",
            "text/xml <q>a&amp;b</q>"
        ]
    );
}

#[test]
fn all_methods() {
    let api = Server::always(json!({}));
    let methods = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];
    let config = methods.map(|method| {
        format!(
            "[sources.{method}]\nurl = '{}'\nmethod = '{method}'\n",
            api.url
        )
    });
    assert_eq!(Bench::new(&config.concat()).once().events().len(), 7);
    let mut seen: Vec<_> = api
        .requests()
        .into_iter()
        .map(|request| request.method)
        .collect();
    seen.sort();
    assert_eq!(seen, methods);
}

#[test]
fn a_status_counts_only_when_listed_and_a_listed_redirect_is_not_followed() {
    let api = Server::always(
        Reply::json(r#"{"items": [1]}"#)
            .status(301)
            .header("Location", "/"),
    );
    let bench = Bench::source(&api.url, &[SPLIT]);
    bench.once_failing().says(&["more than 10 redirects"]);
    bench.edit(&api.url, &[SPLIT, "follow_redirects = false"]);
    assert_eq!(bench.once_failing().says(&["301"]).stdout, "");
    bench.edit(&api.url, &[SPLIT, "success = '200..299,301'"]);
    assert_eq!(bench.once().data(), json!([1]));
}

#[test]
fn a_307_keeps_the_body_and_a_303_drops_it() {
    let api = Server::in_turn([
        Reply::empty(307).header("Location", "/b"),
        Reply::empty(303).header("Location", "c"),
        json!({"items": [1]}).into(),
    ]);
    assert_eq!(
        Bench::source(&api.url, &[SPLIT, "method = 'POST'", "json = 5"])
            .once()
            .data(),
        json!([1])
    );
    let seen: Vec<_> = api
        .requests()
        .iter()
        .map(|request| format!("{} {} {}", request.method, request.target, request.body))
        .collect();
    assert_eq!(seen, ["POST / 5", "POST /b 5", "GET /c "]);
}

#[test]
fn passing_faults_are_retried() {
    let good = || Reply::json(r#"{"items": [1, 2]}"#);
    let faults = [Fault::Reset, Fault::Cut, Fault::Stall].map(|fault| good().fault(fault));
    let statuses = [
        Reply::empty(408),
        Reply::empty(429),
        Reply::empty(503),
        Reply::empty(403).header("X-RateLimit-Remaining", "0"),
    ];
    let api = Server::in_turn(faults.into_iter().chain(statuses).chain([good()]));
    let bench = Bench::source(
        &api.url,
        &[
            SPLIT,
            "read_timeout = '500ms'",
            "retry = { times = 20, delay = '1ms', backoff = 'fixed' }",
        ],
    );
    assert_eq!(
        bench
            .once()
            .says(&["cut off", "`read_timeout`", "429"])
            .data(),
        json!([1, 2])
    );
}

#[test]
fn retries_end_and_a_client_error_gets_none() {
    for (status, requests) in [(500, 3), (400, 1), (403, 1)] {
        let api = Server::always(Reply::json(r#"{"message": "no such colour"}"#).status(status));
        Bench::source(&api.url, &[SPLIT, QUICK_RETRY])
            .once_failing()
            .says(&[&status.to_string(), "no such colour"]);
        assert_eq!(api.count(), requests);
    }
}

#[test]
fn retry_after_lengthens_the_delay_but_never_shortens_it() {
    let throttle = |seconds| Reply::empty(429).header("Retry-After", seconds);
    let api = Server::in_turn([throttle("0"), throttle("1"), json!({}).into()]);
    Bench::source(
        &api.url,
        &["retry = { delay = '200ms', backoff = 'fixed' }"],
    )
    .once();
    assert!(
        api.gaps()[0] >= 150 && api.gaps()[1] >= 1000,
        "{:?}",
        api.gaps()
    );
}

#[test]
fn the_whole_request_has_a_time_limit_and_the_body_a_size_limit() {
    let reply = Reply::json(json!({"items": ["x".repeat(2000)]}));
    let stalling = Server::always(reply.clone().fault(Fault::Stall));
    Bench::source(
        &stalling.url,
        &[NO_RETRY, "timeout = '100ms'", "read_timeout = '0s'"],
    )
    .once_failing()
    .says(&["`timeout` (100ms)"]);
    let api = Server::always(reply);
    Bench::source(&api.url, &["max_body = '1KiB'"])
        .once_failing()
        .says(&["`max_body`"]);
    assert_eq!(api.count(), 1);
}

#[test]
fn variables_stay_text_in_templates_and_in_jq() {
    let nasty = r#"a"'{{ 1 }}&b=\(1) #{% x"#;
    let api = Server::always(
        json!({"items": [{"t": nasty, "n": 5}, {"t": nasty, "n": 50}, {"t": "other", "n": 50}]}),
    );
    let lines = [
        r#"split = '.items[] | select(.t == "${V}" and .t == ${V} and .n > ${MIN})'"#,
        r#"query = { plain = "${V}", quoted = "{{ cursor | default('${V}') }}", price = "$${V}${{ page }}" }"#,
        r#"json = { bare = "{{ ${V} }}", text = "${MIN}" }"#,
    ];
    let bench = Bench::source(&format!("{}/x?in=${{V}}", api.url), &lines)
        .with_variable("V", nasty)
        .with_variable("MIN", "7");
    assert_eq!(bench.once().pluck("n"), json!([50]));
    let seen = &api.requests()[0];
    assert_eq!(
        ["in", "plain", "quoted", "price"].map(|name| seen.query(name).unwrap()),
        [nasty, nasty, nasty, "${V}$1"]
    );
    assert_eq!(seen.json(), json!({"bare": nasty, "text": "7"}));
}
