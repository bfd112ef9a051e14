//! The figures, as a table and as JSON.

use std::{fmt::Write, fs, path::Path};

use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    Options,
    contender::Contender,
    plot::{self, Point},
    process::hardware,
    stage::Stage,
};

#[derive(Serialize)]
pub struct Results {
    hardware: String,
    kubernetes: String,
    options: Options,
    rows: Vec<Row>,
    pub latency: Vec<Point>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    work: String,
    unit: &'static str,
    figures: IndexMap<String, f64>,
    target: Option<Target>,
}

#[derive(Serialize)]
struct Target {
    against: String,
    /// nsmux's figure over the other's.
    ratio: f64,
    bound: Bound,
    met: bool,
}

#[derive(Clone, Copy, Serialize)]
pub enum Bound {
    AtMost(f64),
}

impl Results {
    pub fn new(stage: &Stage) -> Self {
        Self {
            hardware: hardware(),
            kubernetes: format!("1.{}", stage.cluster.minor()),
            options: stage.options.clone(),
            rows: Vec::new(),
            latency: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn row<'a>(
        &mut self,
        work: String,
        unit: &'static str,
        figures: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> &mut Row {
        let figures = figures
            .into_iter()
            .map(|(name, figure)| (name.to_owned(), figure))
            .collect();
        self.rows.push_mut(Row {
            work,
            unit,
            figures,
            target: None,
        })
    }

    pub fn note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    pub fn save(&self, folder: &Path) {
        fs::create_dir_all(folder).expect("create the output folder");
        let write =
            |name, text: String| fs::write(folder.join(name), text).expect("write a result");
        write("results.md", self.table());
        write(
            "results.json",
            serde_json::to_string_pretty(self).expect("JSON"),
        );
        if !self.latency.is_empty() {
            write("latency.svg", plot::latency(&self.latency));
        }
    }

    /// Markdown, padded so that it also reads well in a terminal.
    pub fn table(&self) -> String {
        let names = Contender::ALL.map(Contender::name);
        let header = ["Work"]
            .into_iter()
            .chain(names)
            .chain(["nsmux's ratio", "Target"])
            .map(String::from)
            .collect();
        let lines: Vec<Vec<String>> = [header]
            .into_iter()
            .chain(self.rows.iter().map(|row| row.cells(&names)))
            .collect();
        let widths: Vec<_> = (0..lines[0].len())
            .map(|column| {
                lines
                    .iter()
                    .map(|cells| cells[column].chars().count())
                    .max()
                    .unwrap_or(0)
            })
            .collect();
        let rule: Vec<_> = widths.iter().map(|width| "-".repeat(*width)).collect();

        let mut table = format!("{}, Kubernetes {}\n\n", self.hardware, self.kubernetes);
        for cells in lines.iter().take(1).chain([&rule]).chain(&lines[1..]) {
            for (cell, width) in cells.iter().zip(&widths) {
                let _ = write!(table, "| {cell:width$} ");
            }
            table += "|\n";
        }
        self.notes
            .iter()
            .fold(table, |table, note| format!("{table}\n{note}\n"))
    }
}

impl Row {
    pub fn against(&mut self, other: &str, bound: Bound) {
        let ratio = self.figures[Contender::Nsmux.name()] / self.figures[other];
        let Bound::AtMost(most) = bound;
        let met = ratio <= most;
        self.target = Some(Target {
            against: other.to_owned(),
            ratio,
            bound,
            met,
        });
    }

    fn cells(&self, columns: &[&str]) -> Vec<String> {
        let mut cells = vec![format!("{} ({})", self.work, self.unit)];
        cells.extend(columns.iter().map(|name| {
            self.figures
                .get(*name)
                .copied()
                .map(digits)
                .unwrap_or_default()
        }));
        cells.extend(
            self.target
                .as_ref()
                .map_or_else(Default::default, |target| {
                    let Target {
                        against,
                        ratio,
                        bound,
                        met,
                    } = target;
                    let own_column = columns.contains(&against.as_str());
                    let figure = if own_column {
                        String::new()
                    } else {
                        format!(" ({})", digits(self.figures[against]))
                    };
                    let Bound::AtMost(bound) = bound;
                    let verdict = if *met { "met" } else { "**missed**" };
                    [
                        format!("{} × {against}{figure}", digits(*ratio)),
                        format!("≤ {}, {verdict}", digits(*bound)),
                    ]
                }),
        );
        cells
    }
}

/// About three significant digits.
fn digits(figure: f64) -> String {
    let decimals = match figure.abs() {
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{figure:.decimals$}")
}
