//! Signed webhooks and signed requests.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac::{self, HMAC_SHA256, HMAC_SHA512};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::bench::*;
use crate::programs::*;
use crate::recipes::recipe;
use crate::server::*;

const OLD_KEY: &[u8] = b"the key that is on its way out";
const NEW_KEY: &[u8] = b"the key that will take over";

fn whsec(key: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key))
}

fn mac(algorithm: hmac::Algorithm, key: &[u8], message: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(algorithm, key), message.as_bytes())
}

fn webhook_signature(request: &Request, key: &[u8]) -> String {
    let message = format!(
        "{}.{}.{}",
        request.headers["webhook-id"], request.headers["webhook-timestamp"], request.body
    );
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(mac(HMAC_SHA256, key, &message))
    )
}

fn unix_time() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

fn signed_sink(items: Value, url: &str, lines: &str) -> Bench {
    let api = Server::always(json!({"items": items}));
    let secrets = json!([whsec(OLD_KEY), whsec(NEW_KEY)]);
    let sink = format!(
        "sink = 'out'\n[sinks.out]\nkind = 'http'\nurl = '{url}'\nsign = {{ kind = 'standard-webhooks', secret = {secrets} }}"
    );
    Bench::source(&api.url, &[SPLIT, &sink, lines])
}

#[test]
fn a_webhook_is_signed_with_each_secret_after_any_wait() {
    let arrivals = std::sync::Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let receiver = Server::new(move |request| {
        log.lock().unwrap().push(unix_time());
        Reply::empty(if request.number == 1 { 503 } else { 204 })
    });
    signed_sink(
        json!(["é", 2]),
        &receiver.url,
        "rate_limit = '1/2s'\nretry.delay = '10ms'",
    )
    .once();
    let requests = receiver.requests();
    for request in &requests {
        let expected = [OLD_KEY, NEW_KEY].map(|key| webhook_signature(request, key));
        assert_eq!(request.headers["webhook-signature"], expected.join(" "));
        assert_eq!(request.headers["webhook-id"], request.headers["ce-id"]);
    }
    // All three waited from the start, and each could go only two seconds after the last had arrived.
    let arrivals = arrivals.lock().unwrap();
    assert_eq!(requests.len(), 3);
    for (request, earlier_arrival) in requests[1..].iter().zip(arrivals.iter()) {
        assert!(
            request.headers["webhook-timestamp"].parse::<u64>().unwrap() >= earlier_arrival + 2
        );
    }
}

#[test]
fn another_origin_gets_the_events_own_headers_and_its_signature_but_no_credential() {
    let receiver = Server::always(Reply::empty(204));
    let lines = format!(
        "allow_origins = '{}'\nheaders.X-Own = 'a'\nauth = {{ kind = 'bearer', token = 'a-token' }}",
        receiver.url
    );
    signed_sink(json!([{"to": receiver.url}]), "{{ item.to }}", &lines).once();
    let request = &receiver.requests()[0];
    assert!(request.headers["webhook-signature"].starts_with(&webhook_signature(request, OLD_KEY)));
    assert_eq!(request.headers["idempotency-key"], request.headers["ce-id"]);
    assert_eq!(
        (request.header("authorization"), request.header("x-own")),
        (None, None)
    );
}

#[test]
#[ignore = "needs python3 with standardwebhooks"]
fn the_reference_library_verifies_webhooks_and_batches() {
    let home = Bench::new("");
    let (_server, url) = python(&home, "verifier.py", &[&whsec(NEW_KEY)]);
    let hook = format!("{url}/hook");
    signed_sink(json!(["é"]), &hook, "retry.delay = '10ms'").once();
    signed_sink(json!([1]), &hook, "retry.delay = '10ms'\nbatch = 10").once();
    let order = json!({"id": 7, "updated": 1});
    recipe(
        "signed-webhook",
        &Server::always(json!({"orders": [order]})),
    )
    .with_variable("WEBHOOK_URL", &hook)
    .with_variable("WEBHOOK_SECRET", &whsec(NEW_KEY))
    .once();
    let verified = home.file("verified.ndjson").events();
    assert_eq!(
        json!([verified[0][0], verified[1][0][0]["data"], verified[2][0]]),
        json!(["é", 1, order])
    );
}

