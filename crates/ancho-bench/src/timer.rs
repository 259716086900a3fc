//! Taking one sample.
//!
//! A small C program starts each job and times it. A larger parent would add its own cost of
//! forking to every run, and make the ratios look better.

use std::time::Duration;

use ancho_testkit::{Cmd, SYSTEM_PATH, Scene, compile};

use crate::sandbox::find_program;
use crate::workload::Sample;

/// The median time of running `line` so many times.
pub fn timed(t: &Scene, count: usize, line: &str) -> Sample {
    self_timed(with_tools(t.command(&repeat(count, line))))
}

/// [`timed`], with a terminal as all three streams. What it shows is read at once, and dropped.
pub fn timed_on_terminal(t: &Scene, count: usize, line: &str) -> Sample {
    let terminal = t.sh(r#"script -qec "$0" /dev/null </dev/null | tail -n 1 >&2"#);
    self_timed(with_tools(terminal.arg(t.expand(&repeat(count, line)))))
}

/// The seconds that a command reports on the last line of its standard error.
pub fn self_timed(command: Cmd) -> Sample {
    let output = command.timeout(Duration::from_secs(180)).exits(0);
    let last = output.stderr.lines().last().unwrap_or_default();
    Sample {
        seconds: last.trim().parse().expect("a number of seconds"),
        output: output.stdout,
    }
}

impl Sample {
    /// For a job whose lines come in no particular order.
    pub fn sorted(self) -> Sample {
        let mut lines: Vec<&str> = self.output.lines().collect();
        lines.sort_unstable();
        Sample {
            output: lines.join("\n"),
            ..self
        }
    }

    /// For a job whose sandboxes each print something of their own.
    pub fn without_output(self) -> Sample {
        Sample {
            output: String::new(),
            ..self
        }
    }
}

fn repeat(count: usize, line: &str) -> String {
    let repeat = compile("repeat", include_str!("programs/repeat.c"));
    format!("{} {count} {line}", repeat.display())
}

/// Adds the folder in which this process finds Go to the `PATH` of the tests.
fn with_tools(command: Cmd) -> Cmd {
    let go = find_program("go").expect("go in PATH");
    let folder = go.parent().expect("a folder").display();
    command.env("PATH", format!("{SYSTEM_PATH}:{folder}"))
}
