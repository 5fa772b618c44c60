use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::bench::*;
use crate::server::*;

#[test]
fn fixed_credentials_go_to_their_place_and_stay_at_home() {
    for (auth, target, header) in [
        (
            "kind = 'basic', username = 'u', password = 'p:w'",
            "/",
            Some("Basic dTpwOnc="),
        ),
        ("kind = 'bearer', token = 'k3y'", "/", Some("Bearer k3y")),
        (
            "kind = 'api_key', header = 'Authorization', value = 'k3y'",
            "/",
            Some("k3y"),
        ),
        (
            "kind = 'api_key', query = 'key', value = 'k3y&'",
            "/?key=k3y%26",
            None,
        ),
    ] {
        let other = Server::always(json!({"items": [1]}));
        let elsewhere = other.url.clone();
        let api = Server::new(move |request| {
            Reply::empty(302).header("Location", &format!("{elsewhere}{}", request.target))
        });
        assert_eq!(
            Bench::source(&api.url, &[SPLIT, &format!("auth = {{ {auth} }}")])
                .once()
                .data(),
            json!([1])
        );
        let [home, away] = [&api, &other].map(|server| server.requests().remove(0));
        assert_eq!(
            [
                (&*home.target, home.header("authorization")),
                (&away.target, away.header("authorization"))
            ],
            [(target, header), ("/", None)]
        );
    }
}

fn token_server(lifetime: f64) -> (Server, String) {
    let server = Server::new(
        move |request| json!({"access_token": format!("t{}", request.number), "expires_in": lifetime.to_string()}),
    );
    let auth = format!(
        "auth = {{ kind = 'oauth2', token_url = '{}', client_id = 'id', client_secret = 'hush' }}",
        server.url
    );
    (server, auth)
}

#[test]
fn one_renewal_serves_all_sources_and_a_401_renews_once() {
    let (tokens, auth) = token_server(3600.0);
    let api = Server::new(|request| {
        Reply::json("{}").status(if request.header("authorization") == Some("Bearer t2") {
            200
        } else {
            401
        })
    });
    let sources: String = (0..8)
        .map(|index| format!("[sources.s{index}]\nconnection = 'c'\n"))
        .collect();
    let bench = Bench::new(&format!(
        "[connections.c]\nbase_url = '{}'\n{auth}\n{sources}",
        api.url
    ));
    assert_eq!((bench.once().events().len(), tokens.count()), (8, 2));
    bench.poller(&["run", "--once", "s0"], 1).says(&["401"]);
    assert_eq!(tokens.count(), 4);
}

#[test]
fn a_token_is_renewed_before_it_expires() {
    let (_tokens, auth) = token_server(0.000001);
    let api = Server::new(|request| json!({"items": [request.header("authorization")]}));
    let bench = Bench::source(
        &api.url,
        &[SPLIT, "next_cursor = 'select($page < 2) | $page'", &auth],
    );
    assert_eq!(bench.once().data(), json!(["Bearer t1", "Bearer t2"]));
}

#[test]
fn a_rotated_refresh_token_is_kept_until_the_configured_one_changes() {
    let tokens = Server::new(
        |request| json!({"access_token": "a", "expires_in": 0.000001, "refresh_token": (request.number != 2).then(|| format!("r{}", request.number))}),
    );
    let api = Server::always(json!({}));
    let bench = Bench::new("");
    for configured in ["r0", "r0", "r0", "new"] {
        bench.edit(&api.url, &[&format!("auth = {{ kind = 'oauth2', token_url = '{}', client_id = 'id', refresh_token = '{configured}' }}", tokens.url)]);
        bench.once();
    }
    let expected = ["r0", "r1", "r1", "new"]
        .map(|token| format!("grant_type=refresh_token&refresh_token={token}&client_id=id"));
    assert_eq!(
        Vec::from_iter(tokens.requests().into_iter().map(|request| request.body)),
        expected
    );
}

#[test]
fn a_login_yields_a_token() {
    let api = Server::new(|request| match &*request.target {
        "/v1/session" => json!({"data": {"token": request.json()["user"]}}),
        _ => json!({"items": [request.header("x-session")]}),
    });
    let auth = |token| {
        format!(
            "auth = {{ kind = 'login', url = '/session', json.user = 'ash', token = '{token}', header = 'X-Session' }}"
        )
    };
    let bench = Bench::source(
        "/items",
        &[
            &format!("base_url = '{}/v1'", api.url),
            SPLIT,
            &auth(".data.token"),
        ],
    );
    assert_eq!(bench.once().data(), json!(["ash"]));
    bench.edit(
        "/items",
        &[&format!("base_url = '{}/v1'", api.url), &auth(".token")],
    );
    bench
        .once_failing()
        .says(&["cannot log in", "no string where `token` looks"]);
}

