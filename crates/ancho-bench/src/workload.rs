//! A workload: several ways of doing one job, sampled in turn.

use std::time::{Duration, Instant};

use ancho_testkit::{Cmd, Output, Scene};

use crate::contender::Contender;
use crate::results::{About, Results, Row, Target, Unit};

/// One peer hangs on some jobs.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// A workload goes on sampling the ratios that are near their limits for as long as its first
/// rounds took, within these bounds.
const DECIDING: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(120)];
const MOST_ROUNDS: usize = 128;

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
            allowance: None,
        });
        self
    }

    /// Lets the last target also be met by exceeding its baseline by at most `allowance`.
    pub fn or_more_by(mut self, allowance: f64) -> Self {
        if let Some(target) = self.about.targets.last_mut() {
            target.allowance = Some(allowance);
        }
        self
    }

    /// Aims for the row `label` to be at most `limit`, in the workload's unit.
    pub fn under(mut self, label: &str, limit: f64) -> Self {
        self.about.targets.push(Target {
            label: label.to_owned(),
            baseline: None,
            limit,
            allowance: None,
        });
        self
    }

    /// Adds a row.
    pub fn row(mut self, label: &str, is_peer: bool, sample: impl Fn() -> Attempt + 'a) -> Self {
        let row = Row {
            label: label.to_owned(),
            is_peer,
            samples: Ok(Default::default()),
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

    /// Samples every row in each round, then for a while those that have yet to decide a target.
    pub fn measure(self, name: &'static str, once: bool) -> Results {
        let (rows, samplers): (Vec<_>, Vec<_>) = self.entries.into_iter().unzip();
        let about = self.about;
        let mut results = Results { name, about, rows };
        let mut expected = None;
        // Each round starts one row further on.
        let mut sample = |results: &mut Results, round: usize, labels: &[String]| {
            let mut turns: Vec<_> = results.rows.iter_mut().zip(&samplers).collect();
            turns.retain(|(row, _)| labels.contains(&row.label));
            let first = round % turns.len();
            turns.rotate_left(first);
            for (row, sampler) in turns {
                let Ok(values) = &mut row.samples else {
                    continue;
                };
                match sampler().and_then(|sample| agreeing(sample, &mut expected)) {
                    Ok(value) => drop(values.insert(round, value)),
                    Err(complaint) => {
                        eprintln!("{name}, {}: {complaint}", row.label);
                        row.samples =
                            Err(complaint.split(':').next().unwrap_or_default().to_owned());
                    }
                }
            }
        };
        let mut labels: Vec<_> = results.rows.iter().map(|row| row.label.clone()).collect();
        let mut rounds = 0..if once { 1 } else { self.rounds };
        let start = Instant::now();
        for round in rounds.clone() {
            sample(&mut results, round, &labels);
        }
        let deadline = Instant::now() + start.elapsed().clamp(DECIDING[0], DECIDING[1]);
        // Looking only when the rounds have doubled gives luck few chances to end them.
        while !once && rounds.end < MOST_ROUNDS {
            (labels, rounds) = (results.undecided(), rounds.end..rounds.end * 2);
            for round in rounds.clone() {
                if labels.is_empty() || Instant::now() > deadline {
                    return results;
                }
                sample(&mut results, round, &labels);
            }
        }
        results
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
