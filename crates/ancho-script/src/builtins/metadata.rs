//! Reading and changing an object's mode, owner, times, flags and extended attributes.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use ancho_policy::Rights;
use rustix::fs::{self, AtFlags, FileType, IFlags, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::files::NAMED;
use crate::eval::{Builtin, Call, function, query};
use crate::fault::Result;
use crate::object::{Object, real_pipe};
use crate::syntax::Kind;
use crate::value::{Capability, Value};

const NANOSECONDS: i64 = 1_000_000_000;
/// The most that Linux stores in one extended attribute, or lists for one file.
const ATTRIBUTE_SIZE: usize = 1 << 16;

pub const BUILTINS: &[Builtin] = &[
    query("size", 1, 1, |call| {
        Ok(Value::Integer(status(call)?.size() as i64))
    }),
    query("uid", 1, 1, |call| {
        Ok(Value::Integer(status(call)?.uid().into()))
    }),
    query("gid", 1, 1, |call| {
        Ok(Value::Integer(status(call)?.gid().into()))
    }),
    query("perms", 1, 1, |call| {
        Ok(Value::Integer((status(call)?.mode() & 0o777).into()))
    }),
    query("suid", 1, 1, |call| {
        Ok((status(call)?.mode() & 0o4000 != 0).into())
    }),
    query("sgid", 1, 1, |call| {
        Ok((status(call)?.mode() & 0o2000 != 0).into())
    }),
    query("accessed", 1, 1, |call| {
        status(call).and_then(|it| nanoseconds(it.atime(), it.atime_nsec()))
    }),
    query("modified", 1, 1, |call| {
        status(call).and_then(|it| nanoseconds(it.mtime(), it.mtime_nsec()))
    }),
    query("status-changed", 1, 1, |call| {
        status(call).and_then(|it| nanoseconds(it.ctime(), it.ctime_nsec()))
    }),
    query("created", 1, 1, |call| {
        since_epoch(status(call)?.created().map_err(|_| Errno::NOTSUP)?)
    }),
    query("file-type", 1, 1, file_type),
    query("same-file?", 2, 2, |call| {
        let (a, b) = (status_of(call, 0)?, status_of(call, 1)?);
        Ok(((a.dev(), a.ino()) == (b.dev(), b.ino())).into())
    }),
    query("flags", 1, 1, |call| {
        let flags = fs::ioctl_getflags(opened(call, Rights::STAT)?)?;
        Ok(Value::Integer(flags.bits().into()))
    }),
    function("chflags", 2, 2, |call| {
        let flags = IFlags::from_bits_retain(call.bounded(1, "a set of flags")?);
        Ok(fs::ioctl_setflags(opened(call, Rights::CHFLAGS)?, flags)?.into())
    }),
    function("chmod", 2, 2, chmod),
    function("chown", 3, 3, chown),
    function("chtimes", 3, 3, chtimes),
    query("read-extattr", 2, 2, |call| {
        let (name, mut value) = (call.text(1)?, vec![0; ATTRIBUTE_SIZE]);
        let length = named(call, Rights::READ_EXTATTR, |path| {
            fs::getxattr(path, &*name, &mut value[..])
        })?;
        Ok(Value::bytes(&value[..length]))
    }),
    query("list-extattrs", 1, 1, |call| {
        let mut names = vec![0u8; ATTRIBUTE_SIZE];
        let length = named(call, Rights::READ_EXTATTR, |path| {
            fs::listxattr(path, &mut names[..])
        })?;
        Ok(names[..length]
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty())
            .map(Value::string)
            .collect())
    }),
    function("write-extattr", 3, 3, |call| {
        let (name, value) = (user_attribute(call)?, call.text(2)?);
        named(call, Rights::WRITE_EXTATTR, |path| {
            fs::setxattr(path, &*name, &value, XattrFlags::empty())
        })
        .map(Value::from)
    }),
    function("remove-extattr", 2, 2, |call| {
        let name = user_attribute(call)?;
        named(call, Rights::WRITE_EXTATTR, |path| {
            fs::removexattr(path, &*name)
        })
        .map(Value::from)
    }),
];

fn file_type(call: &mut Call) -> Result<Value> {
    Ok(Value::string(
        match FileType::from_raw_mode(status(call)?.mode()) {
            FileType::RegularFile => "regular",
            FileType::Directory => "directory",
            FileType::Fifo => "fifo",
            FileType::Socket => "socket",
            _ => "device",
        },
    ))
}

fn status(call: &Call) -> Result<Metadata> {
    status_of(call, 0)
}

