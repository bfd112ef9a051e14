//! Results go to stdout, and remarks to stderr.

use std::io::{self, Write};

use anyhow::Context;
use clap::ValueEnum;
use serde::Serialize;

pub use crate::manifests::quoted;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(bytes.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

pub fn print_notes(notes: impl IntoIterator<Item = String>) {
    for note in notes {
        // With stderr gone there is nobody to tell.
        let _ = writeln!(io::stderr(), "nsmux: {note}");
    }
}

pub fn print_report(report: &str) {
    print_notes((!report.is_empty()).then(|| report.trim_end().to_owned()));
}

/// What clap has against some arguments, without its advice on usage.
pub fn reason(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines = message.lines().take_while(|line| !line.is_empty());
    let reason = Vec::from_iter(lines.map(str::trim)).join(" ");
    reason.trim_start_matches("error: ").into()
}

/// Columns as kubectl aligns them.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let heading = heading.iter().map(|title| title.to_uppercase()).collect();
    let rows: Vec<Vec<String>> = [heading].into_iter().chain(rows).collect();
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let cells: Vec<String> = cells
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("{}\n", cells.join("   ").trim_end())
    };
    rows.iter().map(line).collect()
}
