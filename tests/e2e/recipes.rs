//! Each recipe against a stand-in for its API. The stand-ins are ours, written from the vendors'
//! descriptions of filtering, order and paging; no test talks to a vendor.

use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Days, NaiveDate, Utc};
use serde_json::{Value, json};

use crate::bench::*;
use crate::copies::sorted_sources;
use crate::server::*;

const START: i64 = 1_767_225_600;

/// An id, and the Unix time of its last change.
type Row = (usize, i64);

pub fn recipe(name: &str, api: &Server) -> Bench {
    let config =
        std::fs::read_to_string(repository().join(format!("examples/recipes/{name}.toml")))
            .unwrap();
    let names: Vec<_> = config
        .split("${")
        .skip(1)
        .map(|rest| {
            rest.trim_start_matches("secret:")
                .split([':', '}'])
                .next()
                .unwrap()
        })
        .collect();
    names.iter().fold(Bench::new(&config), |bench, name| {
        let is_url = matches!(*name, "API" | "LOGIN") || name.ends_with("_URL");
        bench.with_variable(
            name,
            &if is_url {
                api.url.clone()
            } else {
                name.to_lowercase()
            },
        )
    })
}

/// Five rows arrive, oldest first; then only the three that were added; then nothing.
#[track_caller]
fn check(
    name: &str,
    stand_in: impl Fn(&Request, &[Row]) -> Reply + Send + Sync + 'static,
) -> Server {
    let rows = Arc::new(Mutex::new(Vec::from_iter(
        (1..=5).map(|id| (id, START + 1000 * id as i64)),
    )));
    let served = rows.clone();
    let api = Server::new(move |request| stand_in(request, &served.lock().unwrap()));
    let bench = recipe(name, &api);
    let ids = || {
        Vec::from_iter(
            bench
                .once()
                .events()
                .iter()
                .map(|event| event["subject"].as_str().unwrap().chars().last().unwrap()),
        )
    };
    assert_eq!(ids(), ['1', '2', '3', '4', '5']);
    rows.lock()
        .unwrap()
        .extend([(6, START + 5000), (7, START + 5500), (8, START + 6000)]);
    assert_eq!([ids(), ids()], [vec!['6', '7', '8'], vec![]]);
    api
}

fn iso(time: i64) -> String {
    DateTime::from_timestamp(time, 0)
        .unwrap()
        .format("%FT%TZ")
        .to_string()
}

/// Two of the rows from `offset` on, and the offset of the rest.
fn page<'a>(
    rows: impl Iterator<Item = &'a Row>,
    offset: usize,
    item: impl Fn(usize, i64) -> Value,
) -> (Vec<Value>, Option<usize>) {
    let rest: Vec<_> = rows.skip(offset).collect();
    (
        rest.iter()
            .take(2)
            .map(|(id, time)| item(*id, *time))
            .collect(),
        (rest.len() > 2).then_some(offset + 2),
    )
}

fn link(request: &Request, query: &str) -> String {
    format!(
        "http://{}{}?{query}",
        request.headers["host"],
        request.path()
    )
}

#[test]
fn github_issues() {
    let api = check("github-issues", |request, rows| {
        assert_eq!(
            (request.path(), request.header("authorization")),
            (
                "/repos/github_repository/issues",
                Some("Bearer github_token")
            )
        );
        let since = request.query("since").unwrap_or_default();
        let (mut items, next) = page(
            rows.iter().filter(|row| iso(row.1) >= since),
            request.count("page"),
            |id, time| json!({"id": id, "updated_at": iso(time)}),
        );
        items.push(json!({"id": 99, "updated_at": iso(START), "pull_request": {}}));
        let next = next.map(|next| {
            format!(
                "<{}>; rel=\"next\"",
                link(request, &format!("since={since}&page={next}"))
            )
        });
        Reply::json(json!(items)).header("Link", &next.unwrap_or_default())
    });
    assert_eq!(
        api.requests().pop().unwrap().query("since"),
        Some(iso(START + 6000))
    );
}

