//! The changes in words.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use ancho_explain::watch::text::plain;

use crate::{Change, Mark, Review};

/// How many lines without a mark or a conflict a summary has.
const PLAIN_LINES: usize = 30;
/// From this many changes on, a summary gives a directory one line.
const FOLDED_FROM: usize = 12;

impl Review {
    /// `path` in printable characters, from the review's directory if it is beneath that.
    pub(crate) fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(&self.record.directory) {
            Ok(rest) if rest.as_os_str().is_empty() => ".".to_owned(),
            Ok(rest) => plain(rest),
            Err(_) => plain(path),
        }
    }

    /// One line for each change.
    pub fn listing(&self, changes: &[Change]) -> String {
        changes.iter().map(|it| self.line(it, &[])).collect()
    }

    /// [`Review::listing`], with one line for a large directory that is added or removed whole, and
    /// without the last lines of a long list. No mark and no conflict is left out.
    pub fn summary(&self, mut changes: &[Change]) -> String {
        let (mut text, mut plain_lines, mut left_out) = (String::new(), 0, 0);
        while let Some((change, rest)) = changes.split_first() {
            let mut within = rest.partition_point(|it| it.path.starts_with(&change.path));
            if within < FOLDED_FROM || change.action() == "changed" {
                within = 0;
            }
            let (within, rest) = rest.split_at(within);
            let mut all = within.iter().chain([change]);
            if all.any(|it| it.is_conflict || !it.marks.is_empty()) {
                text += &self.line(change, within);
            } else if plain_lines < PLAIN_LINES {
                plain_lines += 1;
                text += &self.line(change, within);
            } else {
                left_out += 1 + within.len();
            }
            changes = rest;
        }
        if left_out > 0 {
            let _ = writeln!(text, "and {left_out} more");
        }
        text
    }

    /// The line for `change`, which also stands for the changes `within` it.
    fn line(&self, change: &Change, within: &[Change]) -> String {
        let mut line = format!("{:<8} {}", change.action(), self.shown(&change.path));
        if change.file_type() == "directory" {
            line.push('/');
        }
        if !within.is_empty() {
            let _ = write!(line, " ({} inside)", within.len());
        }
        if let Some((real, held)) = change
            .real
            .zip(change.held)
            .filter(|_| change.keeps_content)
        {
            let (old, new) = (real.permissions(), held.permissions());
            let _ = if old == new {
                write!(line, " (metadata only)")
            } else {
                write!(line, " (mode {old:o} to {new:o})")
            };
        }
        let all = || within.iter().chain([change]);
        let marks: BTreeSet<Mark> = all().flat_map(|it| &it.marks).copied().collect();
        let mut notes: Vec<&str> = marks.into_iter().map(Mark::name).collect();
        if all().any(|it| it.is_conflict) {
            notes.push("also changed outside");
        }
        if !notes.is_empty() {
            let _ = write!(line, "  [{}]", notes.join(", "));
        }
        line + "\n"
    }
}
