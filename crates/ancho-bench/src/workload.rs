//! A workload: several ways of doing one job, sampled in turn.

use std::time::{Duration, Instant};

use ancho_testkit::Scene;

use crate::estimate::Estimate;
use crate::sandbox::Sandbox;
use crate::timer::timed;

const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 200;

/// One measurement, with output that every other run of the workload must give too.
pub struct Sample {
    pub seconds: f64,
    pub output: String,
}

/// The samples of one way of doing the job, one for each round.
pub struct Run {
    pub label: &'static str,
    pub seconds: Vec<f64>,
}

impl Run {
    /// The ratio to another run, taken within each round.
    pub fn ratio_to(&self, baseline: &Run) -> Estimate {
        let rounds = self.seconds.iter().zip(&baseline.seconds);
        Estimate::of(rounds.map(|(ours, theirs)| ours / theirs))
    }
}

pub struct Results {
    pub description: String,
    pub runs: Vec<Run>,
}

pub struct Workload<'a> {
    results: Results,
    duration: Duration,
    samplers: Vec<Box<dyn Fn() -> Sample + 'a>>,
}

impl<'a> Workload<'a> {
    /// A workload that starts new rounds for so many `seconds`.
    pub fn new(description: &str, seconds: u64) -> Workload<'a> {
        Workload {
            results: Results {
                description: description.to_owned(),
                runs: Vec::new(),
            },
            duration: Duration::from_secs(seconds),
            samplers: Vec::new(),
        }
    }

    /// Adds a run.
    pub fn run(mut self, label: &'static str, sample: impl Fn() -> Sample + 'a) -> Self {
        self.results.runs.push(Run {
            label,
            seconds: Vec::new(),
        });
        self.samplers.push(Box::new(sample));
        self
    }

    /// Adds a run for each sandbox. `sample` gets the words to put before the job.
    pub fn runs(mut self, all: Vec<Sandbox>, sample: impl Fn(&str) -> Sample + Clone + 'a) -> Self {
        for (label, prefix) in all {
            let sample = sample.clone();
            self = self.run(label, move || sample(&prefix));
        }
        self
    }

    /// Adds a run for each sandbox, which is the time that the command `job` takes in it.
    pub fn timing(self, t: &'a Scene, all: Vec<Sandbox>, job: &'a str) -> Self {
        self.runs(all, move |prefix| timed(t, 1, &format!("{prefix} {job}")))
    }

    /// Samples every run in each round. Panics if a job fails, or if two outputs differ.
    pub fn measure(mut self, once: bool) -> Results {
        let (start, count) = (Instant::now(), self.samplers.len());
        let mut expected = None;
        for round in 0..if once { 1 } else { MOST_ROUNDS } {
            if round >= FEWEST_ROUNDS && start.elapsed() > self.duration {
                break;
            }
            // Each round starts one run further on.
            for index in (round..round + count).map(|turn| turn % count) {
                let (run, sample) = (&mut self.results.runs[index], self.samplers[index]());
                let expected = expected.get_or_insert_with(|| sample.output.clone());
                assert!(sample.output == *expected, "other output: {}", run.label);
                run.seconds.push(sample.seconds);
            }
        }
        self.results
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_turn(values: [f64; 3], output: &str) -> impl Fn() -> Sample {
        let round = std::cell::Cell::new(0);
        move || Sample {
            seconds: values[round.replace(round.get() + 1)],
            output: output.to_owned(),
        }
    }

    #[test]
    fn a_ratio_is_the_median_of_each_rounds_ratio() {
        let results = Workload::new("", 0)
            .run("bare", in_turn([1.0, 2.0, 4.0], "same"))
            .run("view", in_turn([3.0, 2.0, 12.0], "same"))
            .measure(false);
        assert_eq!(results.runs[1].ratio_to(&results.runs[0]).median, 3.0);
    }

    #[test]
    #[should_panic(expected = "other output: view")]
    fn other_output_gets_no_figure() {
        Workload::new("", 0)
            .run("bare", in_turn([1.0; 3], "right"))
            .run("view", in_turn([1.0; 3], "wrong"))
            .measure(true);
    }
}
