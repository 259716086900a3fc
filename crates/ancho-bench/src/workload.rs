//! A workload: several ways of doing one job, sampled in turn.

use std::time::{Duration, Instant};

use ancho_testkit::{Cmd, Output, Scene};

use crate::contender::Contender;
use crate::results::{About, Results, Row, Target, Unit};

/// One peer hangs on some jobs.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// One measurement, with output that every other entry of the workload must give too.
pub struct Sample {
    pub value: f64,
    pub output: String,
}

/// A sample, or what went wrong.
pub type Attempt = Result<Sample, String>;

pub struct Workload<'a> {
    about: About,
    rounds: usize,
    entries: Vec<(Row, Box<dyn Fn() -> Attempt + 'a>)>,
}

impl<'a> Workload<'a> {
    pub fn new(description: &str, unit: Unit, rounds: usize) -> Workload<'a> {
        let about = About {
            description: description.to_owned(),
            paper: None,
            unit,
            targets: Vec::new(),
        };
        Workload {
            about,
            rounds,
            entries: Vec::new(),
        }
    }

    /// Sets what a paper reports for the same kind of job.
    pub fn paper(mut self, figure: &'static str) -> Self {
        self.about.paper = Some(figure);
        self
    }

    /// Aims for the row `label` to be at most `ratio` times the row `baseline`.
    pub fn at_most(mut self, label: &str, ratio: f64, baseline: &str) -> Self {
        let (label, baseline) = (label.to_owned(), Some(baseline.to_owned()));
        self.about.targets.push(Target {
            label,
            baseline,
            limit: ratio,
        });
        self
    }

    /// Aims for the row `label` to be at most `limit`, in the workload's unit.
    pub fn under(mut self, label: &str, limit: f64) -> Self {
        self.about.targets.push(Target {
            label: label.to_owned(),
            baseline: None,
            limit,
        });
        self
    }

    /// Adds a row.
    pub fn row(mut self, label: &str, is_peer: bool, sample: impl Fn() -> Attempt + 'a) -> Self {
        let row = Row {
            label: label.to_owned(),
            is_peer,
            samples: Ok(Vec::new()),
        };
        self.entries.push((row, Box::new(sample)));
        self
    }

    /// Adds a row for each contender. `sample` gets the words to put before the job.
    pub fn rows(
        self,
        contenders: Vec<Contender>,
        sample: impl Fn(&str) -> Attempt + Clone + 'a,
    ) -> Self {
        contenders.into_iter().fold(
            self,
            |workload,
             Contender {
                 label,
                 is_peer,
                 prefix,
             }| {
                let sample = sample.clone();
                workload.row(&label, is_peer, move || sample(&prefix))
            },
        )
    }

    /// Adds a row for each contender, which is the time that it takes over the command `job`.
    pub fn timing(self, t: &'a Scene, contenders: Vec<Contender>, job: &'a str) -> Self {
        self.rows(contenders, move |prefix| {
            timed(t.command(&format!("{prefix} {job}")))
        })
    }

    /// Samples every row in each round, starting each round one row further on.
    pub fn measure(mut self, name: &'static str, once: bool) -> Results {
        let mut expected = None;
        let count = self.entries.len();
        for round in 0..if once { 1 } else { self.rounds } {
            for turn in 0..count {
                let (row, sample) = &mut self.entries[(round + turn) % count];
                let Ok(values) = &mut row.samples else {
                    continue;
                };
                match sample().and_then(|sample| agreeing(sample, &mut expected)) {
                    Ok(value) => values.push(value),
                    Err(complaint) => {
                        eprintln!("{name}, {}: {complaint}", row.label);
                        row.samples =
                            Err(complaint.split(':').next().unwrap_or_default().to_owned());
                    }
                }
            }
        }
        Results {
            name,
            about: self.about,
            rows: self.entries.into_iter().map(|(row, _)| row).collect(),
        }
    }
}

fn agreeing(sample: Sample, expected: &mut Option<String>) -> Result<f64, String> {
    let expected = expected.get_or_insert_with(|| sample.output.clone());
    if sample.output == *expected {
        Ok(sample.value)
    } else {
        Err(format!(
            "other output: {:?}, not {expected:?}",
            sample.output
        ))
    }
}

/// Runs a command that must succeed in time.
pub fn finished(command: Cmd) -> Result<Output, String> {
    succeeded(command.timeout(TIMEOUT).spawn().try_wait()?)
}

pub fn succeeded(output: Output) -> Result<Output, String> {
    if output.status.success() {
        Ok(output)
    } else {
        Err(format!("failed: {output}"))
    }
}

/// The seconds that a command takes from start to end.
pub fn timed(command: Cmd) -> Attempt {
    let start = Instant::now();
    let output = finished(command)?.stdout;
    Ok(Sample {
        value: start.elapsed().as_secs_f64(),
        output,
    })
}

/// The seconds that a command reports on the last line of its standard error.
pub fn self_timed(command: Cmd) -> Attempt {
    let output = finished(command)?;
    let value = output
        .stderr
        .lines()
        .last()
        .and_then(|line| line.parse().ok());
    Ok(Sample {
        value: value.ok_or_else(|| format!("failed: no time from {output}"))?,
        output: output.stdout,
    })
}
