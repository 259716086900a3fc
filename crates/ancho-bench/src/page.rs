//! The performance page, and the details that only the terminal gets.

use std::path::Path;
use std::{fs, io, thread};

use crate::estimate::Estimate;
use crate::sandbox;
use crate::table::{Shows, Table};
use crate::workload::{Results, Run};

/// A job's runs, each with its time, its ratio to the first, and that ratio's 95% interval.
pub fn details(job: &Results) -> String {
    let rounds = job.runs[0].seconds.len();
    let mut text = format!("{} (rounds: {rounds})", job.description);
    for run in &job.runs {
        let Estimate { median, interval } = run.ratio_to(&job.runs[0]);
        text += &format!("\n  {:<18} {:>8} {median:>7.2}×", run.label, time(run));
        if let Some([low, high]) = interval.filter(|[low, high]| low < high) {
            text += &format!("  {low:.2} to {high:.2}");
        }
    }
    text
}

pub fn write(path: &str, tables: &[Table]) -> io::Result<()> {
    let sections: Vec<String> = tables.iter().map(section).collect();
    let page = format!(
        include_str!("page.md"),
        machine = machine(),
        sections = sections.join("\n"),
    );
    fs::create_dir_all(Path::new(path).parent().expect("a folder"))?;
    fs::write(path, page)
}

fn section(table: &Table) -> String {
    let columns = table.columns();
    let mut text = format!("## {}\n\n", table.question.heading);
    text += &format!("| Job | {} |\n", columns.join(" | "));
    text += &format!("|---|{}\n", "--:|".repeat(columns.len()));
    for job in &table.jobs {
        let cell = |label: &&str| {
            let position = job.runs.iter().position(|run| run.label == *label);
            match (position, table.question.shows) {
                (None, _) => String::new(),
                (Some(index @ 0), _) | (Some(index), Shows::Times) => time(&job.runs[index]),
                (Some(index), Shows::Ratios) => ratio(&job.runs[index], &job.runs[0]),
            }
        };
        let cells: Vec<String> = columns.iter().map(cell).collect();
        text += &format!("| {} | {} |\n", job.description, cells.join(" | "));
    }
    if !table.note.is_empty() {
        text += &format!("\n{}\n", table.note);
    }
    if table.has_failed {
        text += "\nSome jobs failed, and are missing from this table.\n";
    }
    text
}

fn ratio(run: &Run, bare: &Run) -> String {
    format!("{}×", three_figures(run.ratio_to(bare).median))
}

fn time(run: &Run) -> String {
    let seconds = Estimate::of(run.seconds.iter().copied()).median;
    let (value, unit) = match seconds {
        ..1e-4 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{} {unit}", three_figures(value))
}

fn three_figures(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        let padding = ['\t', ' ', ':', '=', '"'];
        value.unwrap_or("unknown").trim_matches(padding).to_owned()
    };
    format!(
        "{} cores of {}, Linux {}, {}, with {}",
        thread::available_parallelism().map_or(1, usize::from),
        field("/proc/cpuinfo", "model name"),
        field("/proc/sys/kernel/osrelease", ""),
        field("/etc/os-release", "PRETTY_NAME"),
        sandbox::versions_of_peers(),
    )
}
