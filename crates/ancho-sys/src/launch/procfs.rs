//! Reading `/proc` without allocating.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::path::{Arg, DecInt};

use crate::Errno;

pub(super) fn directory(at: impl AsFd, name: impl Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(at, name, flags, Mode::empty())
}

/// The directory of a process or thread.
pub(super) fn task(proc: BorrowedFd<'_>, number: i32) -> Result<OwnedFd, Errno> {
    directory(proc, DecInt::new(number).as_c_str())
}

pub(super) fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(super) fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let pieces = text.split(u8::is_ascii_whitespace);
    pieces.filter(|word| !word.is_empty())
}

/// Visits each entry of a directory whose name is a number.
pub(super) fn each_numbered(directory: BorrowedFd<'_>, mut visit: impl FnMut(i32, &CStr)) {
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = number(entry.file_name().to_bytes()) {
            visit(number, entry.file_name());
        }
    }
}

/// Visits each piece of a file that `end` or the file's end closes, cut to 512 bytes.
pub(super) fn each_piece(
    at: BorrowedFd<'_>,
    name: &CStr,
    end: u8,
    mut visit: impl FnMut(&[u8]),
) -> Result<(), Errno> {
    let file = rustix::fs::openat(at, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let (mut chunk, mut piece, mut length) = ([0; 4096], [0; 512], 0);
    while let read @ 1.. = rustix::io::read(&file, &mut chunk)? {
        for &byte in &chunk[..read] {
            if byte == end {
                visit(&piece[..std::mem::take(&mut length)]);
            } else if let Some(place) = piece.get_mut(length) {
                (*place, length) = (byte, length + 1);
            }
        }
    }
    if length > 0 {
        visit(&piece[..length]);
    }
    Ok(())
}

/// For each key, the last number on the line that starts with that word, or zero.
pub(super) fn fields<const N: usize>(
    at: BorrowedFd<'_>,
    name: &CStr,
    keys: [&str; N],
) -> Result<[u64; N], Errno> {
    let mut values = [0; N];
    each_piece(at, name, b'\n', |line| {
        let mut words = words(line);
        let first = words.next();
        if let Some(index) = keys.iter().position(|key| first == Some(key.as_bytes())) {
            values[index] = words.rev().find_map(number).unwrap_or(0);
        }
    })?;
    Ok(values)
}
