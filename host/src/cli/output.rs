//! Writes a command's result to standard output, in the [`OutputFormat`] that the user chose.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;

/// Whether a command prints its result for people or for programs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputFormat {
    Text,
    Json,
}

impl OutputFormat {
    /// Returns the format that a command's `--json` flag stands for.
    pub fn from_json_flag(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }
}

/// Prints a line of a command's result. A closed pipe, as after `| head`, is no error.
pub(super) fn print(line: &str) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Returns a line for each row, with the columns lined up.
pub(super) fn format_table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Vec<String> {
    let mut widths = [0; COLUMNS];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    rows.iter().map(|row| format_row(row, &widths)).collect()
}

fn format_row(cells: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, &width) in cells.iter().zip(widths) {
        line.push_str(&format!("{cell:width$}  "));
    }
    line.trim_end().to_owned()
}
