//! What must hold of the host's own parsers, whatever they are fed. Each test gives `fuzz` a few
//! samples to mutate, and a check that every mutation must pass.

#[path = "../../../tests/fuzz/driver.rs"]
mod driver;

use std::path::Path;

use serde_json::Value;

use crate::base::json::Json;
use crate::base::schedule::Cron;
use crate::base::secrets::Secrets;
use crate::base::time::{TimeSettings, Timestamp};
use crate::config::{Config, Purpose};
use crate::model::request::TemplateContext;
use crate::model::response::Response;
use crate::model::retry::RetryPolicy;
use crate::poll::Watermark;
use crate::runtime::KINDS;
use driver::fuzz;

const TIMES: TimeSettings = TimeSettings {
    zone: chrono_tz::Tz::Europe__Berlin,
    per_second: Some(1000),
};

#[test]
fn json() {
    let samples = [
        r#"{"b":[-0.5e+3,true,null,{}],"a":"x\"\u00e9\n","long name":{"d":1,"c":[[]]}}"#,
        " [ 1 , \"a b\" ]\n",
        "false",
    ];
    fuzz(&samples, |text| {
        let ours = Json::parse(text);
        if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
            return assert!(ours.is_err());
        }
        let Ok(ours) = ours else {
            return assert!(text.matches(['[', '{']).count() > 256);
        };
        let canonical = Json::parse(String::from_utf8(ours.canonical()).unwrap()).unwrap();
        assert_eq!(canonical.canonical(), canonical.text().as_bytes());
        assert_eq!(
            (canonical.text().len(), ours.text().contains('\n')),
            (ours.text().len(), false)
        );
        let value = |text| serde_json::from_str::<Value>(text).ok();
        assert_eq!(value(ours.text()), value(text));
    });
}

#[test]
fn watermarks() {
    let samples = [
        "\"2026-03-29 02:30:00.25\"\n\"Sun, 01 Mar 2026 00:00:00 GMT\"",
        "[\"2026-03-01T08:10:00+05:30[Asia/Kolkata]\",7]\n[1767225600123.5,\"00af\"]",
        "-1.50e9223372036854775807\n\"Sun Mar 01 08:10:00 +0000 2026\"",
        "\"20260301T081000Z\"\n\"2026/03/01\"",
    ];
    fuzz(&samples, |text| {
        let values = Vec::from_iter(text.lines().flat_map(Json::parse));
        let [a, b] = &values[..] else { return };
        let [a, b] = [a, b].map(|json| Watermark::read(json, TIMES));
        assert!(!(a.exceeds(&b) && b.exceeds(&a)));
        assert!(!a.exceeds(&a));
        if let Some(earlier) = a.set_back(7200) {
            assert!(Watermark::read(&earlier, TIMES).time() <= a.time());
        }
    });
}

#[test]
fn cron() {
    fuzz(
        &[
            "*/15 9-17 * * MON-FRI",
            "0 0 6 L-2W * ? 2030",
            "0 30 2 ? 3,10 SUN#5,6L",
            "@daily",
            "0 22-2/2 1,15W * 7",
        ],
        |text| {
            let time: Timestamp = "2026-10-25T00:45:00Z".parse().unwrap();
            let next = Cron::parse(text, TIMES.zone)
                .ok()
                .and_then(|cron| cron.next_after(time));
            assert!(next.is_none_or(|next| next > time));
        },
    );
}

#[test]
fn response_heads() {
    let samples = [
        "link: </a?f=1,2>; title=\"x\\\", <y>\"; rel=\"next last\", </b>;rel=prev\nset-cookie: a=12345678; Path=/\n\n{}",
        "retry-after: 1e3\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1767225600123\ndate: Sun, 01 Mar 2026 00:00:00 GMT\n\n",
        "content-type: application/atom+xml; charset=latin1\n\n<?xml encoding='utf-16'?>",
    ];
    fuzz(&samples, |text| {
        let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
        let headers = head.lines().filter_map(|line| {
            let (name, value) = line.split_once(": ")?;
            Some((name.parse().ok()?, value.parse().ok()?))
        });
        let url = "https://api.example/a.csv".parse().unwrap();
        let response = Response::new(
            url,
            http::StatusCode::FORBIDDEN,
            headers.collect(),
            body.to_owned().into(),
        );
        assert!(response.links().iter().all(|(_, url)| head.contains(url)));
        assert!(response.pause(Timestamp::UNIX_EPOCH) <= RetryPolicy::MAX_PAUSE);
        drop((
            response.format(None),
            response.text(None),
            response.redacted_headers(&mut response.redactor(&Secrets::default())),
        ));
    });
}

#[test]
fn secrets() {
    let samples = [
        "s3cr/t+välue 12\n{\"next\":\"/a?key=s3cr%2Ft%2Bv%C3%A4lue+12&b\",\"e\":\"s3cr\\/t+v\\u00e4lue 12 &amp; &#x2F;\"}",
        "a\\\\%25&amp;\nK3y",
    ];
    fuzz(&samples, |text| {
        let (secret, around) = text.split_once('\n').unwrap_or_default();
        let (secret, mut secrets) = (format!("K3y-{secret}-0123456"), Secrets::default());
        secrets.add_credential("key", &secret, Some("key="));
        let text = format!("{around}{secret}{around}");
        assert!(!secrets.redact(&text).contains(&secret));
        assert!(
            !String::from_utf8_lossy(
                &secrets
                    .redactor()
                    .redact_data(&text.into(), encoding_rs::UTF_8)
            )
            .contains(&secret)
        );
    });
}

fn parse_config(text: &str, variable: &str) -> anyhow::Result<Config> {
    Config::parse(
        text,
        Path::new("absent/poller.toml"),
        Purpose::Polling,
        &|_| Ok(variable.into()),
        &KINDS,
    )
}

#[test]
fn configs() {
    let samples = [
        include_str!("../../demo/poller.toml"),
        "[sources.s]\nurl = 'https://u:${A}@a.example/{% raw %}${B:-x}{% endraw %}{{ \"${C}\" }}?$${'\nkey = '\"\\(${D})\" # ${E}'\nsuccess = '200..299,301'\nrate_limit = '5/15m'\nallow_origins = 'https://*.b.example'",
    ];
    // They name files, and a loop in a template takes as long as its author likes.
    fuzz(&samples, |text| {
        if !["file:", "tls", "jwt", "range", "*"]
            .iter()
            .any(|word| text.replace("//*.", "").contains(word))
        {
            drop(parse_config(text, "va{{lue\"}}"));
        }
    });
}

#[test]
fn variables_stay_text() {
    fuzz(
        &["{{ 1 + 1 }}{% endraw %}\"'\\ #}&a=b%2F/../", "-1.50"],
        |value| {
            let config = "[sources.s]\nurl = 'https://a.example/?q=${V}'\njson = ['<${V}>', '{{ \"<${V}\" }}>', '<{% raw %}${V}{% endraw %}>']";
            let config = parse_config(config, value).unwrap();
            let request = config.sources[0]
                .fetch
                .request
                .render(&TemplateContext::empty())
                .unwrap();
            assert_eq!(
                Vec::from_iter(request.url.query_pairs()),
                [("q".into(), value.into())]
            );
            let body: Vec<String> = serde_json::from_slice(&request.body.unwrap().bytes).unwrap();
            assert_eq!(body, vec![format!("<{value}>"); 3]);
        },
    );
}
