//! What `--explain` prints.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use super::{Act, Denial, Flag, Observer, secret_at, text};
use crate::lock;

/// Past this many distinct denials, further ones are only counted.
const MOST_LISTED: usize = 200;

/// Collects denials. It prints each distinct one once, with a count, the process, the right and
/// the narrowest flag that would allow it.
#[derive(Debug, Default)]
pub struct Explanation(Mutex<Tally>);

#[derive(Debug, Default)]
struct Tally {
    /// In the order in which they first came, with their counts.
    listed: Vec<(Denial, u64)>,
    places: HashMap<(String, Act), usize>,
    unlisted: u64,
}

impl Explanation {
    /// The distinct denials so far, in order, each with how often it came.
    pub fn denials(&self) -> Vec<(Denial, u64)> {
        lock(&self.0).listed.clone()
    }
}

impl Observer for Explanation {
    fn denied(&self, denial: &Denial) {
        let mut tally = lock(&self.0);
        let key = (denial.access.name.clone(), denial.access.act.clone());
        let next = tally.listed.len();
        match tally.places.get(&key).copied() {
            Some(place) => tally.listed[place].1 += 1,
            None if next == MOST_LISTED => tally.unlisted += 1,
            None => {
                tally.places.insert(key, next);
                tally.listed.push((denial.clone(), 1));
            }
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tally = lock(&self.0);
        match tally.listed.len() {
            0 => return writeln!(f, "ancho: no file or network access was denied"),
            1 => writeln!(f, "ancho: 1 denial")?,
            count => writeln!(f, "ancho: {count} denials")?,
        }
        for (Denial { access, remedy }, count) in &tally.listed {
            let name = text::plain(&access.name);
            let times = if *count == 1 { "time" } else { "times" };
            writeln!(f, "  {name} could not {}, {count} {times}", access.act)?;
            match remedy {
                Ok(flag) => writeln!(f, "    allow with: {flag}")?,
                Err(obstacle) => writeln!(f, "    no flag allows it: {obstacle}")?,
            }
            let path = remedy.as_ref().ok().and_then(Flag::path);
            if let Some(secret) = path.and_then(secret_at) {
                writeln!(f, "    careful: that exposes {secret}")?;
            }
        }
        if tally.unlisted > 0 {
            writeln!(f, "  and {} more, not listed", tally.unlisted)?;
        }
        let flags = tally.listed.iter().map(|(denial, _)| denial.remedy.clone());
        let flags: Vec<Flag> = flags.flatten().collect();
        if flags.len() > 1 {
            let words: Vec<String> = Flag::fewest(flags).iter().map(Flag::to_string).collect();
            writeln!(f, "  all of these flags together: {}", words.join(" "))?;
        }
        Ok(())
    }
}
