//! `poller init` against APIs that list and page in different ways.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

const PAGE: usize = 10;

/// Old things were edited last, so that the time of creation is a wrong watermark.
pub fn thing(id: usize) -> Value {
    json!({
        "id": id * 3 + 7,
        "name": format!("thing {}", id % 4),
        "created_at": format!("2025-02-01T{:02}:{:02}:00Z", 23 - id / 60, 59 - id % 60),
        "updated_at": format!("2026-03-{:02}T00:{:02}:00Z", 1 + id % 28, id / 28),
    })
}

pub fn things(count: usize) -> Vec<Value> {
    (0..count).map(thing).collect()
}

fn page(table: &[Value], start: usize) -> Vec<Value> {
    table.iter().skip(start).take(PAGE).cloned().collect()
}

fn next(table: &[Value], start: usize) -> Option<usize> {
    Some(start + PAGE).filter(|next| *next < table.len())
}

fn number(request: &Request, name: &str, default: usize) -> usize {
    request.query(name).map_or(default, |text| {
        text.trim_start_matches('c').parse().unwrap_or(default)
    })
}

/// Checks that the source gets all rows, also after the table has grown by several pages, and that it
/// passes `verify`. Returns the config.
#[track_caller]
fn gets_everything<R: Into<Reply>>(
    rows: usize,
    target: &str,
    script: impl Fn(&Request, &[Value]) -> R + Send + Sync + 'static,
) -> String {
    let table = Arc::new(Mutex::new(things(rows)));
    let served = table.clone();
    let api = Server::new(move |request| script(request, &served.lock().unwrap()));
    let bench = Bench::new("");
    let config = bench
        .poller(&["init", &format!("{}{target}", api.url)], 0)
        .stdout;
    assert!(api.count() <= 50 && bench.file("poller.toml").stdout.ends_with(&config));
    let ids =
        |range: std::ops::Range<usize>| Value::from_iter(range.map(|id| thing(id)["id"].take()));
    let delivered = || {
        let mut ids: Vec<u64> = bench
            .once()
            .data()
            .as_array()
            .unwrap()
            .iter()
            .map(|item| {
                item.get("id")
                    .unwrap_or(&item["@id"])
                    .to_string()
                    .trim_matches('"')
                    .parse()
                    .unwrap()
            })
            .collect();
        ids.sort();
        json!(ids)
    };
    assert_eq!(delivered(), ids(0..rows), "{config}");
    table.lock().unwrap().extend((rows..rows + 22).map(|id| {
        let mut thing = thing(id);
        thing["updated_at"] = json!("2026-06-01T00:00:00Z");
        thing
    }));
    assert_eq!(
        (delivered(), delivered()),
        (ids(rows..rows + 22), json!([])),
        "{config}"
    );
    bench.poller(&["verify", "things"], 0);
    config
}

#[test]
fn links_are_followed_wherever_they_stand() {
    type Body = fn(Vec<Value>, Option<String>) -> Reply;
    let bodies: [Body; 6] = [
        |rows, link| match link {
            Some(link) => {
                Reply::json(json!(rows)).header("Link", &format!("<{link}>; rel=\"next\""))
            }
            None => Reply::json(json!(rows)),
        },
        |rows, link| json!({"value": rows, "@odata.nextLink": link}).into(),
        |rows, link| json!({"data": rows, "included": [{"id": 1}], "links": {"next": link}}).into(),
        |rows, link| {
            json!({"_embedded": {"things": rows}, "_links": {"next": link.map(|href| json!({"href": href}))}}).into()
        },
        |rows, link| {
            json!({"items": rows, "links": Vec::from_iter(link.map(|href| json!({"rel": "next", "href": href})))}).into()
        },
        |rows, link| {
            let rows: String = rows
                .iter()
                .map(|row| format!("<thing id='{}'><name>x</name></thing>", row["id"]))
                .collect();
            let link = link
                .map(|link| format!("<next>{link}</next>"))
                .unwrap_or_default();
            Reply::raw(
                "application/xml",
                format!("<answer><things>{rows}</things>{link}</answer>"),
            )
        },
    ];
    for body in bodies {
        gets_everything(25, "/things", move |request, table| {
            let start = number(request, "at", 0);
            body(
                page(table, start),
                next(table, start).map(|next| format!("/things?at={next}")),
            )
        });
    }
}

