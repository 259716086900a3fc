//! Lets the dynamic loader of a program started in capability mode find its libraries.
//!
//! FreeBSD's loader takes directory capabilities. Linux's opens paths, so the monitor answers it
//! from the directories of libraries, with nothing but libraries, and only for reading.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_sys::cap::process;
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};

use super::host::Host;
use super::mappings::{self, Mapping};
use super::table::Entry;
use super::{Caller, Verdict, beneath};
use crate::{ECAPMODE, Errno, Rights};

const SYSTEM: [&str; 6] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/local/lib64",
];
const CACHE: &str = "/etc/ld.so.cache";
/// A search path of this form names a directory that the program holds.
pub(crate) const HELD: &str = "/proc/self/fd/";
/// What a library may be used for, which covers all that a lane lets through.
const GRANTED: Rights = Rights::MMAP_RX.union(Rights::FSTAT).union(Rights::EVENT);

/// The program's own search path, as it was when the monitor started.
#[derive(Default)]
pub(crate) struct Libraries {
    searched: Vec<PathBuf>,
    allowed: OnceCell<Vec<PathBuf>>,
    /// The cache, opened just ahead of the first loader.
    pub(super) cache: Cell<Option<OwnedFd>>,
}

impl Libraries {
    pub fn new() -> Libraries {
        let path = process::trusted_variable("LD_LIBRARY_PATH").unwrap_or_default();
        let searched = std::env::split_paths(&path).filter_map(|folder| folder.canonicalize().ok());
        Libraries {
            searched: searched.collect(),
            ..Libraries::default()
        }
    }
}

/// Whether a path with no link in it is in the system's directories or the search path, or is that
/// of a library already loaded.
fn is_allowed(host: &Host, path: &Path) -> bool {
    if SYSTEM.iter().any(|folder| path.starts_with(folder)) {
        return true;
    }
    let allowed = host.libraries.allowed.get_or_init(|| {
        let maps = host.read("self/maps").unwrap_or_default();
        let loaded = mappings::of_files(&maps)
            .map(|mapping| mapping.path)
            .filter(|path| path.contains(".so"))
            .map(PathBuf::from);
        let system = SYSTEM
            .iter()
            .filter_map(|folder| Path::new(folder).canonicalize().ok());
        system
            .chain(loaded)
            .chain(host.libraries.searched.iter().cloned())
            .collect()
    });
    allowed.iter().any(|folder| path.starts_with(folder))
}

/// Has the kernel make the entries that [`find`] looks up, and the pages that it reads with, while
/// nobody waits for that.
pub(super) fn expect(host: &Host, pid: i32) {
    let _ = host.read("self/comm");
    for name in ["exe", "maps"] {
        let _ = host
            .proc()
            .and_then(|proc| fs::statat(proc, format!("{pid}/{name}"), AtFlags::SYMLINK_NOFOLLOW));
    }
}

pub(super) fn open_cache(host: &Host) {
    host.libraries
        .cache
        .set(open_allowed(host, Path::new(CACHE)).ok());
}

/// Where the loader of a new program is. Fails if the program named some other file as its loader.
pub(super) fn find(host: &Host, pid: i32) -> Result<Option<Range<u64>>, Errno> {
    let program = fs::readlinkat(host.proc()?, format!("{pid}/exe"), [])?;
    let maps = host.read(&format!("{pid}/maps"))?;
    let mut loader: Option<Range<u64>> = None;
    let program = program.to_string_lossy();
    let others = mappings::of_files(&maps).filter(|mapping| mapping.path != program);
    for Mapping { range, path, .. } in others {
        if !is_allowed(host, Path::new(path)) {
            return Err(ECAPMODE);
        }
        loader = Some(loader.map_or(range.start, |earlier| earlier.start)..range.end);
    }
    Ok(loader)
}

/// Whether the loader names a path. The program can pass for its loader, and gains only libraries.
pub(super) fn is_calling(caller: &Caller<'_>) -> bool {
    caller.int(0) == libc::AT_FDCWD
        && caller
            .process
            .loader
            .as_ref()
            .is_some_and(|loader| loader.contains(&caller.instruction))
}

pub(super) fn is_elf(file: &OwnedFd) -> bool {
    let mut magic = [0; 4];
    rustix::io::pread(file, &mut magic, 0).is_ok() && magic == *b"\x7fELF"
}

/// Every failure looks the same, and lets the loader go on searching.
pub(super) fn open(caller: &Caller<'_>) -> Result<Verdict, Errno> {
    let path = caller.string(1)?;
    let held = path
        .to_str()
        .ok()
        .and_then(|path| path.strip_prefix(HELD)?.split_once('/'));
    let library = match held {
        Some((number, rest)) => from_held(caller, number, rest),
        None => from_system(caller, Path::new(OsStr::from_bytes(path.as_bytes()))),
    };
    let entry = Entry::arriving(GRANTED.into(), Rights::READ);
    Ok(Verdict::descriptor(
        library.map_err(|_| Errno::NOENT)?,
        entry,
        true,
    ))
}

fn from_held(caller: &Caller<'_>, number: &str, path: &str) -> Result<OwnedFd, Errno> {
    let number = number
        .parse()
        .ok()
        .filter(|number| *number >= 0)
        .ok_or(Errno::BADF)?;
    if !caller
        .process
        .table
        .limit(number)
        .rights()
        .contains(GRANTED | Rights::LOOKUP)
    {
        return Err(Errno::ACCESS);
    }
    let folder = caller.reference(number)?;
    let _identity = caller.impersonate()?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    beneath::open(
        folder.as_fd(),
        path.as_bytes(),
        flags,
        Mode::empty(),
        ResolveFlags::empty(),
    )
}

fn from_system(caller: &Caller<'_>, path: &Path) -> Result<OwnedFd, Errno> {
    let ahead = caller.host.libraries.cache.take();
    if let Some(cache) =
        ahead.filter(|_| path == Path::new(CACHE) && !caller.process.changed_identity)
    {
        return Ok(cache);
    }
    let _identity = caller.impersonate()?;
    open_allowed(caller.host, path)
}

fn open_allowed(host: &Host, path: &Path) -> Result<OwnedFd, Errno> {
    let reference = fs::openat2(
        fs::CWD,
        path,
        OFlags::PATH,
        Mode::empty(),
        ResolveFlags::NO_MAGICLINKS,
    )?;
    let (own, name) = host.link_in(&reference)?;
    let is_cache = path == Path::new(CACHE);
    let is_regular = fs::fstat(&reference)?.st_mode & libc::S_IFMT == libc::S_IFREG;
    let real = || fs::readlinkat(own, name.as_c_str(), []);
    if !is_regular
        || !is_cache && !is_allowed(host, Path::new(OsStr::from_bytes(real()?.as_bytes())))
    {
        return Err(Errno::ACCESS);
    }
    let library = fs::openat(own, name.as_c_str(), OFlags::RDONLY, Mode::empty())?;
    (is_cache || is_elf(&library))
        .then_some(library)
        .ok_or(Errno::ACCESS)
}

/// The loader stops searching a directory that it cannot `stat`, so every path seems to be one.
pub(super) fn stat(caller: &Caller<'_>) -> Result<Verdict, Errno> {
    let mut stat = [0; size_of::<libc::stat>()];
    stat[std::mem::offset_of!(libc::stat, st_mode)..][..4]
        .copy_from_slice(&libc::S_IFDIR.to_ne_bytes());
    if caller.call != ancho_sys::Sysno::newfstatat {
        return Err(Errno::NOSYS);
    }
    caller.write(caller.args[2], &stat)?;
    Ok(Verdict::Return(0))
}
