//! `system.fileargs`: the files named on a command line.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use ancho_sys::file::{duplicate_number, stat_bytes};
use rustix::fs::{self, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::Casper;
use super::limits::require;
use super::server::{Answer, Session};
use crate::sys::{self, file};
use crate::{ENOTCAPABLE, Errno, Rights, envelope};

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
    /// Comes before `Choose`, with the client's descriptor of this number.
    Hold(RawFd),
    Choose(Files),
    Open(CString),
    Stat(CString),
    RealPath(CString),
}

/// What a connection has been told of its files.
#[derive(Clone, Default)]
pub(super) struct Chosen {
    files: Option<Files>,
    names: HashSet<CString>,
    /// The client's descriptors that the names refer to, in their envelopes.
    held: HashMap<RawFd, Arc<OwnedFd>>,
}

/// The descriptor of the client's that a name refers to. Opened by Casper, it would be Casper's.
fn descriptor_named(name: &CStr) -> Option<RawFd> {
    match name.to_str().ok()? {
        "/dev/stdin" => Some(0),
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        name => {
            let number = name
                .strip_prefix("/dev/fd/")
                .or(name.strip_prefix("/proc/self/fd/"))?;
            number.parse().ok()
        }
    }
}

impl Casper {
    /// Tells a new connection to `system.fileargs` its files. This can be done once.
    ///
    /// `/dev/stdin`, `/dev/fd/N` and their like stand for the descriptors that the program has now,
    /// unless those are close-on-exec and so were not passed to it.
    pub fn choose_files(&self, files: Files) -> Result<(), Errno> {
        for number in files.names.iter().filter_map(|name| descriptor_named(name)) {
            if file::flags_of(number) == Ok(0) {
                let fd = duplicate_number(number)?;
                let request = super::Request::Files(Request::Hold(number));
                self.exchange::<()>(&request, Some(fd.as_fd()))?;
            }
        }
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

impl Chosen {
    fn listing(&self, name: &CStr) -> Result<&Files, Errno> {
        require(self.names.contains(name))?;
        self.files.as_ref().ok_or(ENOTCAPABLE)
    }

    /// A copy of the client's descriptor that `name` refers to, if it is such a name.
    fn held(&self, name: &CStr) -> Result<Option<OwnedFd>, Errno> {
        let Some(number) = descriptor_named(name) else {
            return Ok(None);
        };
        let held = self.held.get(&number).ok_or(Errno::NOENT)?;
        rustix::io::dup(held).map(Some)
    }

    fn open(&self, name: &CStr) -> Result<Answer, Errno> {
        let (flags, mode, rights) = self.listing(name)?.open.ok_or(ENOTCAPABLE)?;
        let flags = OFlags::from_bits_retain(flags as u32) | OFlags::NOCTTY;
        let Some(held) = self.held(name)? else {
            return Answer::descriptor(fs::open(name, flags, Mode::from_raw_mode(mode))?, rights);
        };
        // As on FreeBSD this is a copy, which must be open for all that is asked, and gives no more.
        let (inside, _) = envelope::open(rustix::io::dup(&held)?)?;
        let wanted = flags & OFlags::ACCMODE;
        let access = fs::fcntl_getfl(inside).map_or(wanted, |flags| flags & OFlags::ACCMODE);
        if access != wanted && access != OFlags::RDWR {
            return Err(Errno::ACCESS);
        }
        let unwanted = match wanted {
            OFlags::RDONLY => Rights::WRITE | Rights::FTRUNCATE,
            OFlags::WRONLY => Rights::READ,
            _ => Rights::empty(),
        };
        Answer::descriptor(
            held,
            if access == wanted {
                rights
            } else {
                rights - unwanted
            },
        )
    }
}

pub(super) fn answer(
    session: &mut Session,
    request: Request,
    fd: Option<OwnedFd>,
) -> Result<Answer, Errno> {
    let chosen = &mut session.files;
    match request {
        Request::Hold(number) => {
            require(chosen.files.is_none())?;
            chosen.held.insert(number, fd.ok_or(Errno::BADF)?.into());
            Answer::value(())
        }
        Request::Choose(mut files) => {
            require(chosen.files.is_none())?;
            chosen.names.extend(files.names.drain(..));
            chosen.files = Some(files);
            Answer::value(())
        }
        Request::Open(name) => chosen.open(&name),
        Request::Stat(name) => {
            require(chosen.listing(&name)?.lstat)?;
            let Some(held) = chosen.held(&name)? else {
                return Answer::value(stat_bytes(&fs::lstat(name)?));
            };
            let (inside, limit) = envelope::open(held)?;
            limit.require(Rights::FSTAT)?;
            Answer::value(stat_bytes(&fs::fstat(inside)?))
        }
        Request::RealPath(name) => {
            require(chosen.listing(&name)?.realpath)?;
            if chosen.held(&name)?.is_some() {
                return Answer::value(name);
            }
            let path = std::fs::canonicalize(OsStr::from_bytes(name.as_bytes()));
            let path = path.map_err(sys::errno)?.into_os_string();
            Answer::value(CString::new(path.into_vec()).map_err(|_| Errno::INVAL)?)
        }
    }
}
