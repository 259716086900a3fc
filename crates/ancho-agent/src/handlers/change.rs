//! Calls that add a name to a directory or remove one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags};

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Entry, EntryKind, Target, own_path, reopen};

/// Makes something other than an open file at `entry`. `mode` has a type only for a socket that
/// is being bound, to which the umask applies even where there is a default ACL.
pub(crate) fn make(
    call: &Call,
    entry: &Entry<'_>,
    right: Rights,
    mode: u32,
    make: impl FnOnce(Mode) -> Result<()>,
) -> Result<Reply> {
    call.require_new(entry, right)?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let pin = |(): &()| rustix::fs::openat(&entry.directory, &entry.name, flags, Mode::empty());
    let _entries = call.agent.entries.read();
    let heir_of = (mode & libc::S_IFMT != libc::S_IFSOCK).then_some(&entry.directory);
    call.with_umask(heir_of, Mode::from_raw_mode(mode), make, pin)?;
    if let Some(gained) = call.gained(entry, right) {
        call.agent.created.record(&entry.path, pin(&())?, gained)?;
    }
    Ok(Reply::DONE)
}

pub(crate) fn mkdir(call: &Call, target: Target, mode: Mode) -> Result<Reply> {
    let entry = call.entry(&target, Rights::CREATE_DIR)?;
    make(call, &entry, Rights::CREATE_DIR, mode.bits(), |mode| {
        rustix::fs::mkdirat(&entry.directory, &entry.name, mode)
    })
}

pub(crate) fn mknod(call: &Call, target: Target, mode: u32) -> Result<Reply> {
    let kind = match mode & libc::S_IFMT {
        0 | libc::S_IFREG => FileType::RegularFile,
        libc::S_IFIFO => FileType::Fifo,
        libc::S_IFSOCK => FileType::Socket,
        libc::S_IFCHR => FileType::CharacterDevice,
        libc::S_IFBLK => FileType::BlockDevice,
        libc::S_IFDIR => return Err(Errno::PERM),
        _ => return Err(Errno::INVAL),
    };
    let entry = call
        .entry(&target, Rights::CREATE_FILE)?
        .not_a_directory()?;
    if matches!(kind, FileType::CharacterDevice | FileType::BlockDevice) {
        return Err(entry.existing().map_or(Errno::PERM, |_| Errno::EXIST));
    } else if entry.kind == EntryKind::Slot && kind != FileType::RegularFile {
        return Err(call.refuse(&entry.path, Rights::CREATE_FILE, Errno::ACCESS));
    }
    let mknod = |mode| rustix::fs::mknodat(&entry.directory, &entry.name, kind, mode, 0);
    make(
        call,
        &entry,
        Rights::CREATE_FILE,
        mode & !libc::S_IFMT,
        mknod,
    )
}

pub(crate) fn symlink(call: &Call, text: Target, target: Target) -> Result<Reply> {
    if text.path.is_empty() {
        return Err(Errno::NOENT);
    }
    let entry = call
        .entry(&target, Rights::ADD_SYMLINK)?
        .not_a_directory()?;
    call.require_new(&entry, Rights::ADD_SYMLINK)?;
    require_harmless_link(call, &entry)?;
    let _entries = call.agent.entries.read();
    rustix::fs::symlinkat(OsStr::from_bytes(&text.path), &entry.directory, &entry.name)?;
    Ok(Reply::DONE)
}

/// Refuses a symbolic link that would give a denied path a meaning of the sandbox's choosing.
pub(super) fn require_harmless_link(call: &Call, entry: &Entry<'_>) -> Result<()> {
    match entry.place.leads_to_denial() {
        true => Err(call.refuse(&entry.path, Rights::ADD_SYMLINK, Errno::ACCESS)),
        false => Ok(()),
    }
}

