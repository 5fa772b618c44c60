//! How large a config may be. Past these limits, reading it or polling by it would take too long.

use anyhow::Result;
use toml::de::DeValue;

use super::table::ConfigTable;

/// The size of the whole file, in bytes.
pub const MAX_FILE_SIZE: u64 = 64 << 20;
/// The number of headers in one `headers` table.
pub const MAX_HEADERS: usize = 256;
/// The number of ancestors that a source with `for_each` may have.
pub const MAX_CHAIN_DEPTH: usize = 100;
const MAX_STRING_LENGTH: usize = 1 << 20;
/// Each variable is a secret, and every message and error body is searched for each.
const MAX_VARIABLES: usize = 500;
const MAX_VALUES: usize = 100_000;

/// Fails if a table like `[sources.NAME]` has too long a string, or too many values or variables.
/// Each entry of `each` counts as a table of its own.
pub fn check_table(table: &ConfigTable) -> Result<()> {
    let mut values = 1;
    let mut variables = 0;
    let mut unvisited: Vec<_> = table
        .entries_but_each()
        .map(|(_, value)| value.node)
        .collect();
    while let Some(node) = unvisited.pop() {
        values += 1;
        match node {
            DeValue::String(text) => {
                table.check(
                    text.len() <= MAX_STRING_LENGTH,
                    "a string may have at most 1 MiB",
                )?;
                variables += text.matches("${").count();
            }
            DeValue::Array(nodes) => unvisited.extend(nodes.iter().map(|node| node.get_ref())),
            DeValue::Table(nodes) => unvisited.extend(nodes.values().map(|node| node.get_ref())),
            _ => {}
        }
    }
    table.check(
        values <= MAX_VALUES,
        format_args!("a table may have at most {MAX_VALUES} values"),
    )?;
    table.check(
        variables <= MAX_VARIABLES,
        format_args!("a table may use at most {MAX_VARIABLES} variables"),
    )
}
