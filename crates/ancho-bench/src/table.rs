//! One table of the page: a row for each job, and a column for each way of running it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::inputs::Inputs;
use crate::page;
use crate::workload::{Results, Workload};

/// What a user would ask, and how to find the answer.
pub struct Question {
    /// What selects it on the command line.
    pub name: &'static str,
    pub heading: &'static str,
    pub shows: Shows,
    pub measure: fn(&mut Table, &Inputs),
}

/// What stands in the columns after the first, which is always the time of the bare run.
#[derive(Clone, Copy)]
pub enum Shows {
    Times,
    Ratios,
}

pub struct Table {
    pub question: Question,
    pub jobs: Vec<Results>,
    /// A paragraph to stand below it.
    pub note: String,
    pub has_failed: bool,
    once: bool,
}

impl Table {
    pub fn measure(question: Question, inputs: &Inputs, once: bool) -> Table {
        println!("== {}", question.heading);
        let measure = question.measure;
        let mut table = Table {
            question,
            jobs: Vec::new(),
            note: String::new(),
            has_failed: false,
            once,
        };
        table.attempt(|table| measure(table, inputs));
        table
    }

    /// Measures a job, and prints the details that the page leaves out.
    pub fn add(&mut self, workload: Workload<'_>) {
        self.attempt(|table| {
            let results = workload.measure(table.once);
            println!("{}", page::details(&results));
            table.jobs.push(results);
        });
    }

    /// The label of each run, in the order in which they first appear.
    pub fn columns(&self) -> Vec<&'static str> {
        let mut columns = Vec::new();
        for run in self.jobs.iter().flat_map(|job| &job.runs) {
            if !columns.contains(&run.label) {
                columns.push(run.label);
            }
        }
        columns
    }

    /// A command that fails panics, which must not cost the other jobs their results.
    fn attempt(&mut self, work: impl FnOnce(&mut Table)) {
        if catch_unwind(AssertUnwindSafe(|| work(self))).is_err() {
            self.has_failed = true;
        }
    }
}