pub(crate) fn unlink(call: &Call, target: Target, flags: u32) -> Result<Reply> {
    let flags = AtFlags::from_bits_retain(flags);
    if !AtFlags::REMOVEDIR.contains(flags) {
        return Err(Errno::INVAL);
    }
    let of_directory = !flags.is_empty();
    let mut entry = call.entry(&target, Rights::UNLINK)?;
    entry.has_trailing_slash &= !of_directory;
    if !of_directory && call.agent.staging.remove(&entry.path) {
        return Ok(Reply::DONE);
    }
    if entry.kind == EntryKind::Fixed {
        return Err(match entry.name.as_bytes() {
            b"" | b"." | b".." if !of_directory => Errno::ISDIR,
            b"." => Errno::INVAL,
            b".." => Errno::NOTEMPTY,
            _ => call.refuse(&entry.path, Rights::UNLINK, Errno::BUSY),
        });
    }
    let _entries = call.agent.entries.write();
    let kind = existing(call, &entry, Rights::UNLINK)?;
    // The kernel looks at a trailing slash, then at the directory's permissions, then at the type.
    let may_write = || rustix::fs::access(own_path(&entry.directory), Access::WRITE_OK);
    match (of_directory, kind == FileType::Directory) {
        (false, true) if entry.has_trailing_slash => return Err(Errno::ISDIR),
        (false, true) => return may_write().and(Err(Errno::ISDIR)),
        (true, false) => return may_write().and(Err(Errno::NOTDIR)),
        _ => require_removal(call, &entry, kind)?,
    }
    rustix::fs::unlinkat(&entry.directory, &entry.name, flags)?;
    call.agent.created.take(&entry.path);
    Ok(Reply::DONE)
}

/// The type of what is at `entry`. Its being hidden is a refusal of `purpose`.
pub(super) fn existing(call: &Call, entry: &Entry<'_>, purpose: Rights) -> Result<FileType> {
    match entry.place.is_visible() {
        true => entry.existing(),
        false => Err(call.refuse(&entry.path, purpose, Errno::NOENT)),
    }
}

/// The right on a directory to remove an entry of this type.
pub(super) fn right_to_unlink(kind: FileType) -> Rights {
    match kind {
        FileType::Directory => Rights::UNLINK_DIR,
        FileType::Symlink => Rights::UNLINK_SYMLINK,
        _ => Rights::UNLINK_FILE,
    }
}

/// Checks that `entry` may lose what it names.
pub(super) fn require_removal(call: &Call, entry: &Entry<'_>, kind: FileType) -> Result<()> {
    require_movable(call, entry)?;
    call.require(
        entry.parent(),
        entry.directory_rights,
        right_to_unlink(kind),
    )?;
    // A link has no rights of its own, unless a grant passes through it or a denial names it.
    match kind != FileType::Symlink || entry.place.is_named() || entry.place.is_denied() {
        true => call.require(&entry.path, entry.place.rights(), Rights::UNLINK),
        false => Ok(()),
    }
}

/// The way to a grant stays where it is, or something else could be put at the grant's path.
pub(super) fn require_movable(call: &Call, entry: &Entry<'_>) -> Result<()> {
    match entry.kind == EntryKind::Fixed || entry.place.leads_to_grant() {
        true => Err(call.refuse(&entry.path, Rights::RENAME, Errno::BUSY)),
        false => Ok(()),
    }
}

pub(crate) fn truncate(call: &Call) -> Result<Reply> {
    let length = u64::try_from(call.args[1] as i64).map_err(|_| Errno::INVAL)?;
    let file = call.find(&call.path(0)?, Rights::OVERWRITE)?;
    match file.kind() {
        FileType::RegularFile => call.require(&file.path, file.rights, Rights::OVERWRITE)?,
        FileType::Directory => return Err(Errno::ISDIR),
        _ => return Err(Errno::INVAL),
    }
    let file = reopen(&file.fd, OFlags::WRONLY)?;
    call.require_size(&file, length as i64)?;
    rustix::fs::ftruncate(file, length)?;
    Ok(Reply::DONE)
}

impl Entry<'_> {
    /// A name that ends in a slash can only be made a directory.
    pub(crate) fn not_a_directory(mut self) -> Result<Self> {
        match std::mem::take(&mut self.has_trailing_slash) {
            true if self.kind == EntryKind::Fixed => Err(Errno::EXIST),
            true => self.existing().and(Err(Errno::EXIST)),
            false => Ok(self),
        }
    }
}