#[test]
fn github_secondary_rate_limit() {
    let message = json!({"message": "You have exceeded a secondary rate limit. Please wait."});
    for name in ["github-issues", "issues-with-comments"] {
        for status in [403, 429] {
            let api = Server::always(Reply::json(&message).status(status));
            let bench = recipe(name, &api);
            let _poller = bench.start(&["-v"]);
            bench.wait_for_log("1m");
            assert_eq!(api.count(), 1);
        }
    }
}

#[test]
fn stripe_events() {
    let api = check("stripe-events", |request, rows| {
        let before = request
            .query("starting_after")
            .map_or(usize::MAX, |id| id["evt_".len()..].parse().unwrap());
        let rows = rows
            .iter()
            .rev()
            .filter(|row| row.0 < before && row.1 >= request.count("created[gte]") as i64);
        let (data, next) = page(
            rows,
            0,
            |id, time| json!({"id": format!("evt_{id}"), "created": time, "pending_webhooks": request.number}),
        );
        json!({"object": "list", "data": data, "has_more": next.is_some()}).into()
    });
    assert_eq!(
        api.requests().pop().unwrap().count("created[gte]") as i64,
        START + 6000 - 300
    );
}

#[test]
fn slack_history() {
    let stamp = |id, time| format!("{time}.00000{id}");
    check("slack-history", move |request, rows| {
        let oldest = request.query("oldest").unwrap_or_default();
        let latest = request.query("latest");
        let mut rows = Vec::from_iter(rows.iter().filter(|row| {
            let stamp = stamp(row.0, row.1);
            stamp > oldest && latest.as_ref().is_none_or(|latest| stamp < *latest)
        }));
        let goes_forward = !oldest.is_empty() && latest.is_none();
        if !goes_forward {
            rows.reverse();
        }
        let (mut messages, next) = page(
            rows.into_iter(),
            request.count("cursor"),
            |id, time| json!({"ts": stamp(id, time)}),
        );
        if goes_forward {
            messages.reverse();
        }
        json!({"ok": true, "messages": messages, "response_metadata": {"next_cursor": next.map(|next| next.to_string()).unwrap_or_default()}}).into()
    });
    recipe(
        "slack-history",
        &Server::always(json!({"ok": false, "error": "not_in_channel"})),
    )
    .once_failing()
    .says(&["not_in_channel"]);
}

#[test]
fn okta_system_log() {
    let api = check("okta-system-log", |request, rows| {
        assert_eq!(request.header("authorization"), Some("SSWS okta_token"));
        let (events, _) = page(
            rows.iter(),
            request.count("after"),
            |id, time| json!({"uuid": id, "published": iso(time)}),
        );
        let next = link(
            request,
            &format!("after={}", request.count("after") + events.len()),
        );
        Reply::json(json!(events))
            .header("Link", &format!("<{}>; rel=\"self\"", link(request, "")))
            .header("Link", &format!("<{next}>; rel=\"next\""))
    });
    assert_eq!(api.targets().pop().unwrap(), "/api/v1/logs?after=8");
}

#[test]
fn graph_delta() {
    for code in ["syncStateNotFound", "Request_UnsupportedQuery"] {
        check_graph_delta(code);
    }
}

fn check_graph_delta(code_for_an_old_link: &'static str) {
    check("graph-delta", move |request, rows| {
        if request.path() == "/tenant_id/oauth2/v2.0/token" {
            return json!({"token_type": "Bearer", "expires_in": 3599, "access_token": "t"}).into();
        }
        assert_eq!(
            (request.path(), request.header("authorization")),
            ("/v1.0/users/delta", Some("Bearer t"))
        );
        if request.count("$deltatoken") == 8 {
            return Reply::json(json!({"error": {"code": code_for_an_old_link}})).status(400);
        }
        match page(rows.iter(), request.count("$skiptoken") + request.count("$deltatoken"), |id, _| json!({"id": id})) {
            (value, Some(next)) => json!({"value": value, "@odata.nextLink": link(request, &format!("$skiptoken={next}"))}).into(),
            (value, None) => json!({"value": value, "@odata.deltaLink": link(request, &format!("$deltatoken={}", rows.len()))}).into(),
        }
    });
}

