//! Reads and replaces one of git's files in a folder that a sandbox can write.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// The name beside a file under which its new text is written. The sandbox cannot write it.
pub(super) const DRAFT: &str = "config.ancho";
/// The most bytes in a file that is edited.
const LARGEST: u64 = 1 << 20;

pub(super) fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if file.take(LARGEST + 1).read_to_end(&mut text)? as u64 > LARGEST {
        return Err(Errno::FBIG.into());
    }
    Ok(text)
}

/// The text and the mode of the regular file `name`.
pub(super) fn read_at(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<(Vec<u8>, Mode)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(directory, name, flags, Mode::empty())?);
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(Errno::INVAL.into());
    }
    Ok((
        read_whole(&file)?,
        Mode::from_raw_mode(found.mode() & 0o666),
    ))
}

/// Replaces the file `name` in one step, by way of [`DRAFT`].
pub(super) fn write_at(
    directory: BorrowedFd<'_>,
    name: &OsStr,
    text: &[u8],
    mode: Mode,
) -> io::Result<()> {
    let remove_draft = || _ = rustix::fs::unlinkat(directory, DRAFT, AtFlags::empty());
    remove_draft();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut draft = File::from(rustix::fs::openat(directory, DRAFT, flags, Mode::RUSR)?);
    let written = draft.write_all(text).and_then(|()| {
        rustix::fs::fchmod(&draft, mode)?;
        Ok(rustix::fs::renameat(directory, DRAFT, directory, name)?)
    });
    written.inspect_err(|_| remove_draft())
}
