//! From a call's path to a directory beneath which the kernel finds what the agent would.

use core::sync::atomic::Ordering::Relaxed;

use super::kernel::{self, AT_FDCWD, Descriptor, How, Metadata, call, number};
use super::kernel::{EBADF, EEXIST, EINTR, EMFILE, ENOENT, ENOTDIR};
use super::layout::{ANY_INODE, Prefix, SLOTS, Slot, config, state};

/// Where to look a path up.
pub struct Place<'a> {
    directory: i32,
    /// A relative path, which a NUL follows.
    path: &'a [u8],
    /// The flags of its [`Prefix`], or zero if the directory is the program's.
    pub flags: u16,
}

/// The longest prefix of an absolute path, and what follows that: nothing, or a slash and more.
pub fn split(path: &[u8]) -> Option<(&'static Prefix, &[u8])> {
    let config = config();
    let prefixes = config.prefixes.get(..config.prefix_count.into());
    let prefixes = prefixes.filter(|_| path.first() == Some(&b'/'))?;
    prefixes.iter().find_map(|prefix| {
        let (start, rest) = path.split_at_checked(prefix.length.into())?;
        let is_whole = matches!(rest, [] | [b'/', ..]);
        let is_same = || start.iter().zip(text_of(prefix)).all(|(a, b)| a == b);
        (is_whole && is_same()).then_some((prefix, rest))
    })
}

/// The text of `prefix` and all that follows it, which starts with a NUL.
fn text_of(prefix: &Prefix) -> &'static [u8] {
    config().text.get(prefix.start.into()..).unwrap_or_default()
}

impl<'a> Place<'a> {
    /// `path` is followed by a NUL.
    pub fn of(directory: i32, path: &'a [u8]) -> Option<Place<'a>> {
        if *path.first()? != b'/' {
            let flags = 0;
            return Some(Place {
                directory,
                path,
                flags,
            });
        }
        let (prefix, rest) = split(path)?;
        let has = |flag| prefix.flags & flag != 0;
        let rest = match rest {
            _ if !has(Prefix::ROOT) => return None,
            [] if !has(Prefix::DIRECTORY) => return None,
            [] | [_] => c".".to_bytes(),
            [_, rest @ ..] => rest,
        };
        // The prefixes name each grant in a mixed directory, but not by a link, `.` or `..`.
        if has(Prefix::MIXED) && (matches!(rest, [b'.'] | [b'.', b'.']) || rest.contains(&b'/')) {
            return None;
        }
        let place = Place {
            directory: root(prefix)?,
            path: rest,
            flags: prefix.flags,
        };
        (!has(Prefix::MIXED) || !place.may_be(false, Metadata::is_link)).then_some(place)
    }

    /// Whether a file is here that passes `test`, or that cannot be told.
    pub fn may_be(&self, follows: bool, test: fn(&Metadata) -> bool) -> bool {
        match How::lookup(follows).open(self.directory, self.path.as_ptr()) {
            ENOENT => false,
            ..0 => true,
            fd => {
                let file = Descriptor(fd as usize);
                !Metadata::of(file.0 as i32).is_ok_and(|it| !test(&it))
            }
        }
    }

    /// Whether the directory holds what the agent says it does. One that stands for a scaffold
    /// does not, and nor does `/proc`.
    pub fn is_genuine(&self) -> bool {
        if self.flags != 0 {
            return true;
        }
        let config = config();
        let foreign = config.foreign.get(..config.foreign_count.into());
        let (Some(foreign), Ok(own)) = (foreign, Metadata::of(self.directory)) else {
            return false;
        };
        let [device, inode] = own.identity;
        !(foreign.iter()).any(|it| it[0] == device && (it[1] == inode || it[1] == ANY_INODE))
    }

    /// The kernel's result, unless it is an error that the agent might not give, or must hear of.
    pub fn open(&self, how: How) -> Option<isize> {
        match how.open(self.directory, self.path.as_ptr()) {
            ENOENT if self.flags & Prefix::WATCHED != 0 => None,
            result @ (0.. | ENOENT | ENOTDIR | EEXIST | EINTR) => Some(result),
            EMFILE => {
                // The program needs every number, and gets them for good.
                close_roots();
                state().first_descriptor.store(0, Relaxed);
                None
            }
            _ => None,
        }
    }

    /// The file as an `O_PATH` descriptor, or the error of looking for it.
    pub fn look_up(&self, follows: bool) -> Option<Result<Descriptor, isize>> {
        Some(match self.open(How::lookup(follows))? {
            error @ ..0 => Err(error),
            fd => Ok(Descriptor(fd as usize)),
        })
    }
}

/// A slot and the number of its descriptor. That is fixed, since the child of `vfork` shares the
/// slots and not the descriptors.
fn slot(index: usize) -> Option<(&'static Slot, i32)> {
    let first = state().first_descriptor.load(Relaxed) as usize;
    let slot = state().slots.get(index).filter(|_| first != 0)?;
    Some((slot, (first + index) as i32))
}

fn holds(slot: &Slot, file: &Metadata) -> bool {
    file.identity[0] == slot.identity[0].load(Relaxed)
        && file.identity[1] == slot.identity[1].load(Relaxed)
}

/// The library's descriptor of `prefix`. The program may have closed or replaced it at any time.
fn root(prefix: &Prefix) -> Option<i32> {
    let (slot, fd) = slot(prefix.slot.into())?;
    match Metadata::of(fd) {
        Ok(file) => (holds(slot, &file) && file.links > 0).then_some(fd),
        Err(EBADF) => open_root(prefix, slot, fd),
        Err(_) => None,
    }
}

#[cold]
fn open_root(prefix: &Prefix, slot: &Slot, wanted: i32) -> Option<i32> {
    const F_DUPFD_CLOEXEC: usize = 1030;
    // An attempt that fails is made again ever more rarely.
    let misses = slot.misses.fetch_add(1, Relaxed).wrapping_add(1);
    if misses < state().patience.load(Relaxed) || !misses.is_power_of_two() {
        return None;
    }
    let (path, flags) = (
        text_of(prefix).as_ptr(),
        kernel::O_DIRECTORY | kernel::O_CLOEXEC,
    );
    // SAFETY: this open goes to the agent, and only reads memory.
    let opened = unsafe {
        call(
            number::OPENAT,
            [AT_FDCWD as usize, path as usize, flags as usize],
        )
    };
    let opened = Descriptor(usize::try_from(opened).ok()?);
    let identity = Metadata::of(opened.0 as i32).ok()?.identity;
    slot.identity[0].store(identity[0], Relaxed);
    slot.identity[1].store(identity[1], Relaxed);
    // SAFETY: the call takes a free number, and replaces nothing.
    let moved = unsafe { call(number::FCNTL, [opened.0, F_DUPFD_CLOEXEC, wanted as usize]) };
    if moved != wanted as isize {
        drop(Descriptor(usize::try_from(moved).ok()?));
        return None;
    }
    slot.misses.store(0, Relaxed);
    Some(wanted)
}

/// Closes the library's descriptors. They are opened again when they have been missed.
#[cold]
pub fn close_roots() {
    for (slot, fd) in (0..SLOTS).filter_map(slot) {
        let was_opened = slot.identity[1].load(Relaxed) != 0;
        if was_opened && Metadata::of(fd).is_ok_and(|file| holds(slot, &file)) {
            drop(Descriptor(fd as usize));
        }
    }
}
