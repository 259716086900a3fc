//! Why a policy file was refused.

use std::fmt;

use ancho_plan::text::{nearest, shown};
use ancho_policy::Rights;

/// Why a policy file or a profile was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError {
    /// `FILE:LINE`.
    location: Option<String>,
    message: String,
    help: Option<String>,
}

impl LoadError {
    pub(crate) fn new(message: impl fmt::Display) -> LoadError {
        LoadError {
            location: None,
            message: printable(message),
            help: None,
        }
    }

    pub(crate) fn with_help(mut self, help: impl fmt::Display) -> LoadError {
        self.help = Some(printable(help));
        self
    }

    /// Suggests the one of `known` that is most like `word`, or else lists them.
    pub(crate) fn suggesting(self, word: &str, known: &[&str]) -> LoadError {
        match nearest(word, known.iter().copied()) {
            Some(near) => self.with_help(format_args!("did you mean `{near}`?")),
            None => self.with_help(format_args!("write one of {}", known.join(", "))),
        }
    }

    /// Says where the fault is, unless that is known already.
    pub(crate) fn at(mut self, location: impl fmt::Display) -> LoadError {
        self.location.get_or_insert_with(|| printable(location));
        self
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{location}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for LoadError {}

pub(crate) fn unknown_privilege(name: &str) -> LoadError {
    let known: Vec<_> = Rights::DIRECTORY.privileges().collect();
    let known: Vec<_> = known.iter().map(String::as_str).collect();
    LoadError::new(format_args!("unknown privilege +{name}")).suggesting(name, &known)
}

/// Text of a bounded length that cannot move a terminal's cursor.
pub(crate) fn printable(text: impl fmt::Display) -> String {
    let start: String = text.to_string().chars().take(1000).collect();
    shown(start)
}
