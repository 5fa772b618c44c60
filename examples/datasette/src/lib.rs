//! Reads any table that Datasette serves. Each row arrives as a list, and becomes an object.

use std::collections::BTreeMap;

use poller_sdk::{Context, Json, Logic, Next, Page, Result};
use serde::Deserialize;

/// The source's `settings`, which name the columns that hold a row's key and watermark.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    key: String,
    watermark: String,
}

/// The body of a response.
#[derive(Deserialize)]
struct Listing {
    columns: Vec<String>,
    rows: Vec<Vec<Json>>,
    next: Option<String>,
}

/// A row's values by column name.
type Row = BTreeMap<String, Json>;

#[poller_sdk::module]
impl Logic for Table {
    type Item = Row;

    fn split(&self, page: &Page) -> Result<Vec<Row>> {
        let Listing { columns, rows, .. } = page.json()?;
        let name_values = |values| columns.iter().cloned().zip(values).collect();
        Ok(rows.into_iter().map(name_values).collect())
    }

    fn key(&self, row: &Row, _: &Page) -> Result<Json> {
        column(row, &self.key)
    }

    fn watermark(&self, row: &Row, _: &Page) -> Result<Json> {
        column(row, &self.watermark)
    }

    fn next_page(&self, page: &Page, _: u64) -> Result<Next> {
        Next::cursor(page.json::<Listing>()?.next)
    }
}

fn column(row: &Row, name: &str) -> Result<Json> {
    row.get(name)
        .cloned()
        .with_context(|| format!("the table has no column `{name}`"))
}

#[test]
fn a_row_gets_its_column_names() {
    let table = Table {
        key: "code".into(),
        watermark: "updated".into(),
    };
    let page = Page::new(r#"{"columns": ["code", "size"], "rows": [["a", 1.10]], "next": null}"#);
    let row = table.split(&page).unwrap().remove(0);
    let text = serde_json::to_string(&row).unwrap();
    assert_eq!(text, r#"{"code":"a","size":1.10}"#);
    assert_eq!(table.key(&row, &page).unwrap().get(), r#""a""#);
    let error = table.watermark(&row, &page).unwrap_err();
    assert!(error.to_string().contains("no column `updated`"));
}