#[test]
fn jira_search() {
    let api = check("jira-search", |request, rows| {
        let since: i64 = request
            .query("jql")
            .unwrap()
            .split(' ')
            .nth(2)
            .unwrap()
            .parse()
            .unwrap();
        let updated = |time: i64| iso(time - 5 * 3600).replace('Z', ".000-0500");
        let rows = rows.iter().filter(|row| row.1 * 1000 >= since);
        let (issues, next) = page(
            rows,
            request.count("nextPageToken"),
            |id, time| json!({"id": id.to_string(), "fields": {"updated": updated(time)}}),
        );
        json!({"issues": issues, "isLast": next.is_none(), "nextPageToken": next.map(|next| next.to_string())}).into()
    });
    assert_eq!(
        api.requests().pop().unwrap().query("jql").unwrap(),
        format!("updated >= {}000 ORDER BY updated ASC", START + 6000 - 300)
    );
    let anonymous = Reply::json(json!({"issues": [], "isLast": true}));
    let api = Server::always(anonymous.header("X-Seraph-LoginReason", "AUTHENTICATED_FAILED"));
    recipe("jira-search", &api)
        .once_failing()
        .says(&["refused the login: AUTHENTICATED_FAILED"]);
}

#[test]
fn graphql_cursor() {
    check("graphql-cursor", |request, rows| {
        if request.number == 2 {
            return json!({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}).into();
        }
        let variable = |name: &str| {
            request.json()["variables"][name]
                .as_str()
                .unwrap_or("0")
                .to_owned()
        };
        let offset = variable("after").parse().unwrap();
        let (nodes, next) = page(
            rows.iter().filter(|row| iso(row.1) >= variable("since")),
            offset,
            |id, time| json!({"id": id, "updatedAt": iso(time)}),
        );
        json!({"data": {"orders": {"nodes": nodes, "pageInfo": {"hasNextPage": next.is_some(), "endCursor": (offset + 2).to_string()}}}}).into()
    });
    let partial = json!({"data": {"orders": {"nodes": []}}, "errors": [{"message": "timed out"}]});
    recipe("graphql-cursor", &Server::always(partial))
        .once_failing()
        .says(&["timed out"]);
}

#[test]
fn rss_feed() {
    check("rss-feed", |request, rows| {
        let item = |row: &Row| {
            format!(
                "<item><guid>urn:{}</guid><title>edit {}</title></item>",
                row.0, request.number
            )
        };
        Reply::raw(
            "text/xml",
            format!(
                "<rss version='2.0'><channel>{}</channel></rss>",
                String::from_iter(rows.iter().rev().take(5).map(item))
            ),
        )
    });
}

#[test]
fn rss_feed_with_one_guid_for_all_entries() {
    let api = Server::new(|request| {
        let item = |number| format!("<item><guid>same</guid><title>{number}</title></item>");
        let items = String::from_iter((1..=request.number.min(2) * 2).rev().map(item));
        Reply::raw("text/xml", format!("<rss><channel>{items}</channel></rss>"))
    });
    let bench = recipe("rss-feed", &api);
    let titles = Value::from_iter((0..3).map(|_| bench.once().pluck("title")));
    assert_eq!(titles, json!([["1", "2"], ["3", "4"], []]));
}

#[test]
fn status_page() {
    let api = Server::new(|request| {
        let status = if request.number == 3 {
            "major_outage"
        } else {
            "operational"
        };
        json!({"components": [{"id": "a", "name": "API", "status": status, "updated_at": iso(request.number as i64)}]})
    });
    let bench = recipe("status-page", &api);
    assert_eq!(
        Value::from_iter((0..4).map(|_| bench.once().pluck("status"))),
        json!([["operational"], [], ["major_outage"], ["operational"]])
    );
}

