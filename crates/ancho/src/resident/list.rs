//! `ancho list`.

use std::time::Duration;

use ancho_sandbox::watch::text::plain;
use ancho_serve::named::{self, Client, Description, Name};
use clap::Args;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::{print, say};

/// Raised when a field is removed or changes its meaning.
const VERSION: u32 = 1;

#[derive(Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Entry {
    name: Name,
    pid: i32,
    description: Description,
}

impl List {
    pub fn run(self) -> Result<u8, Failure> {
        let mut entries = Vec::new();
        for name in named::list()? {
            let described =
                Client::connect(&name).and_then(|client| Ok((client.pid, client.describe()?)));
            match described {
                Ok((pid, description)) => entries.push(Entry {
                    name,
                    pid: pid.as_raw_pid(),
                    description,
                }),
                // It has ended since.
                Err(_) if !named::list()?.contains(&name) => {}
                Err(error) => say("warning", &error.to_string(), error.help()),
            }
        }
        if self.json {
            let sandboxes: Vec<_> = entries.iter().map(Entry::to_json).collect();
            print(format!(
                "{:#}\n",
                json!({ "version": VERSION, "sandboxes": sandboxes })
            ))?;
        } else {
            print(table(&entries))?;
        }
        Ok(0)
    }
}

impl Entry {
    fn to_json(&self) -> Value {
        let description = &self.description;
        json!({
            "name": self.name.to_string(),
            "pid": self.pid,
            "engine": description.engine,
            "started": humantime::format_rfc3339_seconds(description.started).to_string(),
            "directory": description.directory.to_string_lossy(),
            "review": description.review,
        })
    }

    fn row(&self) -> [String; 5] {
        let age = self.description.started.elapsed().unwrap_or_default();
        let age = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
        [
            self.name.to_string(),
            self.pid.to_string(),
            self.description.engine.clone(),
            age.split(' ').take(2).collect(),
            plain(&self.description.directory),
        ]
    }
}

fn table(entries: &[Entry]) -> String {
    let heading = ["NAME", "PID", "ENGINE", "UP", "DIRECTORY"].map(str::to_owned);
    let rows: Vec<_> = [heading]
        .into_iter()
        .chain(entries.iter().map(Entry::row))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = [width(0), width(1), width(2), width(3), 0];
    let line = |row: &[String; 5]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ") + "\n"
    };
    rows.iter().map(line).collect()
}
