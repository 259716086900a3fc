//! How ancho reports that it failed.

use std::io;

use crate::output::say;

/// What went wrong, what to do about it, and the status to exit with.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub help: Option<String>,
    pub status: u8,
}

impl Failure {
    /// The status when ancho fails or refuses.
    pub const REFUSED: u8 = 125;

    /// A failure of ancho's own.
    pub fn new(message: impl Into<String>) -> Failure {
        Failure {
            message: message.into(),
            help: None,
            status: Failure::REFUSED,
        }
    }

    pub fn with_help(self, help: &str) -> Failure {
        let help = Some(help.to_owned());
        Failure { help, ..self }
    }

    /// A failure to write `what`. A full disk has its own remedy, in place of `help`.
    pub fn unwritable(what: &str, cause: &io::Error, help: &str) -> Failure {
        let help = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "free some space, or name a file on another disk"
            }
            _ => help,
        };
        Failure::new(format!("cannot write {what}: {cause}")).with_help(help)
    }

    /// Prints the failure, and returns the status.
    pub fn report(self) -> u8 {
        say("error", &self.message, self.help.as_deref());
        self.status
    }
}

impl From<ancho_sandbox::Error> for Failure {
    fn from(error: ancho_sandbox::Error) -> Failure {
        Failure {
            message: error.to_string(),
            help: error.help().map(str::to_owned),
            status: error.exit_code(),
        }
    }
}

impl From<ancho_config::LoadError> for Failure {
    fn from(error: ancho_config::LoadError) -> Failure {
        Failure {
            message: error.to_string(),
            help: error.help().map(str::to_owned),
            status: Failure::REFUSED,
        }
    }
}