#[test]
fn a_token_finds_its_parameter() {
    for (member, parameter) in [
        ("nextPageToken", "pageToken"),
        ("next", "after"),
        ("cursor", "cursor"),
    ] {
        let config = gets_everything(25, "/things", move |request, table| {
            let start = number(request, parameter, 0);
            json!({"things": page(table, start), "meta": {member: next(table, start).map(|next| format!("c{next}"))}})
        });
        assert!(
            config.contains(&format!("query.{parameter} = ")),
            "{config}"
        );
    }
}

#[test]
fn a_token_that_never_runs_out_ends_at_a_flag_or_an_empty_page() {
    for has_flag in [true, false] {
        gets_everything(15, "/things", move |request, table| {
            let start = number(request, "cursor", 0);
            let mut body =
                json!({"things": page(table, start), "next_cursor": format!("c{}", start + PAGE)});
            if has_flag {
                body["has_more"] = next(table, start).is_some().into();
            }
            body
        });
    }
}

#[test]
fn a_list_of_one_page_gets_the_paging_that_it_will_need() {
    gets_everything(6, "/things", |request, table| {
        let (start, size) = (number(request, "cursor", 0), number(request, "limit", PAGE));
        let next = Some(format!("c{}", start + size)).filter(|_| start + size < table.len());
        json!({"things": page(table, start).iter().take(size).collect::<Vec<_>>(), "next_cursor": next})
    });
    gets_everything(6, "/things", |request, table| {
        json!(page(table, number(request, "offset", 0)))
    });
}

#[test]
fn positions_are_found_though_nothing_offers_them() {
    gets_everything(
        25,
        "/things?skip=20",
        |request, table| json!({"total": table.len(), "things": page(table, number(request, "skip", 0))}),
    );
    gets_everything(25, "/things", |request, table| {
        json!(page(table, number(request, "startIndex", 1).max(1) - 1))
    });
    gets_everything(25, "/things?page=2", |request, table| {
        json!(page(table, (number(request, "page", 1).max(1) - 1) * PAGE))
    });
    gets_everything(25, "/things", |request, table| {
        json!(page(table, number(request, "page", 0) * PAGE))
    });
    gets_everything(25, "/things", |request, table| {
        let after = number(request, "starting_after", 0);
        let start = table
            .iter()
            .take_while(|row| row["id"].as_u64() <= Some(after as u64))
            .count();
        json!({"data": page(table, start), "has_more": next(table, start).is_some()})
    });
}

#[test]
fn numbered_pages_end_at_their_total_or_a_404() {
    gets_everything(20, "/things", |request, table| {
        let pages = table.len().div_ceil(PAGE);
        json!({"total_pages": pages, "things": page(table, (number(request, "page", 1).clamp(1, pages) - 1) * PAGE)})
    });
    gets_everything(20, "/things", |request, table| {
        let rows = page(table, (number(request, "page", 1).max(1) - 1) * PAGE);
        Reply::json(json!(rows)).status(if rows.is_empty() { 404 } else { 200 })
    });
}

#[test]
fn a_url_of_a_later_page_is_set_back_to_the_first() {
    let from_zero = |request: &Request, table: &[Value]| json!({"content": page(table, number(request, "page", 0) * PAGE), "totalPages": table.len().div_ceil(PAGE)});
    gets_everything(25, "/things?page=1", from_zero);
    gets_everything(25, "/things?nextToken=c20", |request, table| {
        let start = number(request, "nextToken", 0);
        json!({"things": page(table, start), "nextToken": next(table, start).map(|next| format!("c{next}"))})
    });
    let config = gets_everything(3, "/things?from=1850", |_, table| json!(table));
    assert!(
        config.contains("?from=1850\"") && config.contains("`from` is kept"),
        "{config}"
    );
}

