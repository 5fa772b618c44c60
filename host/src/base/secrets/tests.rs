//! Tests of what [`Secrets`] and [`Redactor`] hide, leave and restore.

use encoding_rs::{UTF_8, WINDOWS_1252};

use super::*;

fn secrets(value: &str) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add("KEY", value, Some("size="));
    secrets
}

#[test]
fn every_escaped_form_is_hidden_and_restored_fit_for_a_url() {
    let mut redactor = secrets("s3/cr+et é").redactor();
    let hidden = redactor.redact(concat!(
        r"s3/cr+et é, s3%2Fcr%2bet+%C3%A9, s3\/cr+et \u00e9, ",
        "s3&#x2F;cr&#43;et é, s3%252Fcr%252Bet%2520é"
    ));
    assert_eq!(hidden, "${KEY}, ${KEY~1}, ${KEY~2}, ${KEY~3}, ${KEY~4}");
    assert_eq!(
        redactor.restore("${KEY~1}, ${KEY~2}, ${KEY~3}".into()),
        "s3%2Fcr%2bet+%C3%A9, s3/cr+et é, s3/cr+et é"
    );
}

#[test]
fn a_short_secret_is_hidden_from_hooks_only_where_it_was_sent() {
    let mut redactor = secrets("10").redactor();
    let link = "?size=10&page=10&page_size=10&n=100";
    assert_eq!(
        redactor.redact(link),
        "?size=${KEY}&page=${KEY}&page_size=${KEY}&n=100"
    );
    assert_eq!(
        redactor.redact_url(link),
        "?size=${KEY}&page=10&page_size=10&n=100"
    );
    assert_eq!(redactor.redact_value("10"), "10");
}

#[test]
fn the_token_inside_a_secret_is_one_too() {
    for secret in [
        "Bearer abcdefg1",
        "sid=abcdefg1; lang=en",
        "https://a.example/bots/abcdefg1/updates",
    ] {
        assert_eq!(
            secrets(secret).redact("bad token abcdefg1 for updates"),
            "bad token ${KEY} for updates"
        );
    }
    assert_eq!(
        secrets("https://A.example:443/").redact("https://a.example/x"),
        "${KEY}/x"
    );
}

#[test]
fn a_short_credential_is_hidden_in_data_only_in_links_and_a_variable_not_at_all() {
    let body = concat!(
        r#"{"team": "northwind", "sum": "a=northwind", "#,
        r#""near": "/x?team=northwind-traders", "next": "/x?a=1\u0026team\u003dnorthwind"}"#
    );
    let mut secrets = secrets("northwind");
    assert_eq!(secrets.redactor().redact_data(&body.into(), UTF_8), body);
    secrets.add_credential("KEY", "northwind", None);
    let hidden = secrets.redactor().redact_data(&body.into(), UTF_8);
    assert_eq!(hidden, body.replace("dnorthwind", "d${KEY}"));
}

#[test]
fn a_credential_is_hidden_in_data_however_escaped_but_a_cookie_that_was_only_set_is_not() {
    let mut secrets = Secrets::default();
    secrets.add_credential("token", "Abc+def/ghi1234567890=", None);
    secrets.add_cookies("tenant=acme-industries", false);
    let body = concat!(
        r#"["Abc\u002Bdef/ghi1234567890=", "#,
        r#""/Abc%2Bdef%2Fghi1234567890%3D", "/?t=acme-industries"]"#
    );
    assert_eq!(
        secrets.redactor().redact_data(&body.into(), UTF_8),
        r#"["${token}", "/${token~1}", "/?t=acme-industries"]"#
    );
}

#[test]
fn json_stays_json() {
    let redact = |text| {
        secrets("12345678")
            .redact_json(&Json::parse(text).unwrap())
            .to_string()
    };
    assert_eq!(
        redact(r#"{"link": "?k=12345678"}"#),
        r#"{"link":"?k=${KEY}"}"#
    );
    assert_eq!(redact("12345678"), r#""${KEY}""#);
}

#[test]
fn what_was_not_hidden_cannot_be_asked_for() {
    assert_eq!(
        secrets("s3cret-value")
            .redactor()
            .restore("/?${KEY}".into()),
        "/?${KEY}"
    );
}

#[test]
fn a_credential_is_hidden_in_any_charset() {
    let mut secrets = Secrets::default();
    secrets.add_credential("token", "pässwort/0123456789", None);
    let text = "\u{FEFF}[\"pässwort\\/0123456789\"]";
    let expected = "\u{FEFF}[\"${token}\"]";
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>();
        assert_eq!(
            secrets.redactor().redact_data(&encode(text).into(), UTF_8),
            encode(expected)
        );
    }
    let latin = b"\xe9 p\xe4sswort/0123456789"[..].into();
    assert_eq!(
        secrets.redactor().redact_data(&latin, WINDOWS_1252),
        b"\xe9 ${token}"[..]
    );
}

#[test]
fn names_tell_credentials_from_data() {
    let credentials = "token API_TOKEN_2 accessToken key api_key X-Api-Key DB_PASSWORD_PROD sig \
        X-Amz-Signature SECRET_KEY client_secret Authorization file:/run/secrets/db";
    let data = "PROJECT_KEY TOKEN_URL token_type nextPageToken $skiptoken author design monkey";
    for name in credentials.split_whitespace() {
        assert!(is_credential_name(name), "{name}");
    }
    for name in data.split_whitespace() {
        assert!(!is_credential_name(name), "{name}");
    }
}

#[test]
fn a_message_hides_the_signature_of_any_link() {
    let message = "GET https://f.example/a?day=1&X-Amz-Signature=abc%2B&sig=d → 400 \
        <a href=\"?x=1&amp;token=e\">";
    assert_eq!(
        Secrets::default().redact(message),
        "GET https://f.example/a?day=1&X-Amz-Signature=${X-Amz-Signature}&sig=${sig} → 400 \
        <a href=\"?x=1&amp;token=${token}\">"
    );
}

#[test]
fn a_changed_variable_is_put_into_a_stored_link_but_into_no_other_watermark() {
    let renewed = |watermark: &str| {
        let watermark = Json::of(watermark);
        let found = secrets("2025-03-01").find_in_watermark(&watermark);
        secrets("2026-07-07")
            .renew_in_watermark(&watermark, &found)
            .plain_text()
            .into_owned()
    };
    assert_eq!(renewed("/delta?from=2025-03-01"), "/delta?from=2026-07-07");
    assert_eq!(renewed("2025-03-01T10:00:00Z"), "2025-03-01T10:00:00Z");
}
