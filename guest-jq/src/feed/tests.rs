//! Tests that feeds in each dialect, valid or not, give the right entries.

use poller_sdk::Page;

use crate::tests::{check_as, split};

const RSS: &str = "<?xml version='1.0' encoding='ISO-8859-1'?>\
    <rss version='2.0'><channel><title>n</title><item>\
    <guid isPermaLink='false'>e1</guid><title><![CDATA[É & b]]></title>\
    <link>https://news.example/1</link>\
    <pubDate>Thu, 01 Jan 2026 09:00:00 +0100</pubDate></item></channel></rss>";

#[test]
fn all_feeds_read_alike() {
    let atom = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>e1</id>\
        <title>É &amp; b</title><link rel='self' href='/x'/>\
        <link href='https://news.example/1'/>\
        <updated>2026-01-01T08:00:00Z</updated></entry></feed>";
    let json = r#"{"version": "https://jsonfeed.org/version/1.1", "title": "n", "items":
        [{"id": "e1", "title": "É & b", "url": "https://news.example/1",
          "date_published": "2026-01-01T08:00:00Z"}]}"#;
    for body in [RSS, atom, json] {
        let expected = r#"["e1","É & b","https://news.example/1","2026-01-01T08:00:00Z"]"#;
        check_as(
            "feed",
            ".entries[] | [.id, .title, .link, .updated]",
            body,
            expected,
        );
    }
}

#[test]
fn a_feed_that_is_cut_anywhere_is_refused() {
    for (end, _) in RSS.char_indices().skip(1) {
        check_as("feed", ".entries[]", &RSS[..end], "error: not valid RSS");
    }
}

#[test]
fn an_entry_without_an_id_gets_one_that_stays() {
    let body = "<rss version='2.0'><channel><item><description>a</description></item>\
        <item><description>b</description></item></channel></rss>";
    let mut page = Page::new(body);
    page.format = "feed".into();
    assert_eq!(split(".entries[].id", &page), split(".entries[].id", &page));
    assert_eq!(
        split("[.entries[].id] | unique | map(length)", &page),
        "[32,32]"
    );
}

/// Checks the `fields` of the entry in an RSS feed whose only item has this content.
#[track_caller]
fn check_item(item: &str, fields: &str, expected: &str) {
    let body = format!(
        "<rss xmlns:dc='http://purl.org/dc/elements/1.1/'>\
         <channel><item>{item}</item></channel></rss>"
    );
    check_as(
        "feed",
        &format!(".entries[] | [{fields}]"),
        &body,
        &format!("[{expected}]"),
    );
}

#[test]
fn no_entry_is_dropped_for_its_namespace_or_its_place() {
    for body in [
        "<rss xmlns='urn:own'><channel><item><guid>a</guid></item>\
         <item><guid>b</guid></item></channel></rss>",
        "<r:rss xmlns:r='urn:own'><r:channel><r:item><r:guid>a</r:guid></r:item></r:channel>\
         <r:item><r:guid>b</r:guid></r:item></r:rss>",
        "<rss><channel><item><guid>a</guid><item><guid>b</guid></item></channel></rss>\
         <script>a<b</script>",
        "<rss><item><title>x<y isn't so</title><guid>a</guid></item>\
         <item><guid>b</guid><title>it's</title></item></rss>",
        "<rss><channel><description>d<item><enclosure url='x'><guid>a</guid></item>\
         <item><guid>b</guid></item></channel></rss>",
        "<rss><item><guid>a</guid><description>one<item><guid>b</guid></item></rss>",
        "<feed><entry><id>a</id><x:id>c</x:id></entry><entry><id>b</id></entry></feed>",
        "<rdf:RDF xmlns='http://purl.org/rss/1.0/'><channel/>\
         <item rdf:about='a'/><item rdf:about='b'/></rdf:RDF>",
    ] {
        check_as("feed", "[.entries[].id]", body, r#"["a","b"]"#);
    }
}

#[test]
fn what_is_no_feed_or_would_lose_entries_is_refused() {
    for body in [
        "<html><body>Sign in</body></html>",
        r#"{"items": []}"#,
        "Try later",
        "<rss><channel><Item/></channel></rss>",
        "<rss><item/></rss><rss><item></item></rss>",
        "<rss><item><title><![CDATA[a</title></item>\
         <item><title><![CDATA[b]]></title></item></rss>",
    ] {
        check_as("feed", ".entries[]", body, "error: not valid RSS");
    }
}

#[test]
fn a_text_is_whole_whatever_is_in_it() {
    for (written, read) in [
        ("One <b>two</b> three", "One <b>two</b> three"),
        ("Salt & pepper &amp; x < 5", "Salt & pepper & x < 5"),
        ("if x<y then <ann@n.example>", "if x<y then <ann@n.example>"),
        ("a&nbsp;b<br>c &lt; d", "a&nbsp;b<br/>c &lt; d"),
        ("<![CDATA[<p>a</p>]]>", "<p>a</p>"),
    ] {
        check_item(
            &format!("<description>{written}</description><guid>a</guid>"),
            ".summary, .id",
            &format!("{read:?},\"a\""),
        );
    }
}

#[test]
fn the_link_is_the_entrys_own_page() {
    let own = "https://n.example/a";
    let comments = "<comments>https://n.example/c</comments>";
    check_item(
        &format!("{comments}<link>{own}</link>"),
        ".link",
        &format!("{own:?}"),
    );
    check_item(
        &format!("{comments}<guid>{own}</guid>"),
        ".link",
        &format!("{own:?}"),
    );
    check_item(comments, ".link", "null");
}

#[test]
fn a_date_is_read_in_any_usual_spelling_and_never_guessed() {
    for date in [
        "Sun, 01 Mar 2026 09:00:00 CET",
        "Mon, 1 March 26 3:00 EST",
        "Mar 1, 2026 8:00 AM",
        "2026-03-01 16:00:00 +0800",
        "2026/03/01 13:30 GMT+05:30",
        "2026-03-01T08:00Z",
    ] {
        check_item(
            &format!("<pubDate>{date}</pubDate>"),
            ".published",
            r#""2026-03-01T08:00:00Z""#,
        );
    }
    for date in [
        "01/03/2026",
        "01-03-26",
        "March 2026",
        "Sun Mar 01 08:00:00 +0000 2026",
        "Sun, 01 Mar 2026 08.30.00 +0100",
        "Sun, 01 Mar 2026 08:00:00 p.m. +0100",
        "Sun, 01 Mar 2026 09:00:00 IST",
        "soon",
    ] {
        check_item(&format!("<pubDate>{date}</pubDate>"), ".published", "null");
    }
}

#[test]
fn a_json_feed_keeps_its_attachments_and_a_numeric_id() {
    let body = r#"{"version": "https://jsonfeed.org/version/1", "items":
        [{"id": 12345678901234567890123, "attachments": [{"url": "https://n.example/a.mp3"}]}]}"#;
    check_as(
        "feed",
        ".entries[] | [.id, .link, .enclosures]",
        body,
        r#"["12345678901234567890123",null,["https://n.example/a.mp3"]]"#,
    );
}

