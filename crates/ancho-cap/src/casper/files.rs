//! `system.fileargs`: the files named on a command line.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ancho_sys::file::stat_bytes;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::Casper;
use super::limits::require;
use super::server::{Answer, Session};
use crate::{ENOTCAPABLE, Errno, Rights};

/// Which files the service may use, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    /// The names, exactly as they will be asked for.
    pub names: Vec<CString>,
    /// The flags and mode of `open`, and the descriptors' rights, if the files may be opened.
    pub open: Option<(i32, u32, Rights)>,
    /// Whether `lstat` is allowed.
    pub lstat: bool,
    /// Whether `realpath` is allowed.
    pub realpath: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Choose(Files),
    Open(CString),
    Stat(CString),
    RealPath(CString),
}

impl Casper {
    /// Tells a new connection to `system.fileargs` its files. This can be done once.
    pub fn choose_files(&self, files: Files) -> Result<(), Errno> {
        self.ask(&super::Request::Files(Request::Choose(files)))
    }

    /// Opens one of the files.
    pub fn open_file(&self, name: &CStr) -> Result<OwnedFd, Errno> {
        self.descriptor(&super::Request::Files(Request::Open(name.to_owned())))
    }

    /// The bytes of the `struct stat` that `lstat` gives for one of the files.
    pub fn stat_file(&self, name: &CStr) -> Result<Vec<u8>, Errno> {
        self.ask(&super::Request::Files(Request::Stat(name.to_owned())))
    }

    /// `realpath` of one of the files.
    pub fn real_path(&self, name: &CStr) -> Result<CString, Errno> {
        self.ask(&super::Request::Files(Request::RealPath(name.to_owned())))
    }
}

pub(super) fn answer(session: &mut Session, request: Request) -> Result<Answer, Errno> {
    let listing = |name: &CString| {
        session
            .files
            .as_ref()
            .filter(|files| files.names.contains(name))
            .ok_or(ENOTCAPABLE)
    };
    match request {
        Request::Choose(files) => {
            require(session.files.is_none())?;
            session.files = Some(files);
            Answer::value(())
        }
        Request::Open(name) => {
            let (flags, mode, rights) = listing(&name)?.open.ok_or(ENOTCAPABLE)?;
            let flags = OFlags::from_bits_retain(flags as u32) | OFlags::NOCTTY;
            let file = rustix::fs::open(name, flags, Mode::from_raw_mode(mode))?;
            Answer::descriptor(file, rights)
        }
        Request::Stat(name) => {
            require(listing(&name)?.lstat)?;
            Answer::value(stat_bytes(&rustix::fs::lstat(name)?))
        }
        Request::RealPath(name) => {
            require(listing(&name)?.realpath)?;
            let path = std::fs::canonicalize(OsStr::from_bytes(name.as_bytes()));
            let path = path.map_err(crate::sys::errno)?;
            Answer::value(CString::new(path.into_os_string().into_vec()).map_err(|_| Errno::INVAL)?)
        }
    }
}
