//! Making one file like another: its content, owner, extended attributes, mode and times.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use crate::files::{self, Info, Unlocked};

/// The kernel's limit on one value, and on the list of names.
const LARGEST: usize = 64 << 10;
/// An overlay keeps its own marks under this prefix. It doubles the prefix's last word in the name
/// of any attribute that a program sets there.
const OVERLAY: &[u8] = b"user.overlay.";

/// Extended attributes, by name.
pub(crate) type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// The user's own attributes and the ACLs. The rest, such as file capabilities, are never copied.
/// `is_upper` if the file is in the upper directory of an overlay.
pub(crate) fn read(file: &File, is_upper: bool) -> io::Result<Attributes> {
    let mut attributes = Attributes::new();
    // Most files have none, and need no buffers.
    if let Ok(0) | Err(Errno::NOTSUP) = fs::flistxattr(file, &mut [0_u8; 1]) {
        return Ok(attributes);
    }
    let (mut names, mut value) = (vec![0; LARGEST], vec![0; LARGEST]);
    let size = fs::flistxattr(file, &mut names[..])?;
    for name in names[..size].split(|byte| *byte == 0) {
        let own = match name.strip_prefix(OVERLAY).filter(|_| is_upper) {
            Some(escaped) if escaped.starts_with(b"overlay.") => [b"user.", escaped].concat(),
            Some(_) => continue,
            None => name.to_owned(),
        };
        if own.starts_with(b"user.") || own.starts_with(b"system.posix_acl_") {
            let size = fs::fgetxattr(file, name, &mut value[..])?;
            attributes.insert(own, value[..size].to_owned());
        }
    }
    Ok(attributes)
}

/// Whether this directory of an overlay's upper layer hides the lower one of its name.
pub(crate) fn is_opaque(directory: impl AsFd) -> io::Result<bool> {
    let mut value = [0; 1];
    let path = files::through_proc(&directory);
    match fs::getxattr(path, c"user.overlay.opaque", &mut value) {
        Ok(_) => Ok(value == *b"y"),
        Err(Errno::NODATA) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Gives a regular file or a directory these attributes and no others.
pub(crate) fn write(file: &File, attributes: &Attributes) -> io::Result<()> {
    // A new file has inherited its directory's default ACL.
    let present = read(file, false)?;
    for name in present.keys() {
        if !attributes.contains_key(name) {
            fs::fremovexattr(file, &name[..])?;
        }
    }
    // An ACL sets the mode, and may take away the permission that the others need. It sorts first.
    for (name, value) in attributes.iter().rev() {
        if present.get(name) != Some(value) {
            fs::fsetxattr(file, &name[..], value, XattrFlags::empty())?;
        }
    }
    Ok(())
}

pub(crate) fn times(info: &Info) -> Timestamps {
    Timestamps {
        last_access: info.atime,
        last_modification: info.mtime,
    }
}

/// Lets `change` rearrange a directory of a layer, whatever its mode, without a trace in its times.
pub(crate) fn rearrange(
    directory: OwnedFd,
    change: impl FnOnce(BorrowedFd<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let directory = Unlocked::new(directory, 0o300)?;
    let before = times(&Info::of(&directory)?);
    let changed = change(directory.as_fd());
    // Only its owner can set them.
    let _ = fs::utimensat(&directory, ".", &before, AtFlags::empty());
    changed
}

/// Gives `file` the owner and the group in `info`, as far as this user may.
fn give_away(file: impl AsFd, info: &Info) {
    let (owner, group) = (Uid::from_raw(info.owner), Gid::from_raw(info.group));
    if fs::chownat(&file, c"", Some(owner), Some(group), AtFlags::EMPTY_PATH).is_err() {
        let _ = fs::chownat(&file, c"", None, Some(group), AtFlags::EMPTY_PATH);
    }
}

/// Gives a regular file or a directory all the metadata of another.
pub(crate) fn imitate(file: &File, info: &Info, attributes: &Attributes) -> io::Result<()> {
    give_away(file, info);
    write(file, attributes)?;
    fs::fchmod(file, Mode::from_raw_mode(info.permissions()))?;
    Ok(fs::futimens(file, &times(info))?)
}

/// Makes `name` a new file like `source`, which is not a directory. Returns it, opened or pinned.
pub(crate) fn duplicate(
    source: &File,
    info: &Info,
    is_upper: bool,
    directory: BorrowedFd<'_>,
    name: &OsStr,
) -> io::Result<File> {
    match info.kind() {
        FileType::RegularFile => {
            let file = files::create(directory, name)?;
            files::copy_content(source, &file, info)?;
            imitate(&file, info, &read(source, is_upper)?)?;
            return Ok(file);
        }
        FileType::Symlink => fs::symlinkat(files::link_text(source)?, directory, name)?,
        kind @ (FileType::Fifo | FileType::Socket) => {
            fs::mknodat(directory, name, kind, Mode::empty(), 0)?;
        }
        _ => return Err(io::Error::other("it is a device")),
    }
    let file = files::open(directory, name, OFlags::PATH)?;
    give_away(&file, info);
    if info.kind() != FileType::Symlink {
        files::chmod(&file, info.permissions())?;
    }
    fs::utimensat(directory, name, &times(info), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(file.into())
}