/// Sources have stored these ids as keys, so the expected values must stay as they are.
#[test]
fn a_made_id_never_changes() {
    for (item, id) in [
        (
            "<title> a </title><link>https://N.example</link>\
             <pubDate>Sun, 01 Mar 2026 09:00:00 +0100</pubDate>",
            "0f137e957fc8f1691e180c2f846aa938",
        ),
        (
            "<title>a <b>b</b></title><comments>https://n.example/c</comments>\
             <link>https://n.example/a</link>",
            "9d6fa0c1f4b285e2374acf6c7746f319",
        ),
        (
            "<title>a</title><pubDate>Sun, 01 Mar 2026 09:00:00 CET</pubDate>",
            "d28c5aa76980cfa2db7c4dfd957cc602",
        ),
        (
            "<title>a</title><dc:date>2026-03-01</dc:date>",
            "0ae0a331dd477fb5f7ce32d792b71e3c",
        ),
        (
            "<description> One <b>two</b></description>",
            "d9c7d89022ef83a6e491dc16df541919",
        ),
    ] {
        check_item(item, ".id", &format!("{id:?}"));
    }
}

/// Each id is the one that release 0.1.0 makes, which sources have stored as a key.
#[test]
fn markup_in_an_atom_entry_does_not_change_its_made_id() {
    for (entry, id, text) in [
        (
            "<title type='xhtml'><div xmlns='http://www.w3.org/1999/xhtml'>a<br/>b</div></title>",
            "d77ace244320bf93091243a309833f2a",
            "a<br/>b",
        ),
        (
            "<summary type='xhtml'>\
             <div><img src='a?b&amp;c' alt='it&apos;s'/><hr/></div></summary>",
            "f598176b90a51ff5e3a556d68532eba4",
            r#"<img src="a?b&amp;c" alt="it&apos;s"/><hr/>"#,
        ),
        (
            "<content type='xhtml'> <div>a&nbsp;<![CDATA[<b>]]></div> </content>",
            "aa1dbb8eafb33052155d843c55c2c37b",
            "a&nbsp;<b>",
        ),
        (
            "<title type='xhtml'><p xmlns='http://www.w3.org/1999/xhtml'>a<br/></p>\
             <m:b xmlns:m='urn:m'/></title>",
            "d2b8e42fcd11a4008a99966129c1e67c",
            r#"<p>a<br/></p><m:b xmlns:m="urn:m"></m:b>"#,
        ),
        (
            "<title><b>a</b><br/></title>",
            "0767dd56331a7ae091d89fcfddd06830",
            "<b>a</b><br/>",
        ),
        (
            "<title type='xhtml'> a &amp; b </title>",
            "667b5a0fa5312d5b0d037267568238ad",
            "a &amp; b",
        ),
    ] {
        let body =
            format!("<feed xmlns='http://www.w3.org/2005/Atom'><entry>{entry}</entry></feed>");
        let fields = ".entries[] | .id, .title // .summary // .content";
        check_as("feed", fields, &body, &format!("{id:?} {text:?}"));
    }
}
