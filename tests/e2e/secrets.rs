use serde_json::json;

use crate::bench::*;
use crate::server::*;

const SECRET: &str = "s3cret/value+1";

fn with_secret(url: &str, lines: &[&str]) -> Bench {
    Bench::source(url, lines).with_variable("KEY", SECRET)
}

#[test]
fn a_secret_is_in_no_log_event_or_state_even_when_echoed() {
    let api = Server::new(|request| {
        let echo = json!({"error": format!("bad key {SECRET} in {}", request.target)});
        match request.number {
            1 => Reply::json(echo).status(400),
            2 => Reply::json("").fault(Fault::Reset),
            3 => Reply::json(echo),
            _ => Reply::json("{}")
                .header("X-Echo", SECRET)
                .header("Set-Cookie", "session=s3cret-cookie"),
        }
    });
    let bench = with_secret(
        &api.url,
        &["query.key = '${KEY}'", "fail_when = '.error'", NO_RETRY],
    );
    for status in [1, 1, 1, 0] {
        let run = bench.poller(&["run", "--once", "--verbose"], status);
        run.says(&["?key=${KEY}"]);
        let all = [run.stdout, run.stderr, bench.state().to_string()].concat();
        assert!(!all.contains("s3cret"), "{all}");
    }
    assert_eq!(api.requests()[3].query("key").unwrap(), SECRET);
}

#[test]
fn a_hook_gets_a_placeholder_and_the_link_still_works() {
    let api = Server::new(|request| match request.number {
        1 => Reply::json("{}").header("Link", &format!("<{}&page=2>; rel=next", request.target)),
        _ => Reply::json("{}"),
    });
    let bench = with_secret(
        &api.url,
        &[
            "query.key = '${KEY}'",
            "split = '$links.next // empty'",
            "next_url = '$links.next'",
        ],
    );
    assert_eq!(bench.once().data(), json!(["/?key=${KEY}&page=2"]));
    assert_eq!(api.targets()[1], format!("{}&page=2", api.targets()[0]));
}

#[test]
fn another_origin_needs_leave_and_gets_no_headers() {
    let other = Server::always(json!({"items": [2]}));
    let api = Server::always(json!({"items": [1], "next": format!("{}/more", other.url)}));
    let lines = [SPLIT, "next_url = '.next'", "headers.X-Key = '${KEY}'"];
    let bench = with_secret(&api.url, &lines);
    assert_eq!(
        bench.once_failing().says(&["allow_origins"]).data(),
        json!([1])
    );
    assert_eq!(other.count(), 0);
    bench.edit(
        &api.url,
        &[
            &lines.join("\n"),
            &format!("allow_origins = ['{}']", other.url),
        ],
    );
    assert_eq!(bench.once().data(), json!([2]));
    assert_eq!(
        (
            api.requests()[0].header("x-key"),
            other.requests()[0].header("x-key")
        ),
        (Some(SECRET), None)
    );
}

#[test]
fn a_redirect_takes_no_secret_to_another_origin() {
    let other = Server::always(json!({"items": [2]}));
    let api = Server::always(Reply::empty(307).header("Location", &other.url));
    assert_eq!(
        with_secret(
            &api.url,
            &[SPLIT, "headers.X-Key = '${KEY}'", "query.key = '${KEY}'"]
        )
        .once()
        .data(),
        json!([2])
    );
    with_secret(&api.url, &[SPLIT, "method = 'POST'", "json.key = '${KEY}'"])
        .once_failing()
        .says(&["the body holds a secret"]);
    assert_eq!(other.count(), 1);
    assert!(!format!("{:?}", other.requests()).contains("s3cret"));
}

#[test]
fn a_password_in_the_url_is_used_and_not_shown() {
    let api = Server::always(json!({}));
    let run = Bench::source(&api.url.replace("//", "//me:s3cret@"), &[])
        .poller(&["run", "--once", "-v"], 0);
    assert_eq!(
        api.requests()[0].header("authorization"),
        Some("Basic bWU6czNjcmV0")
    );
    assert!(!(run.stdout + &run.stderr).contains("s3cret"));
}

