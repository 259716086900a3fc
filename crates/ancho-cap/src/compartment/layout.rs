//! Where a compartment finds what it is given: the numbers of its descriptors, and its variables.

use std::ffi::{OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, MemfdFlags, Mode, OFlags};

use super::Options;
use super::inside::{CHANNEL, DESCRIPTORS, MEMORY, TRACE};
use crate::sys::process;
use crate::{Errno, Rights, monitor};

const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];
/// What a compartment may do beneath a directory of libraries.
const LIBRARIES: Rights = Rights::MMAP_RX.union(Rights::FSTATAT).union(Rights::EVENT);
/// The variables that a compartment inherits.
const INHERITED: [&str; 3] = ["LD_LIBRARY_PATH", "ANCHO_CAP_TRACE", "RUST_BACKTRACE"];

/// The descriptors of a new compartment in the order of their numbers, and its environment.
pub(super) struct Layout<'a> {
    pub slots: Vec<(BorrowedFd<'a>, Rights)>,
    pub environment: Vec<(OsString, OsString)>,
    pub memory: Option<u64>,
}

impl<'a> Layout<'a> {
    pub fn new(
        options: &Options<'a>,
        channel: BorrowedFd<'a>,
        nowhere: BorrowedFd<'a>,
    ) -> Result<Layout<'a>, Errno> {
        let mut slots = vec![(nowhere, Rights::all()); CHANNEL as usize];
        slots.push((channel, Rights::all()));
        let mut list = String::new();
        for (name, fd, rights) in &options.descriptors {
            if name.contains('\n') {
                return Err(Errno::INVAL);
            }
            let number = STREAMS
                .iter()
                .position(|stream| stream == name)
                .unwrap_or(slots.len());
            slots.resize(slots.len().max(number + 1), (*fd, *rights));
            slots[number] = (*fd, *rights);
            list += &format!("{number} {:x} {name}\n", rights.bits());
        }
        let inherited = INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), process::trusted_variable(name)?)));
        let mut layout = Layout {
            slots,
            environment: inherited.collect(),
            memory: options.memory,
        };
        layout.environment.push((DESCRIPTORS.into(), list.into()));
        Ok(layout)
    }

    /// Adds what a program needs that starts its own monitor and confines itself.
    pub fn confine_itself(&mut self) {
        if let Some(bytes) = self.memory {
            self.environment
                .push((MEMORY.into(), bytes.to_string().into()));
        }
        if monitor::is_trace_wanted() {
            self.environment
                .push((TRACE.into(), self.slots.len().to_string().into()));
            self.slots.push((rustix::stdio::stderr(), Rights::all()));
        }
    }

    /// Lets the loader find libraries beneath `directory`, before it looks anywhere else.
    pub fn search(&mut self, directory: BorrowedFd<'a>) {
        let held = format!("{}{}", monitor::HELD, self.slots.len());
        self.slots.push((directory, LIBRARIES));
        match self
            .environment
            .iter_mut()
            .find(|(name, _)| name == INHERITED[0])
        {
            Some((_, path)) => *path = [OsStr::new(&held), path].join(OsStr::new(":")),
            None => self.environment.push((INHERITED[0].into(), held.into())),
        }
    }
}

/// Stands in for a stream that is not given: it is at its end, and takes writes unseen.
pub(super) fn nowhere() -> Result<OwnedFd, Errno> {
    // Root could change the mode of the real one.
    if !crate::is_sandboxed()
        && !rustix::process::geteuid().is_root()
        && let Ok(null) = fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
    {
        return Ok(null);
    }
    fs::memfd_create("nowhere", MemfdFlags::CLOEXEC)
}