#[test]
fn empty_pages_end_a_list_only_if_they_go_on() {
    gets_everything(35, "/things", |request, table| {
        // The third and the fourth page have only hidden rows.
        let number = number(request, "cursor", 0);
        let start = if number < 4 { number } else { number - 2 } * PAGE;
        let is_hidden = matches!(number, 2 | 3);
        let next = (is_hidden || next(table, start).is_some()).then(|| format!("c{}", number + 1));
        json!({"things": if is_hidden { vec![] } else { page(table, start) }, "next_cursor": next})
    });
    gets_everything(85, "/things", |request, table| {
        let start = number(request, "at", 0);
        json!({"things": page(table, start), "next": format!("/things?at={}", start + PAGE)})
    });
}

#[test]
fn a_list_without_known_paging_fails_once_it_outgrows_its_page() {
    let total = Arc::new(Mutex::new(3));
    let served = total.clone();
    let api = Server::new(move |_| json!({"things": things(3), "total": *served.lock().unwrap()}));
    let bench = Bench::new("");
    bench.poller(&["init", &api.url], 0);
    assert_eq!(bench.once().data(), json!(things(3)));
    *total.lock().unwrap() = 4;
    bench
        .once_failing()
        .says(&["the list has outgrown one page"]);
}

#[test]
fn csv_and_feeds_need_no_paging() {
    gets_everything(3, "/things.csv", |_, table| {
        let rows: String = table
            .iter()
            .map(|row| format!("{};x\r\n", row["id"]))
            .collect();
        Reply::raw("text/csv", format!("\u{feff}id;name\r\n{rows}"))
    });
    gets_everything(3, "/things", |_, table| {
        let items: String = table
            .iter()
            .map(|row| format!("<item><guid>{}</guid></item>", row["id"]))
            .collect();
        Reply::raw(
            "text/xml",
            format!("<rss version='2.0'><channel><title>x</title>{items}</channel></rss>"),
        )
    });
}

#[test]
fn a_feed_with_a_next_page_is_followed() {
    let config = gets_everything(25, "/things", |request, table| {
        let start = number(request, "at", 0);
        let entries: String = page(table, start)
            .iter()
            .map(|row| format!("<entry><id>{}</id></entry>", row["id"]))
            .collect();
        let link = next(table, start)
            .map(|next| format!("<link rel='next' href='/things?at={next}'/>"))
            .unwrap_or_default();
        Reply::raw(
            "application/atom+xml",
            format!(
                "<feed xmlns='http://www.w3.org/2005/Atom'><author><name>x</name></author>{link}{entries}</feed>"
            ),
        )
    });
    assert!(config.contains("format = \"xml\""), "{config}");
}

#[test]
fn a_watermark_is_written_only_if_the_api_honours_it() {
    let with_filter = |field: &'static str| {
        gets_everything(25, "/things", move |request, table| {
            let since = request.query("since").unwrap_or_default();
            json!(Vec::from_iter(table.iter().filter(
                |row| row[field].as_str().unwrap_or("9") >= since.as_str()
            )))
        })
    };
    assert!(with_filter("updated_at").contains("query.since = \"{{ watermark }}\""));
    for config in [with_filter("created_at"), with_filter("nothing")] {
        assert!(
            !config.contains("\nwatermark =") && config.contains("No parameter was proved"),
            "{config}"
        );
    }
}

