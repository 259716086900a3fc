//! What was measured, and how it stands against the targets.

use crate::contender::BARE;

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
    /// The samples, or a few words on why there are none.
    pub samples: Result<Vec<f64>, String>,
}

impl Row {
    /// The least sample, the median, and the greatest.
    pub fn summary(&self) -> Option<[f64; 3]> {
        let mut samples = self.samples.clone().ok()?;
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)?;
        Some([
            samples[0],
            samples[last / 2].midpoint(samples[last.div_ceil(2)]),
            samples[last],
        ])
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

    pub fn median(&self, label: &str) -> Option<f64> {
        Some(self.rows.iter().find(|row| row.label == label)?.summary()?[1])
    }

    /// The row's median over the bare run's.
    pub fn slowdown(&self, row: &Row) -> Option<f64> {
        Some(row.summary()?[1] / self.median(BARE)?)
    }

    /// The figure that the target bounds.
    pub fn figure(&self, target: &Target) -> Option<f64> {
        let baseline = target
            .baseline
            .as_ref()
            .map_or(Some(1.0), |label| self.median(label));
        Some(self.median(&target.label)? / baseline?)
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

    #[test]
    fn a_target_is_a_ratio_of_medians() {
        let turn = std::cell::Cell::new(0);
        let results = Workload::new("", Unit::Seconds, 4)
            .row(BARE, false, || sample(2.0, "same"))
            .row("view", false, || {
                sample([9.0, 1.0, 2.0, 4.0][turn.replace(turn.get() + 1)], "same")
            })
            .at_most("view", 2.0, BARE)
            .measure("job", false);
        assert_eq!(results.rows[1].summary(), Some([1.0, 3.0, 9.0]));
        assert_eq!(results.figure(&results.about.targets[0]), Some(1.5));
        assert!(results.is_sound());
    }

    #[test]
    fn other_output_gets_no_figure_and_spoils_the_run_unless_a_peer_gave_it() {
        for is_peer in [false, true] {
            let results = Workload::new("", Unit::Seconds, 1)
                .row(BARE, false, || sample(2.0, "right"))
                .row("quick", is_peer, || sample(1.0, "wrong"))
                .measure("job", false);
            assert_eq!(
                (results.median("quick"), results.is_sound()),
                (None, is_peer)
            );
        }
    }
}
