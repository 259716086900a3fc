//! Why the search for a program's files ended early.

use ancho_plan::Error;

use super::bounds::Excess;
use super::trust::Private;

#[derive(Debug)]
pub(super) enum Refusal {
    Excess(Excess),
    Private(Private),
    Error(Error),
}

impl From<Excess> for Refusal {
    fn from(excess: Excess) -> Refusal {
        Refusal::Excess(excess)
    }
}

impl From<Private> for Refusal {
    fn from(private: Private) -> Refusal {
        Refusal::Private(private)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal::Error(error)
    }
}
