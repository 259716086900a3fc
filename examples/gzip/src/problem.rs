//! What can go wrong with one file.

use std::io;
use std::path::PathBuf;

use crate::names::shown;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Compartment(#[from] ancho_cap::compartment::Error),
    /// The compartment wrote this text, so it must not reach a terminal as it is.
    #[error("{}", .0.escape_debug())]
    Reported(String),
    #[error("cannot write {}: {}", shown(.0), .1)]
    Unwritable(PathBuf, io::Error),
    #[error("the output's reader has gone")]
    ReaderGone,
    #[error("compressed data does not belong on a terminal")]
    Terminal,
    #[error("is a symbolic link")]
    SymbolicLink,
    #[error("the stored name is that of the compressed file itself")]
    OwnName,
    #[error("is a folder")]
    Folder,
    #[error("is not a regular file")]
    Special,
    #[error("has other hard links")]
    Linked,
    #[error("is set-user-ID or set-group-ID")]
    Privileged,
    #[error("has the suffix of a compressed file already")]
    AlreadyPacked,
    #[error("has no suffix of a compressed file")]
    UnknownSuffix,
    #[error("{} exists", shown(.0))]
    Exists(PathBuf),
    #[error("other data follows the compressed data, so the input was kept")]
    Trailing,
    #[error("changed while it was read, so it was kept")]
    Changed,
}

impl Problem {
    pub fn is_warning(&self) -> bool {
        use Problem::*;
        let skipped = matches!(self, Folder | Special | Linked | Privileged | Exists(_));
        skipped || matches!(self, AlreadyPacked | UnknownSuffix | Trailing | Changed)
    }

    pub fn help(&self) -> Option<&'static str> {
        use Problem::*;
        match self {
            Terminal => Some("name a file, redirect the stream, or use -f"),
            SymbolicLink | Linked | AlreadyPacked => Some("use -f to go on all the same"),
            Exists(_) => Some("use -f to replace it"),
            OwnName => Some("leave out -N"),
            Folder => Some("use -r for the files beneath it"),
            Special | Privileged => Some("use -c to write to standard output"),
            UnknownSuffix => Some("name its suffix with -S, or use -c"),
            _ => None,
        }
    }
}
