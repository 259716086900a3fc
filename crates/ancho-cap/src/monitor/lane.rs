//! Closes the [loader's lane](crate::filter::lane) at a new program's first traced call.
//!
//! Until then the program has one thread, no filter of its own, and no memory that another process
//! can write. Its lane holds a library, nothing, or an unlimited object that it has made.

use std::os::fd::OwnedFd;

use ancho_sys::cap::tracer::{Registers, Tracee};
use ancho_sys::{Sysno, memory};
use rustix::fs::OFlags;

use super::caller::Process;
use super::events::Monitor;
use super::host::Host;
use super::steps::State;
use super::table::ANONYMOUS_INODES;
use crate::Errno;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The library's own code has yet to run the program.
    Starting,
    Open,
    #[default]
    Closed,
}

/// A call that has been put off for the one that installs the barrier.
pub(super) struct Closing {
    original: Registers,
    /// Where the barrier is on the stack, and what it replaced.
    at: u64,
    saved: Vec<u8>,
}

/// Whether the file is of a kind that a process can make unseen. No library is: those are opened
/// by a path, for reading only.
fn is_anonymous(file: OwnedFd) -> Result<bool, Errno> {
    const PIPES: i64 = 0x5049_5045;
    let mode = rustix::fs::fcntl_getfl(&file)? & OFlags::ACCMODE;
    let system = rustix::fs::fstatfs(&file)?.f_type;
    Ok(mode != OFlags::RDONLY || matches!(system, PIPES | ANONYMOUS_INODES))
}

impl Process {
    /// Whether its filter sends the call that these registers make to the listener.
    pub(super) fn notifies(&self, registers: &Registers) -> bool {
        self.lane
            .zip(registers.known_call())
            .is_some_and(|(lane, call)| lane.notifies(call, &registers.args()))
    }

    /// Drops the limit of a library that has left an open lane unseen. In doubt, the limit stays.
    pub(super) fn catch_up(&mut self, host: &Host, pid: i32) {
        if let (Some(lane), Stage::Open) = (self.lane, self.stage)
            && let Ok(true) | Err(Errno::BADF) =
                host.take(pid, pid, lane.number).and_then(is_anonymous)
        {
            self.table.set(lane.number, None);
        }
    }
}

/// The far end of the stack that the kernel made. Unlike wherever the stack pointer is, no file is
/// behind it, through which another process could change the barrier.
fn private_memory(host: &Host, pid: i32) -> Result<u64, Errno> {
    let is_stack = |line: &&str| line.split_ascii_whitespace().skip(4).eq(["0", "[stack]"]);
    let maps = host.read(&format!("{pid}/maps"))?;
    let start = maps
        .lines()
        .find(is_stack)
        .and_then(|line| line.split_once('-'));
    start
        .and_then(|(start, _)| u64::from_str_radix(start, 16).ok())
        .ok_or(Errno::FAULT)
}

/// Writes the barrier as a `struct sock_fprog` and its instructions.
fn compose(
    host: &Host,
    pid: i32,
    process: &Process,
    original: Registers,
) -> Result<Closing, Errno> {
    let barrier = process.lane.ok_or(Errno::INVAL)?.barrier();
    let at = private_memory(host, pid)?;
    let header = [barrier.instructions().len() as u64, at + 16].map(u64::to_ne_bytes);
    let mut bytes = header.as_flattened().to_vec();
    for instruction in barrier.instructions() {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    let mut saved = vec![0; bytes.len()];
    memory::read(pid, at, &mut saved)?;
    memory::write(pid, at, &bytes)?;
    Ok(Closing {
        original,
        at,
        saved,
    })
}

impl Monitor {
    /// Has the process's only thread install the barrier in place of the call that a filter has
    /// stopped it in. One that cannot is killed.
    pub(super) fn close_lane(&mut self, thread: Tracee, original: Registers) {
        // Nothing that it has done so far could depend on its terminal.
        let _ = rustix::process::setsid();
        let pid = thread.thread();
        let process = self.processes.get(&pid).ok_or(Errno::SRCH);
        match process.and_then(|(process, _)| compose(&self.host, pid, process, original)) {
            Ok(closing) => {
                let args = [libc::SECCOMP_SET_MODE_FILTER.into(), 0, closing.at, 0, 0, 0];
                let registers = original.calling(Sysno::seccomp, args);
                self.enter(thread, State::Closing(Box::new(closing)), Some(registers));
            }
            Err(_) => thread.kill(),
        }
    }

    /// The barrier's call has returned `result`, and the thread makes its own again.
    pub(super) fn on_lane_closed(&mut self, thread: Tracee, closing: &Closing, result: i64) {
        let Closing {
            original,
            at,
            saved,
        } = closing;
        let restored = memory::write(thread.thread(), *at, saved);
        match (
            self.processes.get_mut(&thread.thread()),
            original.known_call(),
        ) {
            (Some((process, _)), Some(call)) if result == 0 && restored.is_ok() => {
                process.stage = Stage::Closed;
                self.host.libraries.cache.take();
                let again = original.repeating_as(call, original.args());
                self.enter(thread, State::Running, Some(again));
            }
            _ => thread.kill(),
        }
    }
}
