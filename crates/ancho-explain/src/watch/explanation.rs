//! What `--explain` prints.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use serde_json::{Map, Value};

use super::suspicion::Suspicion;
use super::{Act, Denial, Flag, Observer, Obstacle, secret_at, text};
use crate::lock;

/// Past this many distinct denials, the least likely causes are only counted.
const MOST_LISTED: usize = 200;

/// Collects denials. It prints each distinct one once, with a count, the process, the right and
/// the narrowest flag that would allow it. The likeliest cause of a failure comes first.
#[derive(Debug, Default)]
pub struct Explanation(Mutex<Tally>);

#[derive(Debug, Default)]
struct Tally {
    /// By the name of the process, and what it tried.
    listed: HashMap<(String, Act), Counted>,
    /// How many denials have come, which numbers each.
    total: u64,
    unlisted: u64,
    /// Whether something was denied that a profile hides on purpose.
    has_hidden: bool,
}

#[derive(Clone, Debug)]
struct Counted {
    denial: Denial,
    suspicion: Suspicion,
    count: u64,
    /// The numbers of its first and its latest occurrence.
    first: u64,
    latest: u64,
}

impl Counted {
    /// A program usually stops soon after the denial that it cannot do without.
    fn rank(&self) -> (Suspicion, u64) {
        (self.suspicion, self.latest)
    }
}

impl Tally {
    /// The listed denials, the likeliest cause first.
    fn ranked(&self) -> Vec<&Counted> {
        let mut ranked: Vec<_> = self.listed.values().collect();
        ranked.sort_by_key(|counted| Reverse(counted.rank()));
        ranked
    }

    /// The flags that allow every listed denial that can be allowed, as one line for a shell.
    fn flags(&self) -> String {
        let remedies = self.listed.values().map(|it| it.denial.remedy.clone());
        let flags = Flag::fewest(remedies.flatten());
        Vec::from_iter(flags.iter().map(Flag::to_string)).join(" ")
    }

    fn unlist_least_likely(&mut self) {
        let least = self.listed.iter().min_by_key(|(_, it)| it.rank());
        if let Some(key) = least.map(|(key, _)| key.clone()) {
            self.unlisted += self.listed.remove(&key).map_or(0, |it| it.count);
        }
    }
}

impl Explanation {
    /// The distinct denials so far, in order, each with how often it came.
    pub fn denials(&self) -> Vec<(Denial, u64)> {
        let mut listed: Vec<Counted> = lock(&self.0).listed.values().cloned().collect();
        listed.sort_by_key(|counted| counted.first);
        listed.into_iter().map(|it| (it.denial, it.count)).collect()
    }

    /// The fields `denials`, `denials_unlisted` and `flags` of a report.
    #[doc(hidden)]
    pub fn to_json(&self) -> Map<String, Value> {
        let tally = lock(&self.0);
        let denials = tally.ranked().into_iter().map(|counted| {
            let mut record = counted.denial.to_json();
            record["count"] = counted.count.into();
            record["message"] = counted.denial.to_string().into();
            record
        });
        Map::from_iter([
            ("denials".to_owned(), denials.collect()),
            ("denials_unlisted".to_owned(), tally.unlisted.into()),
            ("flags".to_owned(), tally.flags().into()),
        ])
    }
}

impl Observer for Explanation {
    fn denied(&self, denial: &Denial) {
        let mut tally = lock(&self.0);
        if denial.remedy == Err(Obstacle::Hidden) {
            tally.has_hidden = true;
            return;
        }
        tally.total += 1;
        let number = tally.total;
        let key = (denial.access.name.clone(), denial.access.act.clone());
        let counted = tally.listed.entry(key).or_insert_with(|| Counted {
            denial: denial.clone(),
            suspicion: Suspicion::of(&denial.access.act),
            count: 0,
            first: number,
            latest: number,
        });
        counted.count += 1;
        counted.latest = number;
        if tally.listed.len() > MOST_LISTED {
            tally.unlist_least_likely();
        }
    }
}

/// Prints as `cat could not read /etc/motd (+read)`.
impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = text::plain(&self.access.name);
        write!(f, "{name} could not {}", self.access.act)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tally = lock(&self.0);
        match tally.listed.len() {
            0 => {
                write!(f, "ancho: no file or network access was denied")?;
                if tally.has_hidden {
                    write!(f, ", but for what a profile hides on purpose")?;
                }
                return writeln!(f, ", and the sandbox refused no system call");
            }
            1 => writeln!(f, "ancho: 1 denial")?,
            count => writeln!(f, "ancho: {count} denials, the likeliest cause first")?,
        }
        for Counted { denial, count, .. } in tally.ranked() {
            let times = if *count == 1 { "time" } else { "times" };
            writeln!(f, "  {denial}, {count} {times}")?;
            match &denial.remedy {
                Ok(flag) => writeln!(f, "    allow with: {flag}")?,
                Err(obstacle) => writeln!(f, "    no flag allows it: {obstacle}")?,
            }
            let path = denial.remedy.as_ref().ok().and_then(Flag::path);
            if let Some(secret) = path.and_then(secret_at) {
                writeln!(f, "    careful: that exposes {secret}")?;
            }
        }
        if tally.unlisted > 0 {
            writeln!(f, "  and {} more, not listed", tally.unlisted)?;
        }
        let flags = tally.flags();
        if tally.listed.len() > 1 && !flags.is_empty() {
            writeln!(f, "  all of these flags together: {flags}")?;
        }
        Ok(())
    }
}
