//! TLS, HTTP/2, compression, limits and logins, against nginx and oauthlib.

use std::fs;

use serde_json::json;

use crate::bench::*;
use crate::programs::*;

const ITEMS: &str = r#"default_type application/json; location / { return 200 '{"items": ["$server_protocol$ssl_client_s_dn"]}'; }"#;

fn with_tls(bench: &Bench, name: &str, more: &str) -> (Running, String) {
    let (nginx, url) = nginx(
        bench,
        "ssl http2",
        &format!("ssl_certificate {name}.pem; ssl_certificate_key {name}.key; {more} {ITEMS}"),
    );
    (nginx, url.replace("http:", "https:"))
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_private_authority_a_client_certificate_and_http2() {
    let bench = Bench::new("");
    make_authority(&bench);
    sign(&bench, "server", "subjectAltName=IP:127.0.0.1", 2);
    sign(&bench, "client", "extendedKeyUsage=clientAuth", 2);
    sign(&bench, "expired", "subjectAltName=IP:127.0.0.1", -1);
    let (_nginx, url) = with_tls(
        &bench,
        "server",
        "ssl_client_certificate ca.pem; ssl_verify_client on;",
    );
    let (ca, identity) = (
        "tls.ca = 'ca.pem'",
        "tls.cert = 'client.pem'\ntls.key = 'client.key'",
    );

    bench.edit(&url, &[SPLIT, NO_RETRY, identity]);
    bench.once_failing().says(&["certificate", "`tls.ca`"]);
    bench.poller(&["check"], 0);
    bench
        .poller(&["check", "--connect"], 1)
        .says(&["FAILED", "certificate"]);
    // As one of the system's roots, it needs no config.
    assert!(
        bench
            .command(&["run", "--once"])
            .env("SSL_CERT_FILE", bench.path("ca.pem"))
            .output()
            .unwrap()
            .status
            .success()
    );
    bench.edit(&url, &[SPLIT, NO_RETRY, ca]);
    bench.once_failing().says(&["certificate"]);
    bench.edit(
        &url.replace("127.0.0.1", "localhost"),
        &[SPLIT, NO_RETRY, ca, identity],
    );
    bench.once_failing().says(&["not valid for name"]);
    bench.edit(&url, &[SPLIT, ca, identity]);
    bench
        .poller(&["check", "--connect"], 0)
        .says(&["answers 200"]);
    assert_eq!(bench.once().data(), json!(["HTTP/2.0CN=client"]));
    bench.edit(
        &url,
        &[ca, "tls.cert = 'client.pem'", "tls.key = 'server.key'"],
    );
    bench
        .poller(&["check"], 2)
        .says(&["`key` does not go with `cert`"]);

    let (_expired, url) = with_tls(&bench, "expired", "");
    for trusted in [ca, "tls.ca = 'expired.pem'"] {
        bench.edit(&url, &[NO_RETRY, trusted]);
        assert!(
            bench
                .once_failing()
                .stderr
                .to_lowercase()
                .contains("expired")
        );
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_self_signed_certificate_is_trusted_for_its_own_name_only() {
    for naming in [
        "-subj /CN=localhost",
        "-subj /CN=test -addext subjectAltName=DNS:localhost",
    ] {
        let bench = Bench::new("");
        shell(
            &bench,
            &format!(
                "for name in own other; do {SELF_SIGNED} {naming} -keyout $name.key -out $name.pem; done"
            ),
        );
        let (_nginx, by_address) = with_tls(&bench, "own", "");
        let by_name = by_address.replace("127.0.0.1", "localhost");
        for (url, ca, status) in [
            (&by_name, "own", 0),
            (&by_name, "other", 1),
            (&by_address, "own", 1),
        ] {
            bench.edit(url, &[SPLIT, NO_RETRY, &format!("tls.ca = '{ca}.pem'")]);
            bench.poller(&["run", "--once"], status);
        }
    }
}

#[test]
#[ignore = "needs nginx and openssl"]
fn gzip_etags_and_basic_auth() {
    let bench = Bench::new("");
    shell(
        &bench,
        "mkdir www; echo me:$(openssl passwd -apr1 'p:w é') > users",
    );
    let publish = |count| {
        bench.write(
            "www/list.json",
            json!({"items": Vec::from_iter(0..count)}).to_string(),
        )
    };
    let server = "root www; default_type application/json; gzip on; gzip_types application/json; auth_basic here; auth_basic_user_file users;";
    let (_nginx, url) = nginx(&bench, "", server);
    let configure = |auth| {
        bench.edit(
            &format!("{url}/list.json"),
            &[
                SPLIT,
                "key = '.'",
                &format!("auth = {{ kind = 'basic', username = 'me', {auth} }}"),
            ],
        )
    };

    publish(50);
    configure("password = 'wrong'");
    bench
        .poller(&["check", "--connect"], 1)
        .says(&["credentials are refused"]);
    configure("password = 'p:w é', preemptive = false");
    assert_eq!(bench.once().events().len(), 50);
    configure("password = 'p:w é'");
    assert_eq!(bench.polls(2), json!([[], []]));
    publish(51);
    assert_eq!(bench.once().data(), json!([50]));
    let log = || {
        fs::read_to_string(bench.path("access.log"))
            .unwrap()
            .replace(" HTTP/1.1", "")
    };
    wait_for(|| log().lines().count() == 6);
    assert_eq!(
        Vec::from_iter(log().lines()),
        [
            "401 -", "401 -", "200 gzip", "200 gzip", "304 -", "200 gzip"
        ]
    );
}

#[test]
#[ignore = "needs nginx"]
fn a_rate_limit_keeps_below_nginxs() {
    let bench = Bench::new("");
    bench.write("x", "");
    let (_nginx, url) = nginx(
        &bench,
        "",
        "root .; limit_req zone=all burst=4 nodelay; limit_req_status 429;",
    );
    let sources: String = (0..16)
        .map(|index| format!("[sources.s{index}]\nconnection = 'c'\n"))
        .collect();
    let configure = |line| {
        bench.write(
            "poller.toml",
            format!("[connections.c]\nbase_url = '{url}/x'\n{line}\n{sources}"),
        )
    };
    configure("rate_limit = '4/250ms'\nretry.times = 0");
    assert_eq!(bench.once().events().len(), 16);
    configure("retry = { times = 50, delay = '100ms', backoff = 'fixed' }");
    assert_eq!(bench.once().says(&["429"]).events().len(), 16);
}

fn oauth_server(algorithm: &str) -> (Bench, Running, String) {
    let bench = Bench::new("").with_variable("SECRET", "hush:+ é");
    shell(
        &bench,
        &format!(
            "openssl genpkey -algorithm {algorithm} -out key.pem; openssl pkey -in key.pem -pubout -out public.pem"
        ),
    );
    let (server, url) = python(&bench, "oauth.py", &["public.pem"]);
    (bench, server, url)
}

const P256: &str = "EC -pkeyopt ec_paramgen_curve:P-256";

#[test]
#[ignore = "needs oauthlib, PyJWT and openssl"]
fn oauth2_client_credentials_in_the_header_or_the_body() {
    let (bench, _server, url) = oauth_server(P256);
    for (client, grants) in [("by-header", 1), ("by-body", 2)] {
        let auth = format!(
            "auth = {{ kind = 'oauth2', token_url = '{url}/token', client_id = '{client}', client_secret = '${{SECRET}}', scope = ['read', 'list'] }}"
        );
        bench.edit(&url, &["split = 'length'", &auth]);
        assert_eq!(bench.once().data(), json!([grants]));
        bench.edit(&url, &[&auth.replace("${SECRET}", "wrong")]);
        bench
            .once_failing()
            .says(&["cannot log in", "invalid_client"]);
    }
}

#[test]
#[ignore = "needs oauthlib, PyJWT and openssl"]
fn a_single_use_refresh_token_is_spent_once_by_whichever_command_needs_it() {
    let (bench, _server, url) = oauth_server(P256);
    let auth = format!(
        "auth = {{ kind = 'oauth2', token_url = '{url}/token', client_id = 'by-header', client_secret = '${{SECRET}}', refresh_token = 'first' }}"
    );
    let sources: String = (0..5)
        .map(|index| format!("[sources.s{index}]\nurl = '{url}'\nsplit = 'length'\n{auth}\n"))
        .collect();
    bench.write("poller.toml", sources);
    let revoke = || Bench::source(&format!("{url}/revoke"), &[]).once();
    bench.poller(&["check", "--connect"], 0);
    assert_eq!(bench.once().data(), json!(vec![1; 5]));
    revoke();
    assert_eq!(
        bench.poller(&["try", "s0", "--json"], 0).events()[0]["items"][0]["data"],
        2
    );
    revoke();
    assert_eq!(bench.once().data(), json!(vec![3; 5]));
}

#[test]
#[ignore = "needs oauthlib, PyJWT and openssl"]
fn a_signed_jwt_is_exchanged_for_a_token() {
    for algorithm in ["RSA", P256] {
        let (bench, _server, url) = oauth_server(algorithm);
        let key = fs::read_to_string(bench.path("key.pem")).unwrap();
        bench.write(
            "account.json",
            json!({"private_key": key, "client_email": "robot", "token_uri": format!("{url}/jwt")})
                .to_string(),
        );
        let by_hand = format!(
            "key = '${{file:key.pem}}', token_url = '{url}/jwt', claims = {{ iss = 'me', scope = 'a' }}"
        );
        for (keys, expected) in [
            ("key = 'account.json', claims.scope = 'b'", "robot b"),
            (&by_hand, "me a"),
        ] {
            bench.edit(
                &url,
                &[
                    "split = 'last'",
                    &format!("auth = {{ kind = 'jwt', {keys} }}"),
                ],
            );
            assert_eq!(bench.once().data(), json!([expected]));
        }
    }
}

#[test]
#[ignore = "needs oauthlib, PyJWT and openssl"]
fn oauth1_signs_every_try_afresh() {
    let (bench, _server, url) = oauth_server(P256);
    for more in [
        "",
        ", token = 't', token_secret = 'token & secret', signature_method = 'HMAC-SHA256', realm = 'r'",
    ] {
        let auth = format!(
            "auth = {{ kind = 'oauth1', consumer_key = 'consumer', consumer_secret = '${{SECRET}}'{more} }}"
        );
        bench.edit(
            &format!("{url}/signed"),
            &[
                "split = '.[]'",
                QUICK_RETRY,
                "method = 'POST'",
                "query.q = ['é *', 'a+b']",
                "form.f = '~ &'",
                &auth,
            ],
        );
        assert_eq!(bench.once().says(&["503"]).data(), json!(["signed"]));
    }
}
