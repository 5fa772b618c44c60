//! Fuzz tests of this crate's parsers and the SDK's. Each test gives the driver samples to mutate,
//! and a check that must hold for any input.

#[path = "../../tests/fuzz/driver.rs"]
mod driver;

use driver::fuzz;
use poller_sdk::{Page, Value};
use serde::Deserialize;

use crate::outline::Outline;
use crate::plain_path::PlainPath;
use crate::{body, json, normal_text};

/// Checks that a body that is accepted can be written as JSON.
fn check_body(format: &str, text: &str) {
    let mut page = Page::new(text);
    page.format = format.into();
    let options = body::Options::default();
    if let Ok(Some(converted)) = body::convert(&page, &options) {
        json::validate(&converted).unwrap();
    } else if let Ok(value) = body::parse(&page, &options) {
        json::write(&value).unwrap();
    }
}

#[test]
fn csv() {
    fuzz(
        &[
            "a,b\r\n\"x,\"\"y\n\",2\n\n",
            "sep=;\na; b\n1; \"2\"",
            "a\tb|c\n\"1\t2",
        ],
        |text| check_body("csv", text),
    );
}

#[test]
fn xml() {
    let samples = ["<?xml version='1.0'?><!DOCTYPE a [<!ENTITY e 'x'>]>\
         <p:a xmlns:p='u' b='&e;'><c>1</c><c/>t<![CDATA[<]]><!-- --></p:a>"];
    fuzz(&samples, |text| check_body("xml", text));
}

#[test]
fn feeds() {
    let samples = [
        "<rss version='2.0'><channel><item><title>a &amp; b</title><link>/x</link>\
         <pubDate>Sun, 01 Mar 2026 00:00:00 GMT</pubDate></item></channel></rss>",
        "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>1</id>\
         <updated>2026-03-01T00:00:00Z</updated></entry></feed>",
        r#"{"version":"https://jsonfeed.org/version/1.1","title":"t","items":[{"id":"1"}]}"#,
    ];
    fuzz(&samples, |text| check_body("feed", text));
}

#[test]
fn paths_and_members() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Item {
        a: Option<Value>,
        n: Option<u128>,
        #[serde(default, alias = "c")]
        b: Vec<String>,
    }

    let samples = [
        concat!(
            r#" { "x":[1,{"a":"]}"}], "a" : {"b":-1.10,"\u0062":"\ud83d\\"}, "#,
            r#""b":["a long \"string\" of text"] }"#
        ),
        r#"{"a":{"b":{}},"c":[],"n":15}"#,
        r#"{"n":1.5}"#,
    ];
    fuzz(&samples, |text| {
        let path = PlainPath::parse(".a.b").unwrap();
        let parsed = json::read(text);
        let found = path.validate_and_find(text);
        let outline = Outline::of(text, &["b".into()]);
        if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
            assert!(found.is_none() && outline.is_none() && parsed.is_err());
            return;
        }
        if let Ok(value) = parsed {
            let mut normal = Vec::new();
            normal_text::write(text, &mut normal).unwrap();
            assert_eq!(normal, json::write(&value).unwrap().get().as_bytes());
        }
        assert_eq!(
            poller_sdk::__members::read::<Item>(text).ok(),
            serde_json::from_str(text).ok()
        );
    });
}