#[test]
fn a_link_in_the_body_is_hidden_from_hooks_and_followed_whole() {
    let api = Server::new(
        |request| json!({"next": (request.number == 1).then(|| format!("{}&page=2", request.target))}),
    );
    let bench = with_secret(
        &api.url,
        &[
            "query.key = '${KEY}'",
            "split = '.next // empty'",
            "next_url = '.next'",
        ],
    );
    assert_eq!(bench.once().data(), json!(["/?key=${KEY}&page=2"]));
    assert_eq!(api.requests()[1].query("key").unwrap(), SECRET);
}

#[test]
fn a_short_variable_does_not_hide_the_page_number_that_equals_it() {
    let api = Server::in_turn([
        Reply::json("1").header("Link", "</v2/x?page=2>; rel=next"),
        Reply::json("2"),
    ]);
    let paging = r#"next_cursor = '$links.next // "" | capture("page=(?<p>[0-9]+)") | .p'"#;
    let bench = Bench::source(
        &format!("{}/v${{V}}/x", api.url),
        &["split = '., $links[]'", paging],
    )
    .with_variable("V", "2");
    assert_eq!(bench.once().data(), json!([1, "/v2/x?page=2", 2]));
}

#[test]
fn echoed_logins_and_cookies_are_hidden() {
    let api = Server::new(|request| {
        let echo = json!([
            request.header("authorization"),
            request.header("cookie"),
            "s3cret-fresh"
        ]);
        Reply::json(echo)
            .status(400)
            .header("Set-Cookie", "new=s3cret-fresh; Path=/")
    });
    let bench = with_secret(
        &api.url.replace("//", "//me:${KEY}@"),
        &["headers.Cookie = 'old=s3cret-typed; a=b'"],
    );
    bench
        .once_failing()
        .says(&[r#"["Basic ${login}","old=${cookie}; a=b","${cookie~2}"]"#]);
    assert_eq!(
        api.requests()[0].header("authorization"),
        Some("Basic bWU6czNjcmV0L3ZhbHVlKzE=")
    );
}

#[test]
fn only_a_credential_is_hidden_in_data() {
    let api = Server::new(|request| json!({"items": [request.json(), request.target]}));
    let lines = [
        SPLIT,
        "method = 'POST'\nquery = { cid = '${CHANNEL}', project = '${PROJECT_KEY}' }",
        "json = { password = '${LOGIN}', plain = '${API_TOKEN}', other = '${secret:OTHER}' }",
    ];
    let names = ["CHANNEL", "PROJECT_KEY", "LOGIN", "API_TOKEN", "OTHER"];
    let bench = names
        .iter()
        .fold(Bench::source(&api.url, &lines), |bench, name| {
            bench.with_variable(
                name,
                &format!("{}-0123456789abcdef", name.len()).repeat(name.len()),
            )
        });
    let data = bench.once().data();
    assert_eq!(data[1], api.targets()[0]);
    assert!(!data[0].to_string().contains("0123"), "{data}");
}

#[test]
fn a_token_that_is_echoed_in_utf_16_is_hidden() {
    let api = Server::new(|request| {
        let text = format!(
            "\u{FEFF}{}",
            json!({"items": [request.header("authorization")]})
        );
        Reply::raw(
            "application/json",
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
        )
    });
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "auth = { kind = 'bearer', token = '${T}' }"],
    )
    .with_variable("T", "hush-0123456789abcdef");
    assert_eq!(bench.once().data(), json!(["Bearer ${T}"]));
}

#[test]
fn a_signed_link_of_an_item_is_requested_whole_and_logged_without_its_signature() {
    let link = "/file?a=1&X-Amz-Signature=hush0123456789";
    let api = Server::new(move |request| match request.path() {
        "/" => Reply::json(json!({"items": [link]})),
        _ => Reply::json(json!(link).to_string().replace('&', "\\u0026")).status(400),
    });
    let child = format!("[sources.file]\nfor_each = 's'\nbase_url = '{}'", api.url);
    let log = Bench::source(&api.url, &[SPLIT, &child, "url = '{{ item }}'"])
        .once_failing()
        .stderr;
    assert!(
        log.contains("X-Amz-Signature") && !log.contains("hush0123456789"),
        "{log}"
    );
    assert_eq!(api.targets()[1], link);
}
