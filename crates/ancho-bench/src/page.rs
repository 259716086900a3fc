//! The tables that are printed, and the performance page that is made of them.

use std::process::Command;
use std::{fs, io, thread};

use crate::chart;
use crate::results::{Results, Row, Target};

/// One workload's heading, description and table.
pub fn section(results: &Results) -> String {
    let paper = results.about.paper.map(|figure| format!(" {figure}."));
    let rows = results.rows.iter().map(|row| cells(results, row));
    format!(
        "### {}\n\n{}.{}\n\n{}",
        results.name,
        results.about.description,
        paper.unwrap_or_default(),
        table(["Run", "Median", "Range", "Samples", "To bare"], rows),
    )
}

fn cells(results: &Results, row: &Row) -> [String; 5] {
    let (count, failure) = match &row.samples {
        Ok(samples) => (samples.len(), ""),
        Err(failure) => (0, failure.as_str()),
    };
    let show = |value| results.about.unit.show(value);
    let (median, range) = match row.summary() {
        Some(it) => (show(it.median), [it.least, it.most].map(show).join(" to ")),
        None => (failure.to_owned(), String::new()),
    };
    let slowdown = results.slowdown(row).map(|ratio| format!("{ratio:.2}×"));
    [
        row.label.clone(),
        median,
        range,
        count.to_string(),
        slowdown.unwrap_or_default(),
    ]
}

/// Every target, and whether it is met.
pub fn targets(all: &[Results]) -> String {
    let rows = all.iter().flat_map(|results| {
        results
            .about
            .targets
            .iter()
            .map(|target| verdict(results, target))
    });
    let header = [
        "Workload",
        "Run",
        "Measured",
        "95% within",
        "At most",
        "Met",
    ];
    table(header, rows)
}

fn verdict(results: &Results, target: &Target) -> [String; 6] {
    let (figure, unit) = (results.figure(target), results.about.unit);
    let show = |value: f64| match target.baseline {
        Some(_) => format!("{value:.3}×"),
        None => unit.show(value),
    };
    let allowance = target
        .allowance
        .map(|more| format!(", or {} more", unit.show(more)));
    let limit = match &target.baseline {
        Some(baseline) => format!("{}× {baseline}", target.limit),
        None => unit.show(target.limit),
    };
    let met = match figure {
        Some(figure) if figure.median <= results.limit(target) => "yes",
        Some(_) => "**no**",
        None => "not measured",
    };
    let interval = figure.and_then(|figure| figure.interval);
    [
        results.name.to_owned(),
        target.label.clone(),
        figure.map_or_else(String::new, |figure| show(figure.median)),
        interval.map_or_else(String::new, |ends| ends.map(show).join(" to ")),
        limit + &allowance.unwrap_or_default(),
        met.to_owned(),
    ]
}

/// A Markdown table whose columns also line up in a terminal.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut lines: Vec<_> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let show = |line: &[String; N]| {
        let cells = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(show).collect()
}

/// Writes `docs/performance.md` and its chart.
pub fn write(all: &[Results]) -> io::Result<()> {
    let sections: Vec<String> = all.iter().map(section).collect();
    let page = format!(
        include_str!("page.md"),
        machine = machine()?,
        targets = targets(all),
        sections = sections.join("\n").trim_end(),
    );
    fs::create_dir_all("docs")?;
    fs::write("docs/performance.svg", chart::draw(all))?;
    fs::write("docs/performance.md", page)
}

fn machine() -> io::Result<String> {
    let field = |file: &str, name: &str| -> io::Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or("unknown");
        Ok(value.trim_matches(['\t', ' ', ':', '=', '"']).to_owned())
    };
    let kilobytes: f64 = field("/proc/meminfo", "MemTotal")?
        .trim_end_matches(" kB")
        .parse()
        .map_err(io::Error::other)?;
    let peers = ["bwrap", "firejail", "sandlock"]
        .into_iter()
        .filter_map(|peer| {
            let version = Command::new(peer).arg("--version").output().ok()?.stdout;
            Some(format!(
                ", {}",
                String::from_utf8_lossy(&version).lines().next()?
            ))
        });
    Ok(format!(
        "{} cores of {}, {:.0} GiB of memory, Linux {}, {}{}",
        thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name")?,
        kilobytes / f64::from(1 << 20),
        field("/proc/sys/kernel/osrelease", "")?,
        field("/etc/os-release", "PRETTY_NAME")?,
        peers.collect::<String>(),
    ))
}
