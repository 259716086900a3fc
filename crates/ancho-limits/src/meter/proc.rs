//! Reading `/proc` through a descriptor, since the keeper of a view has another root.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Errno;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::path::Arg;

pub(super) fn directory(at: impl AsFd, name: impl Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(at, name, flags, Mode::empty())
}

/// The directory of a process or thread.
pub(super) fn task(proc: impl AsFd, number: i32) -> Option<OwnedFd> {
    directory(proc, number.to_string()).ok()
}

/// The entries of a directory whose names are numbers.
pub(super) fn numbered(at: impl AsFd, name: &str) -> Vec<i32> {
    let Ok(entries) = directory(at, name).and_then(Dir::new) else {
        return Vec::new();
    };
    let number = |entry: rustix::fs::DirEntry| entry.file_name().to_str().ok()?.parse().ok();
    entries.map_while(Result::ok).filter_map(number).collect()
}

/// The text of a file. A sandbox chooses the names in it, and they need not be UTF-8.
pub(super) fn read(at: impl AsFd, name: &str) -> Option<String> {
    let file = rustix::fs::openat(at, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let mut bytes = Vec::with_capacity(4096);
    // `take` keeps `read_to_end` from asking for a size that `/proc` does not know.
    let mut file = File::from(file.ok()?).take(u64::MAX);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn stat(process: impl AsFd) -> Option<Stat> {
    Stat::from_read(read(process, "stat")?.as_bytes()).ok()
}

/// The children of one thread of `process`, oldest first.
pub(super) fn children(process: impl AsFd, thread: i32) -> Vec<i32> {
    let list = read(process, &format!("task/{thread}/children")).unwrap_or_default();
    let children = list.split_ascii_whitespace();
    children.filter_map(|child| child.parse().ok()).collect()
}

/// The last number on the line that starts with the word `key`. For a few lines of `status` this is
/// far quicker than `procfs-core`, which puts every line in a map.
pub(super) fn value(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_ascii_whitespace);
    let line = lines.find(|words| words.clone().next() == Some(key))?;
    line.rev().find_map(|word| word.parse().ok())
}

/// A task's number in the innermost PID namespace, which is the keeper's.
pub(super) fn innermost_number(task: impl AsFd) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(value(&read(task, "status")?, "NSpid:")? as i32)
}
