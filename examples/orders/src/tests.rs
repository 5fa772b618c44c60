//! Tests the hooks natively, on pages that `Page::new` makes.

use super::*;

const REAL: &str = r#"{"id": 1, "updated": "2026-03-01T08:00:00Z", "total": 19.90}"#;
const TEST: &str = r#"{"id": 2, "updated": "2026-03-01T08:05:00Z", "test": true}"#;

fn listing() -> Page {
    Page::new(format!(r#"{{"orders": [{REAL}, {TEST}], "next": "b"}}"#))
}

fn split(logic: &Orders) -> Vec<String> {
    let orders = logic.split(&listing()).unwrap();
    orders.iter().map(|order| order.get().to_owned()).collect()
}

#[test]
fn orders_are_passed_on_as_they_came_and_tests_only_on_request() {
    assert_eq!(split(&Orders::default()), [REAL]);
    assert_eq!(
        split(&Orders {
            include_tests: true
        }),
        [REAL, TEST]
    );
}

#[test]
fn a_body_without_orders_is_an_error() {
    let error = Orders::default().split(&Page::new("{}")).unwrap_err();
    assert!(format!("{error:#}").contains("missing field `orders`"));
}

#[test]
fn an_order_is_known_by_its_id_and_dated_by_its_last_change() {
    let logic = Orders::default();
    let page = listing();
    let order = || serde_json::from_str(REAL).unwrap();
    assert_eq!(logic.key(&order(), &page).unwrap(), 1);
    assert_eq!(
        logic.watermark(&order(), &page).unwrap(),
        "2026-03-01T08:00:00Z"
    );
}

#[test]
fn paging_ends_without_a_cursor() {
    let next = |page| Orders::default().next_page(&page, 0).unwrap();
    assert_eq!(next(listing()), Next::cursor(Some("b")).unwrap());
    assert_eq!(
        next(Page::new(r#"{"orders": [], "next": null}"#)),
        Next::End
    );
}

#[test]
fn throttling_is_retried_and_other_errors_fail() {
    let verdict = |body| Orders::default().check_response(&Page::new(body)).unwrap();
    assert_eq!(verdict(r#"{"orders": []}"#), Verdict::Accept);
    assert_eq!(
        verdict(r#"{"error": "throttled"}"#),
        Verdict::Retry(Duration::from_secs(1))
    );
    assert_eq!(
        verdict(r#"{"error": "closed"}"#),
        Verdict::Fail("the shop says: closed".into())
    );
}
