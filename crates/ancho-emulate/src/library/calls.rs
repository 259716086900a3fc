//! The calls that the library makes in the agent's place. `None` leaves a call to the agent.

use core::sync::atomic::Ordering::Relaxed;

use super::climb::{Buffer, without_climbing};
use super::kernel::{AT_EMPTY_PATH, AT_FDCWD, EINVAL, ENOENT, How, Metadata, call, number, string};
use super::kernel::{O_CLOEXEC, O_NOFOLLOW, O_NONBLOCK};
use super::layout::{Config, EMPTY, Prefix, config, state};
use super::place::{Place, close_roots, split};
use super::plain::Memo;

const AT_SYMLINK_NOFOLLOW: usize = 0x100;
const AT_EACCESS: usize = 0x200;
const AT_NO_AUTOMOUNT: usize = 0x800;
const AT_STATX_SYNC_TYPE: usize = 0x6000;
const O_CREAT: u32 = 0o100;
const O_NOCTTY: u32 = 0o400;
const O_LARGEFILE: u32 = 0o10_0000;
const O_PATH: u32 = 0o1000_0000;
/// `O_ACCMODE`, `O_TRUNC` and `O_APPEND`.
const WRITING: u32 = 0o3003;
/// The owner that a user namespace shows for one that it does not map.
const NOBODY: u32 = 65534;

/// The calls for whose sake a site is patched.
pub const SERVED: [usize; 11] = {
    use number::*;
    [
        OPEN, OPENAT, STAT, LSTAT, NEWFSTATAT, STATX, READLINK, READLINKAT, ACCESS, FACCESSAT,
        FACCESSAT2,
    ]
};

/// Added to the number of an open that `pthread_cancel` could not interrupt in the library.
pub const CANCELLABLE: usize = 1 << 20;

fn has(flag: u32) -> bool {
    config().flags & flag != 0
}

/// Makes the call with this number and these arguments, and returns its result.
pub fn serve(&[which, a, b, c, d, e, _]: &[usize; 7]) -> Option<isize> {
    // The kernel ignores the upper half of an `int`.
    let int = |value: usize| value as u32 as usize;
    let may_block = which & CANCELLABLE == 0;
    match which & !CANCELLABLE {
        _ if state().is_off.load(Relaxed) => None,
        number::OPEN => open(AT_FDCWD, a, b as u32, c as u32, may_block),
        number::OPENAT => open(a as i32, b, c as u32, d as u32, may_block),
        _ if !has(Config::TRAPS_LOOKUPS) => None,
        number::STAT => stat(AT_FDCWD, a, 0, Output::Stat(b)),
        number::LSTAT => stat(AT_FDCWD, a, AT_SYMLINK_NOFOLLOW, Output::Stat(b)),
        number::NEWFSTATAT => stat(a as i32, b, int(d), Output::Stat(c)),
        number::STATX => {
            let (sync, mask) = (c & AT_STATX_SYNC_TYPE, int(d));
            // The kernel refuses these before it looks at the path.
            if sync == AT_STATX_SYNC_TYPE || mask >> 31 != 0 {
                return None;
            }
            stat(
                a as i32,
                b,
                int(c) - sync,
                Output::Statx {
                    sync,
                    mask,
                    buffer: e,
                },
            )
        }
        number::READLINK => readlink(AT_FDCWD, a, b, c as i32),
        number::READLINKAT => readlink(a as i32, b, c, d as i32),
        number::ACCESS => access(AT_FDCWD, a, int(b), 0),
        number::FACCESSAT => access(a as i32, b, int(c), 0),
        number::FACCESSAT2 => access(a as i32, b, int(c), int(d)),
        _ => None,
    }
}

fn place<'a>(directory: i32, path: &'a [u8], buffer: &'a mut Buffer) -> Option<Place<'a>> {
    Place::of(directory, without_climbing(directory, path, buffer))
}

fn genuine_place<'a>(directory: i32, path: &'a [u8], buffer: &'a mut Buffer) -> Option<Place<'a>> {
    place(directory, path, buffer).filter(Place::is_genuine)
}

fn open(directory: i32, path: usize, flags: u32, mode: u32, may_block: bool) -> Option<isize> {
    let flags = flags & !(O_LARGEFILE | O_NOCTTY);
    let how = if flags & O_PATH != 0 {
        // The agent refuses such a descriptor of a denied file.
        How::find(flags & !O_NONBLOCK, 0).filter(|_| has(Config::READS))
    } else {
        // A grant's terminal becomes the controlling one only by way of the agent.
        let mode = if flags & O_CREAT != 0 {
            mode & 0o7777
        } else {
            0
        };
        How::find(flags | O_NOCTTY, mode)
    };
    let only_finds = flags & !(WRITING | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) == 0;
    let path = string(path)?;
    // A program that lists its descriptors is to find only its own.
    if let [b'/', b'p', b'r', b'o', b'c', b'/', rest @ ..] | [b'/', b'd', b'e', b'v', rest @ ..] =
        path
        && let [.., b'/', b'f', b'd'] | [.., b'/', b'f', b'd', b'/'] = rest
    {
        close_roots();
    }
    // A root is looked up as `.`, which would hide the slash that `O_CREAT` refuses.
    if flags & O_CREAT != 0 && path.last() == Some(&b'/') || how.is_none() && !only_finds {
        return None;
    }
    let mut longer = Buffer::uninit();
    let place = genuine_place(directory, path, &mut longer)?;
    match how {
        Some(_) if !may_block && place.may_be(true, Metadata::may_block) => None,
        Some(how) => place.open(how),
        // Most of a compiler's opens find nothing, which a lookup can tell.
        None => place.look_up(flags & O_NOFOLLOW == 0)?.err(),
    }
}

