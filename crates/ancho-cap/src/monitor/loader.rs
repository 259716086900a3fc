//! Lets the dynamic loader of a program started in capability mode find its libraries.
//!
//! FreeBSD's loader takes directory capabilities. Linux's opens paths, so the monitor answers it
//! from the directories of libraries, with nothing but libraries, and only for reading.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs_core::process::{MMapPath, MemoryMaps};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use super::caller::Resources;
use super::procfs::{Procfs, link_to};
use super::table::Entry;
use super::{Caller, Verdict, beneath};
use crate::sys::process;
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
/// What a library may be used for.
const GRANTED: Rights = Rights::MMAP_RX.union(Rights::FSTAT).union(Rights::EVENT);

/// The program's own search path, as it was when the monitor started.
#[derive(Default)]
pub(crate) struct Libraries {
    searched: Vec<PathBuf>,
    allowed: OnceCell<Vec<PathBuf>>,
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
fn is_allowed(resources: &Resources, path: &Path) -> bool {
    let allowed = resources.libraries.allowed.get_or_init(|| {
        let mut allowed = resources.libraries.searched.clone();
        allowed.extend(
            SYSTEM
                .iter()
                .filter_map(|folder| std::fs::canonicalize(folder).ok()),
        );
        for (_, loaded) in mapped_files(&resources.procfs, "self").unwrap_or_default() {
            if loaded.to_string_lossy().contains(".so") {
                allowed.push(loaded);
            }
        }
        allowed
    });
    allowed.iter().any(|folder| path.starts_with(folder))
}

/// The addresses and path of each file that a process has mapped.
fn mapped_files(procfs: &Procfs, who: &str) -> Result<Vec<(Range<u64>, PathBuf)>, Errno> {
    let mut files = Vec::new();
    for map in procfs.parse::<MemoryMaps>(&format!("{who}/maps"))? {
        match map.pathname {
            MMapPath::Path(path) => files.push((map.address.0..map.address.1, path)),
            _ if map.inode != 0 => files.push((map.address.0..map.address.1, PathBuf::new())),
            _ => {}
        }
    }
    Ok(files)
}

/// Where the loader of a new program is. Fails if the program named some other file as its loader.
pub(super) fn find(resources: &Resources, pid: i32) -> Result<Option<Range<u64>>, Errno> {
    let program = resources.procfs.read_link(&format!("{pid}/exe"))?;
    let mut loader: Option<Range<u64>> = None;
    for (range, path) in mapped_files(&resources.procfs, &pid.to_string())? {
        if path.to_string_lossy() == program.to_string_lossy() {
            continue;
        }
        if !is_allowed(resources, &path) {
            return Err(ECAPMODE);
        }
        loader = Some(loader.map_or(range.start, |earlier| earlier.start)..range.end);
    }
    Ok(loader)
}

/// Whether the loader names a path. The program can pass for its loader, and gains only libraries.
pub(super) fn is_calling(caller: &Caller<'_>) -> bool {
    caller.int(0) == libc::AT_FDCWD && is_running(caller)
}

/// Whether the call comes from the loader's code.
pub(super) fn is_running(caller: &Caller<'_>) -> bool {
    let loader = caller.process.loader.as_ref();
    loader.is_some_and(|loader| loader.contains(&caller.instruction))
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
    let library = library.map_err(|_| Errno::NOENT)?;
    let entry = Entry::new(GRANTED.into(), Rights::READ);
    Ok(Verdict::descriptor(library, entry, true))
}

fn from_held(caller: &Caller<'_>, number: &str, path: &str) -> Result<OwnedFd, Errno> {
    let Ok(number @ 0..) = number.parse() else {
        return Err(Errno::BADF);
    };
    let limit = caller.process.table.limit(number);
    limit.require(GRANTED | Rights::LOOKUP)?;
    let folder = caller.reference(number)?;
    let _identity = caller.impersonate()?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    beneath::open_existing(folder.as_fd(), path.as_bytes(), flags)
}

fn from_system(caller: &Caller<'_>, path: &Path) -> Result<OwnedFd, Errno> {
    let _identity = caller.impersonate()?;
    let (procfs, resolve) = (&caller.resources.procfs, ResolveFlags::NO_MAGICLINKS);
    let reference = fs::openat2(fs::CWD, path, OFlags::PATH, Mode::empty(), resolve)?;
    let real = procfs.read_link(&link_to(&reference))?;
    let real = Path::new(OsStr::from_bytes(real.as_bytes()));
    let is_cache = path == Path::new(CACHE);
    let is_regular = fs::fstat(&reference)?.st_mode & libc::S_IFMT == libc::S_IFREG;
    if !is_regular || !is_cache && !is_allowed(caller.resources, real) {
        return Err(Errno::ACCESS);
    }
    let library = procfs.open(&link_to(&reference), OFlags::RDONLY)?;
    if !is_cache && !is_elf(&library) {
        return Err(Errno::ACCESS);
    }
    Ok(library)
}

/// The loader stops searching a directory that it cannot `stat`, so every path seems to be one.
pub(super) fn stat(caller: &Caller<'_>) -> Result<Verdict, Errno> {
    let mut stat = [0; size_of::<libc::stat>()];
    stat[std::mem::offset_of!(libc::stat, st_mode)..][..4]
        .copy_from_slice(&libc::S_IFDIR.to_ne_bytes());
    if caller.call != ancho_sys::NEWFSTATAT {
        return Err(Errno::NOSYS);
    }
    caller.write(caller.args[2], &stat)?;
    Ok(Verdict::Return(0))
}