#[test]
fn a_login_yields_a_cookie_that_follows_the_session_and_is_renewed() {
    let logins = AtomicUsize::new(0);
    let api = Server::new(move |request| {
        match (
            &*request.method,
            request.target.starts_with("/login"),
            request.header("cookie"),
        ) {
            ("POST", ..) => Reply::empty(302).header("Location", "/").header(
                "Set-Cookie",
                &format!("sid=s{}; HttpOnly", logins.fetch_add(1, Ordering::SeqCst)),
            ),
            (_, true, _) => Reply::raw("text/html", "<form>"),
            (_, _, Some("sid=s0")) => {
                Reply::json(r#"{"items": [1], "next": "/2"}"#).header("Set-Cookie", "sid=turned")
            }
            (_, _, Some("sid=turned")) => Reply::empty(302).header("Location", "/login?expired"),
            _ => json!({"items": [request.header("cookie")]}).into(),
        }
    });
    let auth = format!(
        "auth = {{ kind = 'login', url = '{}/login', form.user = 'ash' }}",
        api.url
    );
    assert_eq!(
        Bench::source(&api.url, &[SPLIT, "next_url = '.next'", &auth])
            .once()
            .data(),
        json!([1, "sid=s1"])
    );
}

/// Every kind of secret against every kind of failure, with the server echoing all that it can.
#[test]
fn no_output_holds_a_secret() {
    const MARKER: &str = "M4RKER";
    let auths = [
        "kind = 'basic', username = 'M4RKER-user-name', password = 'M4RKER/pass word'",
        "kind = 'bearer', token = '${file:token}'",
        "kind = 'api_key', query = 'k', value = 'M4RKER/key+in=query'",
        "kind = 'api_key', header = 'X-K', value = 'M4RKER-key-in-header'",
        "kind = 'oauth1', consumer_key = 'M4RKER-consumer', consumer_secret = 'M4RKER-secret-1', token = 'M4RKER-token-one'",
        "kind = 'oauth2', token_url = 'URL/token', client_id = 'M4RKER-client', client_secret = 'M4RKER-secret-2', refresh_token = 'M4RKER-refresh-0'",
        "kind = 'jwt', token_url = 'URL/token', key = 'key.pem'",
        "kind = 'login', url = 'URL/token', json.password = 'M4RKER-login-word', token = '.access_token'",
        "kind = 'login', url = 'URL/token', form.password = '${IN_BODY}'",
    ];
    let key = aws_lc_rs::signature::EcdsaKeyPair::generate(
        &aws_lc_rs::signature::ECDSA_P256_SHA256_FIXED_SIGNING,
    )
    .unwrap();
    let key = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, key.to_pkcs8v1().unwrap());
    let faults = [
        "400", "401", "500", "reset", "cut", "stall", "html", "inside", "hook", "away", "circle",
        "item", "login", "record",
    ];
    let nowhere = refusing_url();
    let api = Server::new(move |request| {
        let echo = format!("{} {:?} {}", request.target, request.headers, request.body);
        let fault = request
            .path()
            .trim_start_matches('/')
            .split('/')
            .next()
            .unwrap();
        let reply = match fault {
            "token" => Reply::json(
                json!({"access_token": "M4RKER-access-token", "refresh_token": "M4RKER-refresh-1"}),
            ),
            "login" => Reply::json(json!(echo)).status(400),
            "reset" => Reply::json(&echo).fault(Fault::Reset),
            "cut" => Reply::json(&echo).fault(Fault::Cut),
            "stall" => Reply::json(&echo).fault(Fault::Stall),
            "html" => Reply::raw("text/html", echo.replace('/', "&#x2F;")),
            "inside" => json!({"error": echo}).into(),
            "hook" => json!({"items": echo}).into(),
            "away" => json!({"items": [], "next": format!("{nowhere}{}", request.target)}).into(),
            "circle" => json!({"items": [], "next": "?again"}).into(),
            "item" | "record" => json!({"items": [{"id": 1}, {"no": "id"}]}).into(),
            status => Reply::json(json!(echo)).status(status.parse().unwrap()),
        };
        reply
            .header("Set-Cookie", "sid=M4RKER-cookie-value")
            .header("X-Echo", &echo.replace(['\r', '\n'], ""))
            .header("Link", &format!("<{}>; rel=self", request.target))
    });
    let mut config = String::new();
    for (index, auth) in auths.iter().enumerate() {
        for fault in faults {
            let auth = auth.replace(
                "URL/token",
                &format!(
                    "{}/{}",
                    api.url,
                    if fault == "login" { "login" } else { "token" }
                ),
            );
            let logic = if fault == "record" {
                ""
            } else {
                "split = '.items[] | debug'\nkey = '.id'\nfail_when = '.error'\nnext_url = '.next'"
            };
            config += &format!(
                "[sources.s{index}-{fault}]\nurl = '{}/{fault}/${{IN_PATH}}'\nmethod = 'POST'\nquery.q = '${{IN_QUERY}}'\nheaders.X-H = '${{IN_HEADER}}'\njson.b = '${{IN_BODY}}'\n\
                 auth = {{ {auth} }}\nread_timeout = '1s'\nretry = {{ times = 1, delay = '1ms' }}\n{logic}\n",
                api.url
            );
        }
    }
    let places = ["IN_PATH", "IN_QUERY", "IN_HEADER", "IN_BODY"];
    let bench = places.iter().fold(Bench::new(&config), |bench, place| {
        bench.with_variable(place, &format!("{MARKER} {place}/+"))
    });
    bench.write("token", "M4RKER-from-a-file\n");
    bench.write(
        "key.pem",
        format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"),
    );

    let mut outcomes = vec![
        bench.poller(&["run", "--once", "-v", "--record", "taped"], 1),
        bench.poller(&["check", "--connect", "-v"], 1),
        bench.poller(&["replay", "taped", "-v"], 1),
    ];
    outcomes.extend(
        [&["state", "--json"][..], &["state"], &["dead", "list"]]
            .map(|command| bench.poller(command, 0)),
    );
    outcomes.extend(
        (0..auths.len())
            .map(|index| bench.poller(&["try", &format!("s{index}-inside"), "--json", "-v"], 1)),
    );
    let recorded = fs::read_dir(bench.path("taped"))
        .unwrap()
        .flat_map(|source| fs::read_dir(source.unwrap().path()).unwrap());
    let mut texts: Vec<_> = recorded
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert!(texts.len() > 200 && format!("{:?}", api.requests()).contains("M4RKER-access-token"));
    texts.extend(
        outcomes
            .into_iter()
            .flat_map(|outcome| [outcome.stdout, outcome.stderr]),
    );
    // The rest are the marker in base64, and the start of any JWT.
    let leak = texts.iter().flat_map(|text| text.lines()).find(|line| {
        [MARKER, "TTRSS0VS", "eyJhbGci"]
            .iter()
            .any(|marker| line.contains(marker))
    });
    assert_eq!(leak, None);
}

