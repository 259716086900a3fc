//! `ancho inspect`.

use std::io::{self, ErrorKind, Write};

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Inspect {
    /// The process to look at
    pid: u32,
}

impl Inspect {
    pub fn run(self) -> Result<u8, Failure> {
        let found = ancho_cap::inspect(self.pid).map_err(|error| {
            let (cause, help) = match error.kind() {
                ErrorKind::NotFound => (
                    "no such process".to_owned(),
                    Some("find its id with ps or pgrep"),
                ),
                ErrorKind::PermissionDenied => (
                    "permission denied".to_owned(),
                    Some(
                        "only root can inspect another user's process, or one that is not dumpable",
                    ),
                ),
                _ => (error.to_string(), None),
            };
            failure(
                format!("cannot inspect process {}: {cause}", self.pid),
                help,
            )
        })?;
        match io::stdout().write_all(found.to_string().as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(failure(format!("cannot write: {error}"), None))
            }
            _ => Ok(0),
        }
    }
}

fn failure(message: String, help: Option<&str>) -> Failure {
    Failure {
        message,
        help: help.map(str::to_owned),
        status: Failure::REFUSED,
    }
}
