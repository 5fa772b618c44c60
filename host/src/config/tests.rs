//! Tests that read whole configs. The cases for error messages are in `bad_configs.txt`.

use super::*;
use crate::base::schedule::Schedule;
use crate::model::request::TemplateContext;
use crate::runtime::KINDS;

fn parse(text: &str) -> Result<Config> {
    let environment = |name: &str| match name {
        "TOKEN" => Ok("s3cret-value".into()),
        "EMPTY" => Ok(String::new()),
        _ => Err(VarError::NotPresent),
    };
    Config::parse(
        text,
        Path::new("poller.toml"),
        Purpose::Polling,
        &environment,
        &KINDS,
    )
}

/// Each block of the file is a config, and under it the error that it must give.
#[test]
fn bad_configs_give_their_errors() {
    for case in include_str!("bad_configs.txt").trim_end().split("\n\n") {
        let (lines, expected) = case.split_once("\n=> ").unwrap();
        let start = if lines.starts_with('[') {
            ""
        } else {
            "[sources.s]\nurl = 'https://api.example'\n"
        };
        let error = parse(&format!("{start}{lines}"))
            .err()
            .unwrap_or_else(|| panic!("accepted: {lines}"));
        assert_eq!(format!("{error:#}"), format!("poller.toml{expected}"));
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{FEFF}[sources.s]\r\nurl = ' https://api.example '\r\n\
                method = 'post'\r\nevery = '1h 30m'\r\n";
    let config = parse(text).unwrap();
    assert_eq!(config.sources[0].fetch.request.method, "POST");
    assert!(
        matches!(config.sources[0].schedule, Schedule::Every(every) if every.as_secs() == 5400)
    );
}

#[test]
fn values_keep_their_spelling_and_variables_work_in_any_string() {
    let watermark = |value| {
        let config = parse(&format!(
            "[sources.s]\nurl = 'https://api.example'\ninitial_watermark = {value}"
        ))
        .unwrap();
        config.sources[0]
            .watermark(&Default::default(), Default::default())
            .unwrap()
            .to_string()
    };
    assert_eq!(
        watermark("[1.10, 1_000, 0x10, 2026-03-01T08:00:00Z]"),
        r#"[1.10,1000,16,"2026-03-01T08:00:00Z"]"#
    );
    assert_eq!(
        watermark("'${TOKEN} ${EMPTY:-a} ${ABSENT:-b:-c} ${EMPTY}$${x} $5'"),
        r#""s3cret-value a b:-c ${x} $5""#
    );
}

#[test]
fn a_secret_file_loses_only_what_an_editor_adds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{FEFF}pass word\r\n").unwrap();
    let config = parse(&format!(
        "[sources.s]\nurl = 'https://api.example'\nquery.p = '${{file:{}}}'",
        file.path().display()
    ))
    .unwrap();
    let context = TemplateContext::empty();
    assert_eq!(
        config.sources[0]
            .fetch
            .request
            .render(&context)
            .unwrap()
            .url
            .query(),
        Some("p=pass%20word")
    );
}

#[test]
fn an_absurd_config_is_refused_with_its_limit() {
    let lines = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    for (text, limit) in [
        (
            lines(40_000, |n| format!("headers.h{n} = 1\n")),
            "256 headers",
        ),
        (
            format!("query.a = '{}'", "${TOKEN}".repeat(100_000)),
            "500 variables",
        ),
        (
            lines(501, |n| format!("query.p{n} = '${{TOKEN}}'\n")),
            "500 variables",
        ),
        (
            format!("json = [{}]", "0,".repeat(100_000)),
            "100000 values",
        ),
        (format!("body = '{}'", "x".repeat(2 << 20)), "1 MiB"),
        (
            lines(102, |n| {
                let parent = n.checked_sub(1).map_or("s".into(), |n| format!("c{n}"));
                format!("[sources.c{n}]\nurl = 'https://a.example'\nfor_each = '{parent}'\n")
            }),
            "100 deep",
        ),
    ] {
        let error = parse(&format!("[sources.s]\nurl = 'https://a.example'\n{text}"))
            .err()
            .unwrap();
        assert!(error.to_string().contains(limit), "{error}");
    }
}

#[test]
fn a_waits_subject_is_its_url_and_query_without_credentials() {
    let subject = |value: &str, lines: &str| {
        let text = format!("[sources.s]\nbase_url = 'https://a.example'\n{lines}");
        let config = Config::parse(
            &text,
            Path::new("poller.toml"),
            Purpose::Polling,
            &|_| Ok(value.into()),
            &KINDS,
        );
        config.unwrap().sources[0].fetch.subject.clone()
    };
    for (lines, is_credential) in [
        ("url = '/jobs/${JOB}'", false),
        ("query.job = '${JOB}'", false),
        ("url = '/bot${BOT_TOKEN}/job'", true),
        ("url = '/job/${secret:PATH}'", true),
        ("url = '/job?sig=${LINK}&n=1'", true),
        ("url = 'https://me:${LOGIN}@a.example/job'", true),
        ("query.api_key = '${LOGIN}'", true),
    ] {
        assert_eq!(
            subject("one", lines) == subject("two", lines),
            is_credential,
            "{lines}"
        );
    }
    let link = |signature| {
        subject(
            &format!("https://a.example/7?sig={signature}"),
            "url = '${JOB}'",
        )
    };
    assert_eq!(link("one"), link("two"));
}