#[test]
fn a_signal_waits_for_a_single_use_token_and_each_scope_gets_its_own() {
    let tokens = Server::new(|request| {
        std::thread::sleep(std::time::Duration::from_millis(if request.number == 1 {
            500
        } else {
            0
        }));
        json!({"access_token": "a", "refresh_token": format!("r{}", request.number)})
    });
    let (api, bench) = (Server::always(json!({})), Bench::new(""));
    let configure = |scope| {
        bench.edit(&api.url, &[&format!("auth = {{ kind = 'oauth2', token_url = '{}/{scope}', client_id = 'id', refresh_token = 'r0', scope = '{scope}' }}", tokens.url)])
    };
    configure("mail");
    let mut trying = Running(
        bench
            .command(&["try", "s"])
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_for(|| tokens.count() == 1);
    trying.send(rustix::process::Signal::INT);
    assert_eq!(trying.wait(), Some(130));
    configure("files");
    bench.once();
    assert!(
        tokens.requests()[1]
            .body
            .contains("refresh_token=r1&scope=files")
    );
}

#[test]
fn a_login_fails_over_and_heeds_retry_after() {
    let api = Server::in_turn([
        Reply::empty(429).header("Retry-After", "1"),
        Reply::json("{}").header("Set-Cookie", "sid=1"),
    ]);
    let bases = format!("base_url = ['{}', '{}']", refusing_url(), api.url);
    Bench::source(
        "/x",
        &[
            &bases,
            QUICK_RETRY,
            "auth = { kind = 'login', url = '/login' }",
        ],
    )
    .once();
    assert!(api.targets() == ["/login", "/login", "/x"] && api.gaps()[0] >= 1000);
}
