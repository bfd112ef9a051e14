//! Latency against watchers, as SVG. Both axes are logarithmic.

use serde::Serialize;

use crate::contender::Contender;

#[derive(Serialize)]
pub struct Point {
    pub contender: &'static str,
    pub watchers: usize,
    pub p50: f64,
    pub p99: f64,
}

const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#cc79a7", "#666666"];
const LEFT: f64 = 70.0;
const RIGHT: f64 = 560.0;
const TOP: f64 = 45.0;
const BOTTOM: f64 = 320.0;

/// Maps the logarithms of a range of values to pixels.
struct Axis {
    values: (f64, f64),
    pixels: (f64, f64),
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>, margin: f64, pixels: (f64, f64)) -> Self {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        Self {
            values: (low / margin, high * margin),
            pixels,
        }
    }

    fn at(&self, value: f64) -> f64 {
        let fraction = (value / self.values.0).ln() / (self.values.1 / self.values.0).ln();
        (self.pixels.0 + fraction * (self.pixels.1 - self.pixels.0)).round()
    }
}

pub fn latency(points: &[Point]) -> String {
    let x = Axis::over(
        points.iter().map(|point| point.watchers as f64),
        1.2,
        (LEFT, RIGHT),
    );
    let y = Axis::over(
        points.iter().flat_map(|point| [point.p50, point.p99]),
        1.3,
        (BOTTOM, TOP),
    );
    let middle = (LEFT + RIGHT) / 2.0;
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 370" font-family="sans-serif" font-size="13">"#.to_owned(),
        r#"<rect width="720" height="370" fill="white"/>"#.to_owned(),
        text(middle, 24.0, "middle", "From a write to its event: p50 (solid) and p99 (dashed)"),
        text(middle, BOTTOM + 40.0, "middle", "watchers"),
    ];

    let ticks = (-1..5).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10_f64.powi(power)));
    for tick in ticks.filter(|tick| (y.values.0..=y.values.1).contains(tick)) {
        parts.push(line(
            &[(LEFT, y.at(tick)), (RIGHT, y.at(tick))],
            "#dddddd",
            "",
        ));
        parts.push(text(
            LEFT - 8.0,
            y.at(tick) + 4.0,
            "end",
            &format!("{tick} ms"),
        ));
    }
    for (index, (contender, colour)) in Contender::ALL.into_iter().zip(COLOURS).enumerate() {
        let own: Vec<_> = points
            .iter()
            .filter(|point| point.contender == contender.name())
            .collect();
        let through = |figure: fn(&Point) -> f64| -> Vec<_> {
            own.iter()
                .map(|point| (x.at(point.watchers as f64), y.at(figure(point))))
                .collect()
        };
        let medians = through(|point| point.p50);
        parts.push(line(&medians, colour, r#" stroke-width="2.5""#));
        parts.push(line(
            &through(|point| point.p99),
            colour,
            r#" stroke-dasharray="5 4""#,
        ));
        parts.extend(
            medians
                .iter()
                .map(|(x, y)| format!(r#"<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>"#)),
        );

        let row = TOP + 20.0 + 24.0 * index as f64;
        parts.push(line(
            &[(RIGHT + 20.0, row), (RIGHT + 44.0, row)],
            colour,
            r#" stroke-width="2.5""#,
        ));
        parts.push(text(RIGHT + 52.0, row + 4.0, "start", contender.name()));
        if index == 0 {
            let label = |point: &&Point| {
                text(
                    x.at(point.watchers as f64),
                    BOTTOM + 18.0,
                    "middle",
                    &point.watchers.to_string(),
                )
            };
            parts.extend(own.iter().map(label));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

fn line(points: &[(f64, f64)], colour: &str, style: &str) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x},{y}")).collect();
    format!(
        r#"<polyline points="{}" fill="none" stroke="{colour}"{style}/>"#,
        points.join(" ")
    )
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}
