//! Why a program did not run.

use std::ffi::OsStr;
use std::{fmt, io};

/// Why a program did not run, or ancho lost hold of it.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
}

/// The kinds of [`Error`] that have an exit status of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The policy is wrong, or this host cannot enforce it.
    Refused,
    /// The program cannot be executed.
    NotExecutable,
    /// There is no such program.
    NotFound,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error {
            kind,
            message: message.into(),
            help: None,
        }
    }

    pub(crate) fn refused(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Refused, message)
    }

    /// `cannot WHAT: CAUSE`.
    pub(crate) fn cannot(what: impl fmt::Display, cause: impl Into<io::Error>) -> Error {
        Error::refused(format!("cannot {what}: {}", describe(cause)))
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Error {
        Error { kind, ..self }
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Error {
        Error {
            help: Some(help.into()),
            ..self
        }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The status with which `ancho run` exits.
    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Refused => 125,
            ErrorKind::NotExecutable => 126,
            ErrorKind::NotFound => 127,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The system's words for an error, fit for the middle of a sentence.
pub(crate) fn describe(cause: impl Into<io::Error>) -> String {
    let text = cause.into().to_string();
    let mut words = text.split(" (os error").next().unwrap_or_default().chars();
    words
        .next()
        .into_iter()
        .flat_map(char::to_lowercase)
        .chain(words)
        .collect()
}

/// A name as text that cannot move a terminal's cursor.
pub(crate) fn shown(name: impl AsRef<OsStr>) -> String {
    ancho_policy::internal::escape_controls(&name.as_ref().to_string_lossy())
}