#[test]
#[ignore = "needs python3 with botocore"]
fn botocore_agrees_with_the_aws_signatures_of_a_source_and_a_sink() {
    let home = Bench::new("");
    let (_server, url) = python(&home, "verifier.py", &[]);
    let auth = "auth = { kind = 'aws', service = 'execute-api' }";
    let lines = [
        SPLIT,
        auth,
        "query = { q = 'a b+é', empty = '', 'a[]' = [2, 1] }\nheaders.X-Own = 'a  b'",
        &format!(
            "sink = 'out'\n[sinks.out]\nkind = 'http'\nurl = '{url}/aws/out'\nbatch = 2\n{auth}"
        ),
    ];
    Bench::source(&format!("{url}/aws/a b/x:y"), &lines)
        .with_variable("AWS_REGION", "eu-west-1")
        .with_variable("AWS_ACCESS_KEY_ID", "id")
        .with_variable("AWS_SECRET_ACCESS_KEY", "the-secret-key")
        .with_variable("AWS_SESSION_TOKEN", "the-token")
        .once();
    assert_eq!(
        home.file("verified.ndjson").events(),
        [
            json!([
                "GET",
                "the-token",
                "host;x-amz-date;x-amz-security-token;x-own"
            ]),
            json!([
                "POST",
                "the-token",
                "content-type;host;idempotency-key;x-amz-date;x-amz-security-token"
            ]),
        ]
    );
}

#[test]
fn an_hmac_covers_the_request_as_it_is_sent_and_each_try_has_its_own_nonce() {
    let api = Server::in_turn([
        Reply::json("hush-hush").status(503),
        json!({"items": [1]}).into(),
    ]);
    let auth = "[sources.s.auth]
        kind = 'hmac'
        secret = 'hush-hush'
        algorithm = 'sha512'
        encoding = 'base64url'
        message = '{{ timestamp }} {{ nonce }} {{ method }} {{ host }}{{ path }}?{{ query }} {{ body }} {{ body_sha256 }}'
        headers = { X-Sign = '{{ timestamp }} {{ nonce }} {{ signature }}' }";
    let lines = [
        SPLIT,
        QUICK_RETRY,
        "method = 'POST'\nquery.q = 'a é'\nbody = '{{ \"{{\" }} é'",
        auth,
    ];
    let outcome = Bench::source(&format!("{}/a b", api.url), &lines).once();
    assert!(!outcome.stderr.contains("hush-hush"));

    let mut nonces = HashSet::new();
    for request in api.requests() {
        let [time, nonce, signature] = Vec::from_iter(request.headers["x-sign"].split(' '))[..]
        else {
            panic!("{request:?}")
        };
        let hash = hex::encode(Sha256::digest(&request.body));
        let message = format!(
            "{time} {nonce} POST {}{} {{{{ é {hash}",
            request.headers["host"], request.target
        );
        assert_eq!(
            signature,
            BASE64_URL_SAFE_NO_PAD.encode(mac(HMAC_SHA512, b"hush-hush", &message))
        );
        assert!(unix_time().abs_diff(time.parse().unwrap()) < 120);
        nonces.insert(nonce.to_owned());
    }
    assert_eq!(nonces.len(), 2);
}

#[test]
fn coinbase_fills() {
    let api = Server::new(|request| {
        let message = format!(
            "{}GET{}",
            request.headers["cb-access-timestamp"], request.target
        );
        assert_eq!(
            request.headers["cb-access-sign"],
            BASE64_STANDARD.encode(mac(HMAC_SHA256, NEW_KEY, &message))
        );
        let id = request
            .query("after")
            .map_or(2, |after| after.parse::<i64>().unwrap() - 1);
        let fill = json!({"trade_id": id, "order_id": "o", "created_at": format!("2026-01-0{id}T00:00:00Z")});
        Reply::json(if id > 0 { json!([fill]) } else { json!([]) })
            .header("CB-AFTER", &id.to_string())
    });
    let bench = recipe("coinbase-fills", &api)
        .with_variable("COINBASE_SECRET", &BASE64_STANDARD.encode(NEW_KEY));
    assert_eq!(bench.once().pluck("trade_id"), json!([1, 2]));
}

