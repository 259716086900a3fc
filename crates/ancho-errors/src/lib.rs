//! Why a program did not run, in words. Nothing here decides anything.
//!
//! This crate is internal, and any of it may change in any release. Use `ancho-sandbox`.

mod launch;
pub mod text;

use std::{fmt, io};

pub use crate::launch::{Failure, Stage};
use crate::text::describe;

/// Why a program did not run, or ancho lost hold of it.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    stage: Option<Stage>,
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
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error {
            kind,
            message: message.into(),
            help: None,
            stage: None,
        }
    }

    /// An error of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Refused, message)
    }

    /// A refusal that reads `cannot WHAT: CAUSE`.
    pub fn cannot(what: impl fmt::Display, cause: impl Into<io::Error>) -> Error {
        Error::refused(format!("cannot {what}: {}", describe(cause)))
    }

    /// The same error as another kind.
    pub fn of_kind(self, kind: ErrorKind) -> Error {
        Error { kind, ..self }
    }

    /// The same error, saying what to do about it.
    pub fn with_help(self, help: impl Into<String>) -> Error {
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

    /// The part of a launch that failed, if this was made from a [`Failure`].
    #[doc(hidden)]
    pub fn stage(&self) -> Option<Stage> {
        self.stage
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