#[test]
fn graph_delta_deletes_a_removed_user() {
    let api = Server::new(|request| {
        let user = match request.query("$deltatoken") {
            None => json!({"id": "a"}),
            Some(_) => json!({"id": "a", "@removed": {"reason": "changed"}}),
        };
        let delta_link = link(request, "$deltatoken=1");
        json!({"access_token": "t", "value": [user], "@odata.deltaLink": delta_link})
    });
    let bench = recipe("graph-delta", &api);
    assert_eq!(
        [bench.once().changes(), bench.once().changes()],
        [["created a"], ["deleted a"]]
    );
}

#[test]
fn new_things_only() {
    let api = Server::new(|request| match request.number {
        1 => json!({"customers": [{"id": 1, "name": "Old"}]}),
        _ => json!({"customers": [{"id": 1, "name": "Renamed"}, {"id": 2, "name": "New"}]}),
    });
    recipe("new-things-only", &api).polls(3);
    let posts = api
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST");
    assert_eq!(
        Value::from_iter(posts.map(|post| post.json())),
        json!([{"text": "New has signed up"}])
    );
}

#[test]
fn many_shops() {
    let api = Server::new(|request| {
        let item = json!({"id": request.path(), "updated": iso(START)});
        json!({"orders": [item], "customers": [item]})
    });
    let bench = recipe("many-shops", &api).with_variable("ACME_TOKEN", "of-acme");
    symlink(
        repository().join("examples/recipes/shops"),
        bench.path("shops"),
    )
    .unwrap();
    let first = bench.once_failing();
    first.says(&["globex.toml", "GLOBEX_TOKEN is not set"]);
    assert_eq!(sorted_sources(&first), ["customers@acme", "orders@acme"]);
    let second = bench.with_variable("GLOBEX_TOKEN", "of-globex").once();
    assert_eq!(
        sorted_sources(&second),
        ["customers@globex", "orders@globex"]
    );
    for request in api.requests() {
        let shop = match request.header("authorization").unwrap() {
            "Bearer of-acme" => "/eu/shops/acme/",
            _ => "/us/shops/globex/",
        };
        assert!(request.path().starts_with(shop));
    }
}

#[test]
fn weekly_report() {
    let today = Utc::now().date_naive();
    let corrections = Arc::new(Mutex::new(Vec::new()));
    let corrected = corrections.clone();
    let api = Server::new(move |request| {
        let day = |name| request.query(name).unwrap().parse::<NaiveDate>().unwrap();
        let days = day("start_date")
            .iter_days()
            .take_while(|date| *date <= day("end_date"));
        let rows = Vec::from_iter(days.filter(|date| *date <= today).map(|date| {
            let is_corrected = corrected.lock().unwrap().contains(&date);
            json!({"date": date, "campaign": "spring", "clicks": 1 + u8::from(is_corrected)})
        }));
        Reply::json(json!({"rows": rows})).status(if rows.len() > 7 { 400 } else { 200 })
    });
    let first_day = today - Days::new(30);
    let bench = recipe("weekly-report", &api).with_variable("FIRST_DAY", &first_day.to_string());
    assert_eq!(
        bench.once().pluck("date"),
        json!(Vec::from_iter(first_day.iter_days().take(31)))
    );
    corrections.lock().unwrap().push(today - Days::new(2));
    assert_eq!(bench.once().pluck("date"), json!([today - Days::new(2)]));
}

#[test]
fn paged_export() {
    let api = Server::new(|request| {
        let page = request.count("page");
        let products = (100 * page - 100..2450.min(100 * page)).map(|sku| json!({"sku": sku}));
        json!({"page": page, "totalPages": 25, "data": Vec::from_iter(products)})
    });
    let bench = recipe("paged-export", &api);
    assert_eq!(bench.once().pluck("sku"), Value::from_iter(0..2450));
    assert_eq!(bench.once().data(), json!([]));
}