/// A server whose nonces are each good for this many `uses`, with a count that never repeats.
fn digest_server(password: &'static str, uses: usize, reply: Value) -> Server {
    let counts_by_nonce = Mutex::new(HashMap::<String, HashSet<String>>::new());
    Server::new(move |request| {
        let hash = |parts: &[&str]| hex::encode(Sha256::digest(parts.join(":")));
        let header = request.header("authorization").unwrap_or_default();
        let fields = header
            .trim_start_matches("Digest ")
            .split(", ")
            .filter_map(|field| field.split_once('='));
        let sent: HashMap<_, _> = fields
            .map(|(name, value)| (name, value.trim_matches('"')))
            .collect();
        let mut counts_by_nonce = counts_by_nonce.lock().unwrap();
        if let Some(counts) = sent
            .get("nonce")
            .and_then(|nonce| counts_by_nonce.get_mut(*nonce))
        {
            let login = hash(&[sent["username"], "r", password]);
            let target = hash(&[&request.method, &request.target]);
            let expected = hash(&[
                &login,
                sent["nonce"],
                sent["nc"],
                sent["cnonce"],
                "auth",
                &target,
            ]);
            if sent["response"] == expected
                && counts.len() < uses
                && counts.insert(sent["nc"].into())
            {
                return reply.clone().into();
            }
        }
        let nonce = format!("n{}", request.number);
        let challenge =
            format!(r#"Digest realm="r", nonce="{nonce}", qop="auth,auth-int", algorithm=SHA-256"#);
        counts_by_nonce.insert(nonce, HashSet::new());
        Reply::empty(401)
            .header("WWW-Authenticate", r#"Basic realm="r""#)
            .header("WWW-Authenticate", &challenge)
    })
}

#[test]
fn a_digest_nonce_is_used_for_as_long_as_the_server_takes_it() {
    for (uses, concurrency, requests) in [(100, 1, Some(31)), (10, 1, Some(33)), (1, 16, None)] {
        let receiver = digest_server("hush-hush", uses, json!({}));
        let api = Server::always(json!({"items": Vec::from_iter(0..30)}));
        let sink = format!(
            "sink = 'out'\n[sinks.out]\nkind = 'http'\nurl = '{}/in?a=b'\nconcurrency = {concurrency}
            auth = {{ kind = 'digest', username = 'u', password = 'hush-hush' }}",
            receiver.url
        );
        let outcome = Bench::source(&api.url, &[SPLIT, &sink]).once();
        assert!(!outcome.stderr.contains("401"), "{}", outcome.stderr);
        assert!(requests.is_none_or(|count| count == receiver.count()));
    }
}

#[test]
fn a_digest_login_fails_clearly_and_never_falls_back_to_basic() {
    let auth = "auth = { kind = 'digest', username = 'u', password = 'wrong-one' }";
    let basic = Server::always(Reply::empty(401).header("WWW-Authenticate", r#"Basic realm="r""#));
    Bench::source(&basic.url, &[auth])
        .once_failing()
        .says(&["no challenge for `digest`; it offers Basic"]);
    assert!(
        basic
            .requests()
            .iter()
            .all(|request| request.header("authorization").is_none())
    );
    let api = digest_server("hush-hush", 1, json!({}));
    Bench::source(&api.url, &[auth])
        .once_failing()
        .says(&["401"]);
    assert_eq!(api.count(), 2);
}

#[test]
fn atlas_events() {
    let events = [2, 1].map(|id| json!({"id": id, "created": format!("2026-01-0{id}T00:00:00Z")}));
    let page = json!({"results": events, "links": [{"rel": "self", "href": "/"}], "totalCount": 2});
    let api = digest_server("atlas_private_key", 10, page);
    assert_eq!(
        recipe("atlas-events", &api).once().pluck("id"),
        json!([1, 2])
    );
}

#[test]
fn an_oauth2_token_goes_into_the_header_that_the_config_names() {
    let api = Server::new(|request| match request.path() {
        "/token" => json!({"access_token": "the-access-token"}),
        _ => json!({"items": []}),
    });
    let auth = format!(
        "auth = {{ kind = 'oauth2', token_url = '{}/token', client_id = 'c', header = 'X-Token', prefix = 'Zoho ' }}",
        api.url
    );
    Bench::source(&api.url, &[SPLIT, &auth]).once();
    let request = &api.requests()[1];
    assert_eq!(
        (request.header("x-token"), request.header("authorization")),
        (Some("Zoho the-access-token"), None)
    );
}

#[test]
#[ignore = "needs openssl and python3 with PyJWT"]
fn a_github_app_logs_in_with_a_jwt_and_a_jti_is_never_used_twice() {
    let home = Bench::new("");
    shell(
        &home,
        "openssl genrsa -traditional -out app.pem 2048; openssl rsa -in app.pem -pubout -out public.pem",
    );
    let key = home.path("app.pem").display().to_string();
    let (_server, url) = python(&home, "verifier.py", &[]);
    let api = Server::in_turn([
        Reply::empty(307).header("Location", "/moved"),
        json!({"items": []}).into(),
    ]);
    let bench = recipe("github-app", &api)
        .with_variable("API", &url)
        .with_variable("GITHUB_APP_KEY", &key);
    assert_eq!(bench.once().pluck("full_name"), json!(["a/b"]));
    let login = json!([
        "github_client_id",
        "/app/installations/github_installation/access_tokens"
    ]);
    assert_eq!(
        home.file("verified.ndjson").events(),
        [login.clone(), login]
    );

    let auth = format!("auth = {{ kind = 'jwt', key = '{key}', jti = true }}");
    Bench::source(&api.url, &[SPLIT, &auth]).once();
    let id_of = |request: Request| {
        let claims = request.headers["authorization"].split('.').nth(1).unwrap();
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
        claims["jti"].as_str().unwrap().to_owned()
    };
    assert_eq!(
        api.requests()
            .into_iter()
            .map(id_of)
            .collect::<HashSet<_>>()
            .len(),
        2
    );
}
