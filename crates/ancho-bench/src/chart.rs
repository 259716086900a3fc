//! The bar chart of slowdowns, as SVG.

use crate::results::{Results, Row};

/// The workloads that people wait for. The rest are left to the tables.
const CHARTED: [&str; 6] = ["start", "build", "du", "decompress", "web", "script-find"];

const WIDTH: f64 = 720.0;
const LINE: f64 = 18.0;
const BARS_START: f64 = 250.0;
/// The scale is logarithmic, and starts at a half so that a ratio of one still has a bar.
const DOUBLING: f64 = 46.0;
const LONGEST_BAR: f64 = 410.0;

pub fn draw(all: &[Results]) -> String {
    let mut body = text(
        10.0,
        LINE,
        "start",
        "Time as a multiple of the bare time (logarithmic; shorter is better)",
    );
    let mut y = LINE * 2.5;
    for results in all.iter().filter(|results| CHARTED.contains(&results.name)) {
        body += &text(10.0, y, "start", results.name);
        for row in &results.rows {
            if let Some(ratio) = results.slowdown(row) {
                body += &bar(row, ratio, y);
                y += LINE;
            }
        }
        y += LINE / 2.0;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{y}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn bar(row: &Row, ratio: f64, y: f64) -> String {
    let length = ((ratio.log2() + 1.0) * DOUBLING).clamp(1.0, LONGEST_BAR);
    let colour = match row.label.as_str() {
        crate::contender::BARE => "#bbb",
        _ if row.is_peer => "#e08e45",
        _ => "#2a6f97",
    };
    let top = y - 11.0;
    text(BARS_START - 8.0, y, "end", &row.label)
        + &format!(
            "<rect x='{BARS_START}' y='{top}' width='{length:.1}' height='13' fill='{colour}'/>\n"
        )
        + &text(
            BARS_START + length + 6.0,
            y,
            "start",
            &format!("{ratio:.2}×"),
        )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y}' text-anchor='{anchor}'>{words}</text>\n")
}