fn status_of(call: &Call, index: usize) -> Result<Metadata> {
    let kinds = [Kind::File, Kind::Directory, Kind::PipeEnd];
    let subject = call.capability(index, &kinds, Rights::STAT)?;
    match subject.object() {
        // A script's pipe has no inode, so it reports the metadata of a new `pipe(2)`.
        Object::Pipe(_) => Ok(real_pipe()?[0].metadata()?),
        _ => Ok(subject.descriptor()?.file()?.metadata()?),
    }
}

fn nanoseconds(seconds: i64, fraction: i64) -> Result<Value> {
    let total = seconds
        .checked_mul(NANOSECONDS)
        .and_then(|whole| whole.checked_add(fraction));
    Ok(Value::Integer(total.ok_or(Errno::OVERFLOW)?))
}

pub fn since_epoch(time: SystemTime) -> Result<Value> {
    let elapsed = time
        .duration_since(UNIX_EPOCH)
        .map_err(|_| Errno::OVERFLOW)?;
    nanoseconds(elapsed.as_secs() as i64, elapsed.subsec_nanos().into())
}

/// The first argument. If it is a missing file that is about to be changed, it is created.
fn subject(call: &Call, right: Rights) -> Result<Capability> {
    let subject = call.capability(0, NAMED, right)?;
    if !Rights::READ_ONLY.contains(right) {
        subject.descriptor()?.created()?;
    }
    Ok(subject)
}

fn named<T>(
    call: &Call,
    right: Rights,
    act: impl FnOnce(&str) -> rustix::io::Result<T>,
) -> Result<T> {
    subject(call, right)?
        .descriptor()?
        .by_name(|path| Ok(act(path)?))
}

/// Opens a regular file or a directory. Opening a FIFO or a device can block or have effects.
fn opened(call: &Call, right: Rights) -> Result<std::fs::File> {
    let subject = subject(call, right)?;
    let kind = subject.descriptor()?.file()?.metadata()?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(Errno::NOTTY.into());
    }
    subject.descriptor()?.reopen(OFlags::RDONLY)
}

/// The name of an attribute to change. The other namespaces hold ACLs and file
/// capabilities, which would make `+write-extattr` a way around `+chmod`.
fn user_attribute(call: &Call) -> Result<crate::value::Text> {
    let name = call.text(1)?;
    if name.starts_with(b"user.") {
        Ok(name)
    } else {
        Err(call.wrong(1, "a name that starts with \"user.\""))
    }
}

/// A mode that is given as an integer, or as octal text.
pub fn mode_bits(mode: &Value) -> Option<u32> {
    match mode {
        Value::String(octal) => u32::from_str_radix(str::from_utf8(octal).ok()?, 8).ok(),
        _ => mode.as_integer()?.try_into().ok(),
    }
}

fn chmod(call: &mut Call) -> Result<Value> {
    let bits = mode_bits(call.get(1))
        .filter(|bits| *bits <= 0o7777)
        .ok_or_else(|| call.wrong(1, "a mode such as \"644\""))?;
    named(call, Rights::CHMOD, |path| {
        fs::chmod(path, Mode::from(bits))
    })
    .map(Value::from)
}

/// An argument that is `false` to leave something as it is.
fn unless_false<T: TryFrom<i64>>(call: &Call, index: usize, wanted: &str) -> Result<Option<T>> {
    if !call.get(index).is_true() {
        return Ok(None);
    }
    call.bounded(index, wanted).map(Some)
}

fn chown(call: &mut Call) -> Result<Value> {
    let user = unless_false(call, 1, "a user id or false")?;
    let group = unless_false(call, 2, "a group id or false")?;
    let subject = subject(call, Rights::CHOWN)?;
    subject
        .descriptor()?
        .by_name(|path| Ok(std::os::unix::fs::chown(path, user, group)?.into()))
}

fn chtimes(call: &mut Call) -> Result<Value> {
    let time = |index| -> Result<Timespec> {
        let total = unless_false::<i64>(call, index, "nanoseconds since the epoch or false")?;
        let (tv_sec, tv_nsec) = match total {
            Some(total) => (total.div_euclid(NANOSECONDS), total.rem_euclid(NANOSECONDS)),
            None => (0, fs::UTIME_OMIT),
        };
        Ok(Timespec { tv_sec, tv_nsec })
    };
    let times = Timestamps {
        last_access: time(1)?,
        last_modification: time(2)?,
    };
    named(call, Rights::CHTIMES, |path| {
        fs::utimensat(fs::CWD, path, &times, AtFlags::empty())
    })
    .map(Value::from)
}
