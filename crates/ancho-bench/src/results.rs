//! What was measured, and how it stands against the targets.

use std::collections::BTreeMap;

use crate::contender::BARE;
use crate::estimate::Estimate;

/// What a workload's samples count.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Megabytes,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let (value, unit) = match self {
            Unit::Megabytes => (value, "MB"),
            Unit::Seconds if value < 1e-3 => (value * 1e6, "µs"),
            Unit::Seconds if value < 1.0 => (value * 1e3, "ms"),
            Unit::Seconds => (value, "s"),
        };
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        format!("{value:.decimals$} {unit}")
    }
}

/// A bound on one row: on its ratio to a baseline if it has one, or else on its value.
pub struct Target {
    pub label: String,
    pub baseline: Option<String>,
    pub limit: f64,
    /// How much the row may exceed its baseline by, whatever the ratio.
    pub allowance: Option<f64>,
}

/// What is known of a workload before it is measured.
pub struct About {
    pub description: String,
    pub paper: Option<&'static str>,
    pub unit: Unit,
    pub targets: Vec<Target>,
}

/// One way of doing the job.
pub struct Row {
    pub label: String,
    pub is_peer: bool,
    /// The sample of each round, or a few words on why there are none.
    pub samples: Result<BTreeMap<usize, f64>, String>,
}

impl Row {
    pub fn summary(&self) -> Option<Estimate> {
        Estimate::of(self.samples.as_ref().ok()?.values().copied())
    }
}

pub struct Results {
    pub name: &'static str,
    pub about: About,
    pub rows: Vec<Row>,
}

impl Results {
    /// Whether every row but the peers' ran and gave the right output.
    pub fn is_sound(&self) -> bool {
        self.rows
            .iter()
            .all(|row| row.is_peer || row.samples.is_ok())
    }

    fn row(&self, label: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.label == label)
    }

    /// The ratio of `row` to `baseline`, over the rounds that sampled both.
    fn ratio(&self, row: &Row, baseline: &str) -> Option<Estimate> {
        let baseline = self.row(baseline)?.samples.as_ref().ok()?;
        let samples = row.samples.as_ref().ok()?.iter();
        Estimate::of(samples.filter_map(|(round, value)| Some(value / baseline.get(round)?)))
    }

    /// The row's ratio to the bare run.
    pub fn slowdown(&self, row: &Row) -> Option<f64> {
        Some(self.ratio(row, BARE)?.median)
    }

    /// The figure that the target bounds.
    pub fn figure(&self, target: &Target) -> Option<Estimate> {
        let row = self.row(&target.label)?;
        match &target.baseline {
            Some(baseline) => self.ratio(row, baseline),
            None => row.summary(),
        }
    }

    /// The greatest figure that meets the target.
    pub fn limit(&self, target: &Target) -> f64 {
        let baseline = target.baseline.as_ref().and_then(|label| self.row(label));
        let allowed = baseline.and_then(Row::summary).zip(target.allowance);
        allowed.map_or(target.limit, |(baseline, allowance)| {
            target.limit.max(1.0 + allowance / baseline.median)
        })
    }

    /// The rows of the ratios that are too near their limits to tell.
    pub fn undecided(&self) -> Vec<String> {
        let is_near = |target: &&Target| {
            let figure = self.figure(target);
            figure.is_some_and(|figure| figure.is_near(self.limit(target)))
        };
        let near = self.about.targets.iter().filter(is_near);
        near.filter_map(|target| Some([target.baseline.clone()?, target.label.clone()]))
            .flatten()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Sample, Workload};

    fn sample(value: f64, output: &str) -> Result<Sample, String> {
        Ok(Sample {
            value,
            output: output.to_owned(),
        })
    }

    fn in_turn(values: &'static [f64]) -> impl Fn() -> Result<Sample, String> {
        let turn = std::cell::Cell::new(0);
        move || sample(values[turn.replace(turn.get() + 1) % values.len()], "same")
    }

    fn counts(results: &Results) -> Vec<usize> {
        let rows = results.rows.iter();
        rows.map(|row| row.samples.as_ref().unwrap().len())
            .collect()
    }

    #[test]
    fn a_target_is_the_median_of_each_rounds_ratio() {
        let results = Workload::new("", Unit::Seconds, 3)
            .row(BARE, false, in_turn(&[1.0, 2.0, 4.0]))
            .row("view", false, in_turn(&[3.0, 2.0, 12.0]))
            .at_most("view", 20.0, BARE)
            .measure("job", false);
        let figure = results.figure(&results.about.targets[0]).unwrap();
        assert_eq!((figure.least, figure.median), (1.0, 3.0));
        assert_eq!(counts(&results), [3, 3]);
        assert!(results.is_sound());
    }

    #[test]
    fn only_a_ratio_near_its_limit_is_sampled_further() {
        let results = Workload::new("", Unit::Seconds, 6)
            .row(BARE, false, in_turn(&[1.0]))
            .row("near", false, in_turn(&[1.0, 3.0]))
            .row("far", false, in_turn(&[5.0, 6.0]))
            .at_most("near", 2.0, BARE)
            .at_most("far", 2.0, BARE)
            .measure("job", false);
        let counts = counts(&results);
        assert!(counts[1] > 100 && counts[0] == counts[1] && counts[2] == 6);
    }

    #[test]
    fn an_allowance_raises_the_limit_of_a_short_job_only() {
        for (values, limit) in [(&[1.0], 3.0), (&[100.0], 1.2)] {
            let results = Workload::new("", Unit::Seconds, 1)
                .row(BARE, false, in_turn(values))
                .at_most("view", 1.2, BARE)
                .or_more_by(2.0)
                .measure("job", true);
            assert_eq!(results.limit(&results.about.targets[0]), limit);
        }
    }

    #[test]
    fn other_output_gets_no_figure_and_spoils_the_run_unless_a_peer_gave_it() {
        for is_peer in [false, true] {
            let results = Workload::new("", Unit::Seconds, 1)
                .row(BARE, false, || sample(2.0, "right"))
                .row("quick", is_peer, || sample(1.0, "wrong"))
                .measure("job", false);
            assert_eq!(
                (results.rows[1].summary(), results.is_sound()),
                (None, is_peer)
            );
        }
    }
}
