//! Checks that the schemas of SQLite and PostgreSQL stay in step.

use std::collections::BTreeMap;

const CLUSTER_TABLES: [&str; 4] = ["format", "nodes", "leases", "rate_turns"];

/// Returns each table's columns, in order. It expects one column a line.
fn columns_by_table(schema: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut tables = BTreeMap::new();
    for definition in schema.split("\nCREATE TABLE ").skip(1) {
        let (table, body) = definition.split_once(" (\n").unwrap();
        let columns = body
            .lines()
            .take_while(|line| !line.starts_with(')'))
            .filter_map(|line| line.split_whitespace().next())
            .filter(|word| !matches!(*word, "PRIMARY" | "--"))
            .collect();
        tables.insert(table, columns);
    }
    tables
}

#[test]
fn both_schemas_have_the_same_tables_and_columns() {
    let sqlite = columns_by_table(include_str!("sqlite/schema.sql"));
    let mut postgres = columns_by_table(include_str!("postgres/schema.sql"));
    for table in CLUSTER_TABLES {
        assert!(postgres.remove(table).is_some(), "{table} is missing");
    }
    assert_eq!(sqlite["backlogs"], ["source", "node", "bytes"]);
    assert_eq!(sqlite, postgres);
}