#[test]
fn what_cannot_be_polled_safely_gets_a_message_and_no_config() {
    type Script = fn(&Request) -> Reply;
    let cases: [(Script, &str); 12] = [
        (
            |_| json!({"orders": [], "currencies": things(2)}).into(),
            "2 lists",
        ),
        (
            |request| {
                Reply::json(json!(things(4))).status(if request.query("offset").is_some() {
                    403
                } else {
                    200
                })
            },
            "the paging is unknown",
        ),
        (
            |_| Reply::raw("text/html", "<!DOCTYPE html><title>Sign in</title>"),
            "a login page",
        ),
        (|_| Reply::empty(401), "give it with -H"),
        (
            |_| json!({"state": "up", "tags": ["a"]}).into(),
            "the body has no list",
        ),
        (|_| json!({"things": []}).into(), "the list is empty"),
        (
            |_| json!({"users": things(2), "groups": things(2)}).into(),
            "2 lists: `.groups[]`, `.users[]`",
        ),
        (
            |_| json!({"things": things(10), "total": 25}).into(),
            "`.total` says that there are more",
        ),
        (
            |_| json!({"things": things(10), "next_cursor": "abc"}).into(),
            "`.next_cursor` says that there are more",
        ),
        (
            |_| json!({"things": things(10), "next": "/?again"}).into(),
            "leads to the same items again",
        ),
        (
            |request| {
                json!({"things": [{"id": request.count("n")}], "next": format!("/?n={}", request.count("n") + 1)}).into()
            },
            "the list does not end",
        ),
        (
            |request| json!([{"id": request.count("page").max(1)}]).into(),
            "the list does not end",
        ),
    ];
    for (script, message) in cases {
        let api = Server::new(script);
        let bench = Bench::new("# mine");
        let before = std::fs::read(bench.path("poller.toml")).unwrap();
        bench
            .poller(&["init", &api.url], 1)
            .says(&[message, "Nothing was written"]);
        assert!(
            api.count() <= 50 && std::fs::read(bench.path("poller.toml")).unwrap() == before,
            "{message}"
        );
    }
}

#[test]
fn split_chooses_among_lists_and_a_name_is_never_taken_twice() {
    let api = Server::always(json!({"users": things(2), "groups": things(3)}));
    let bench = Bench::new("");
    let arguments = [
        "init",
        &api.url,
        "--split",
        ".groups[]",
        "--name",
        "my.groups",
    ];
    bench.poller(&arguments, 0);
    assert_eq!(bench.once().data(), json!(things(3)));
    let requests = api.count();
    bench
        .poller(&arguments, 2)
        .says(&["has a source `my.groups` already"]);
    assert_eq!(api.count(), requests);
}

#[test]
fn credentials_become_variables_and_the_file_is_only_added_to() {
    let api = Server::new(|request| {
        let is_let_in = request.query("api_key").as_deref() == Some("hush&1")
            && request.header("x-tenant") == Some("hush ${2}");
        let start = request.count("at");
        let body = json!({"things": page(&things(15), start), "next": (start == 0).then_some("/things?at=10")});
        Reply::json(body).status(if is_let_in { 200 } else { 401 })
    });
    let before = "\u{feff}# mine\r\n[sources.old]\r\nurl = \"${OLD_URL}\"";
    let bench = Bench::new("");
    std::fs::write(bench.path("poller.toml"), before).unwrap();
    let url = format!("{}/things?api_key=hush%261&q={{{{x}}}}", api.url);
    let run = bench.poller(&["init", &url, "-H", "X-Tenant: hush ${2}"], 0);
    run.says(&["export THINGS_X_TENANT=", "export THINGS_API_KEY="]);
    let after = bench.file("poller.toml").stdout;
    assert!(
        after.starts_with(before) && !after.replace("\r\n", "").contains('\n'),
        "{after}"
    );
    assert!(![after, run.stdout, run.stderr].concat().contains("hush"));
    let bench = bench
        .with_variable("THINGS_X_TENANT", "hush ${2}")
        .with_variable("THINGS_API_KEY", "hush&1")
        .with_variable("OLD_URL", &api.url);
    assert_eq!(
        bench.poller(&["run", "--once", "things"], 0).data(),
        json!(things(15))
    );
    assert_eq!(api.requests()[0].query("q").unwrap(), "{{x}}");
}

#[test]
fn text_from_the_api_stays_text() {
    let list = "a\"\u{27}\u{27}'\n[sinks.x]\\(1) ${HOME} {{ now }}\u{1b}";
    let id = "${HOME}\n\"_id";
    let rows = json!([{id: "{{ 1 / 0 }}"}, {id: "${HOME}"}, {id: "{% x"}]);
    let bench = Bench::new("");
    let api = Server::always(json!({list: rows}));
    let config = bench.poller(&["init", &api.url], 0).stdout;
    assert!(!config.contains('\u{1b}'));
    let run = bench.once();
    assert_eq!(
        (run.data(), &run.events()[1]["subject"]),
        (rows, &json!("${HOME}"))
    );
}