/// Where the program wants a file's metadata.
#[derive(Clone, Copy)]
enum Output {
    Stat(usize),
    Statx {
        sync: usize,
        mask: usize,
        buffer: usize,
    },
}

impl Output {
    fn fill(self, fd: usize) -> Option<Metadata> {
        // SAFETY: the program asked for its buffer to be written, and it is read only if it was.
        unsafe {
            match self {
                Output::Stat(buffer) => {
                    (call(number::FSTAT, [fd, buffer]) == 0).then(|| Metadata::in_stat(buffer))
                }
                Output::Statx { sync, mask, buffer } => {
                    let args = [fd, EMPTY, AT_EMPTY_PATH | sync, mask, buffer];
                    (call(number::STATX, args) == 0).then(|| Metadata::in_statx(buffer))
                }
            }
        }
    }
}

fn stat(directory: i32, path: usize, flags: usize, output: Output) -> Option<isize> {
    if flags & !(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH) != 0 {
        return None;
    }
    let path = string(path)?;
    if path.is_empty() && flags & AT_EMPTY_PATH != 0 && directory >= 0 {
        return output.fill(directory as usize).map(|_| 0);
    }
    let mut longer = Buffer::uninit();
    let place = place(directory, path, &mut longer)?;
    let found = match place.look_up(flags & AT_SYMLINK_NOFOLLOW == 0)? {
        Ok(file) => output.fill(file.0)?,
        Err(error) => return place.is_genuine().then_some(error),
    };
    if has(Config::IN_VIEW) && (found.owners[0] == NOBODY || found.owners[1] == NOBODY) {
        return None;
    }
    // The only regular files that stand for others are empty, and only their owner may read them.
    let is_real = found.is_regular() && (found.size > 0 || found.mode & 0o377 != 0);
    (is_real || place.is_genuine()).then_some(0)
}

fn readlink(directory: i32, path: usize, buffer: usize, size: i32) -> Option<isize> {
    let (path, size) = (
        string(path)?,
        usize::try_from(size).ok().filter(|it| *it > 0)?,
    );
    // `realpath` asks about each directory on the way.
    let memo = match split(path) {
        Some((prefix, [])) if prefix.flags & Prefix::DIRECTORY != 0 => return Some(EINVAL),
        Some((prefix, _)) if prefix.flags & Prefix::STEADY != 0 => Memo::of(path),
        _ => None,
    };
    if memo.as_ref().is_some_and(Memo::is_plain) {
        return Some(EINVAL);
    }
    let mut longer = Buffer::uninit();
    let file = match genuine_place(directory, path, &mut longer)?.look_up(false)? {
        Ok(file) => file,
        Err(error) => return Some(error),
    };
    // SAFETY: the program asked for its buffer to be written.
    match unsafe { call(number::READLINKAT, [file.0, EMPTY, buffer, size]) } {
        ENOENT => {
            memo.into_iter().for_each(Memo::note_plain);
            Some(EINVAL)
        }
        ..0 => None,
        length => Some(length),
    }
}

fn access(directory: i32, path: usize, mode: usize, flags: usize) -> Option<isize> {
    const R_OK: usize = 4;
    const X_OK: usize = 1;
    if mode > 7 || flags & !(AT_SYMLINK_NOFOLLOW | AT_EACCESS) != 0 {
        return None;
    }
    let mut longer = Buffer::uninit();
    let place = genuine_place(directory, string(path)?, &mut longer)?;
    let file = match place.look_up(flags & AT_SYMLINK_NOFOLLOW == 0)? {
        Ok(_) if mode == 0 => return Some(0),
        Ok(file) => file,
        Err(error) => return Some(error),
    };
    // The kernel knows only the file's own permissions, and the agent answers for the policy too.
    let executes = if place.flags & Prefix::EXECUTES != 0 {
        X_OK
    } else {
        0
    };
    if !has(Config::READS) || mode & !(R_OK | executes) != 0 {
        return None;
    }
    // SAFETY: the call only reads memory.
    let result = unsafe { call(number::FACCESSAT2, [file.0, EMPTY, mode, AT_EMPTY_PATH]) };
    (result == 0).then_some(0)
}
