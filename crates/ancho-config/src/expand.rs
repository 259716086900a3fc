//! `~`, `$NAME`, `${NAME:-DEFAULT}` and `${FINDER:ARGUMENT}` in a policy's values.

use std::ffi::OsString;

use crate::allowance::Allowance;
use crate::{LoadError, find};

/// How deep `${...}` may nest.
const DEEPEST: usize = 8;

/// A text with everything filled in.
pub(crate) enum Expanded {
    Text(OsString),
    /// This variable is unset or empty, or this finder found nothing.
    Lacks(String),
}

pub(crate) fn expand(text: &str, allowance: &Allowance) -> Result<Expanded, LoadError> {
    allowance.text.spend(text.len())?;
    expand_at(text, 0, allowance)
}

fn expand_at(text: &str, depth: usize, allowance: &Allowance) -> Result<Expanded, LoadError> {
    if depth > DEEPEST {
        let message = format!("variables nest more than {DEEPEST} deep");
        return Err(LoadError::new(message).with_help("write fewer defaults"));
    }
    let mut parts = Vec::new();
    let mut rest = text;
    if text == "~" || text.starts_with("~/") {
        parts.push(variable("HOME"));
        rest = &text[1..];
    }
    while let Some((before, after)) = rest.split_once('$') {
        parts.push(Expanded::Text(before.into()));
        let (part, length) = reference(after, depth, allowance)?;
        if let Expanded::Text(text) = &part {
            allowance.text.spend(text.len())?;
        }
        parts.push(part);
        rest = &after[length..];
    }
    let mut whole = OsString::new();
    for part in parts {
        match part {
            Expanded::Text(text) => whole.push(text),
            lacking => return Ok(lacking),
        }
    }
    whole.push(rest);
    Ok(Expanded::Text(whole))
}

/// The value of what follows a `$`, and how many bytes that takes up.
fn reference(
    text: &str,
    depth: usize,
    allowance: &Allowance,
) -> Result<(Expanded, usize), LoadError> {
    if text.starts_with('$') {
        return Ok((Expanded::Text("$".into()), 1));
    }
    if !text.starts_with('{') {
        return match split_name(text).0 {
            "" => Err(malformed()),
            name => Ok((variable(name), name.len())),
        };
    }
    let end = closing_brace(text).ok_or_else(malformed)?;
    Ok((braced(&text[1..end], depth, allowance)?, end + 1))
}

fn braced(text: &str, depth: usize, allowance: &Allowance) -> Result<Expanded, LoadError> {
    let (name, rest) = split_name(text);
    if name.is_empty() {
        return Err(malformed());
    }
    if rest.is_empty() {
        return Ok(variable(name));
    }
    if let Some(default) = rest.strip_prefix(":-") {
        return match variable(name) {
            Expanded::Lacks(_) => expand_at(default, depth + 1, allowance),
            value => Ok(value),
        };
    }
    let argument = rest.strip_prefix(':').ok_or_else(malformed)?;
    let finder = find::finder(name)?;
    Ok(match expand_at(argument, depth + 1, allowance)? {
        Expanded::Text(argument) => {
            allowance.questions.spend(1)?;
            let found = finder(&argument, &allowance.entries);
            // A search that was cut short has found nothing out.
            allowance.entries.spend(0)?;
            found.map_or(Expanded::Lacks(format!("${{{text}}}")), Expanded::Text)
        }
        lacking => lacking,
    })
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Where the brace that `text` starts with is closed.
pub(crate) fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}

/// An empty variable counts as unset, or `$BUILD/` would grant the root.
fn variable(name: &str) -> Expanded {
    let value = match name {
        // The variable goes stale in any program that is not a shell.
        "PWD" => std::env::current_dir().ok().map(OsString::from),
        _ => std::env::var_os(name).filter(|value| !value.is_empty()),
    };
    value.map_or_else(|| Expanded::Lacks(format!("${name}")), Expanded::Text)
}

fn malformed() -> LoadError {
    LoadError::new("this `$` does not start a variable")
        .with_help("write $NAME, ${NAME} or ${NAME:-DEFAULT}, or $$ for a dollar sign")
}
