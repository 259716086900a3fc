//! The tables that are printed, and the performance page that is made of them.

use std::process::Command;
use std::{fs, io, thread};

use crate::estimate::Estimate;
use crate::sandbox::BUBBLEWRAP;
use crate::workload::Results;

/// One workload's heading, description and table. Its first row is the baseline.
pub fn section(name: &str, results: &Results) -> String {
    let Results { description, rows } = results;
    let bubblewrap = rows.iter().find(|row| row.label == BUBBLEWRAP);
    let mut text = format!("## {name}\n\n{description}.\n\n");
    text += "| Run | Median | Rounds | To bare | 95% within |";
    text += match bubblewrap {
        Some(_) => " To bubblewrap |\n|---|---|---|---|---|---|\n",
        None => "\n|---|---|---|---|---|\n",
    };
    for row in rows {
        let time = duration(Estimate::of(row.seconds.iter().copied()).median);
        let (label, rounds, ratio) = (&row.label, row.seconds.len(), row.ratio_to(&rows[0]));
        let interval = match ratio.interval {
            Some([low, high]) if low < high => format!("{low:.2} to {high:.2}"),
            _ => String::new(),
        };
        let median = ratio.median;
        text += &format!("| {label} | {time} | {rounds} | {median:.2}× | {interval} |");
        if let Some(bubblewrap) = bubblewrap {
            text += &format!(" {:.2}× |", row.ratio_to(bubblewrap).median);
        }
        text += "\n";
    }
    text
}

fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

/// Writes `docs/performance.md`.
pub fn write(sections: &[String]) -> io::Result<()> {
    let page = format!(
        include_str!("page.md"),
        machine = machine(),
        sections = sections.join("\n"),
    );
    fs::write("docs/performance.md", page)
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        let padding = ['\t', ' ', ':', '=', '"'];
        value.unwrap_or("unknown").trim_matches(padding).to_owned()
    };
    let bubblewrap = match Command::new("bwrap").arg("--version").output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
        Err(_) => "no bubblewrap".to_owned(),
    };
    format!(
        "{} cores of {}, Linux {}, {}, with {bubblewrap}",
        thread::available_parallelism().map_or(1, usize::from),
        field("/proc/cpuinfo", "model name"),
        field("/proc/sys/kernel/osrelease", ""),
        field("/etc/os-release", "PRETTY_NAME"),
    )
}
