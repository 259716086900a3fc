//! Gets a copy of a caller's descriptor where `pidfd_getfd` is refused, as in a default container.
//!
//! The monitor adds a socket to the caller, has the caller send the descriptor over it and close
//! it, and then lets the original call start again.

use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::ptrace::{Registers, Tracee};
use ancho_sys::socket::encode_control;
use ancho_sys::{Sysno, remote_memory};
use rustix::fs::OFlags;
use rustix::net::SocketFlags;

use super::events::Monitor;
use super::procfs::Procfs;
use super::steps::{RESTART_ALWAYS, State};
use super::verdict::{self, Change, Delivery};
use super::{Caller, Verdict};
use crate::Errno;
use crate::sys::message;

/// What [`Caller::copy`] fails with when the descriptor has to be borrowed first.
pub(super) const MUST_BORROW: Errno = Errno::RESTART;
/// A `struct msghdr`, its vector and its control message.
const MESSAGE: usize = 56 + 16 + 24;

pub(crate) struct Loan {
    number: RawFd,
    socket: OwnedFd,
}

/// A loan whose socket the caller holds.
pub(super) struct Sending {
    loan: Loan,
    original: Registers,
    mask: u64,
    /// What the message replaced on the stack.
    saved: Vec<u8>,
    /// The one call that the thread may make.
    pub call: (Sysno, [u64; 6]),
}

pub(super) fn ask(caller: &mut Caller<'_>, number: RawFd) -> Result<Verdict, Errno> {
    let (socket, theirs) = message::pair(SocketFlags::NONBLOCK)?;
    caller.notes.loan = Some(Loan { number, socket });
    Ok(Verdict::Change(Change::Borrow(Delivery::of(
        theirs, None, true,
    ))))
}

fn scratch(registers: &Registers) -> u64 {
    registers.stack_end().wrapping_sub(MESSAGE as u64) & !15
}

/// Writes the message on the thread's stack, and returns what was there.
fn compose(thread: Tracee, at: u64, number: RawFd) -> Result<Vec<u8>, Errno> {
    let mut saved = vec![0; MESSAGE];
    remote_memory::read(thread.thread(), at, &mut saved)?;
    let mut control = Vec::new();
    encode_control(
        &mut control,
        libc::SOL_SOCKET,
        libc::SCM_RIGHTS,
        &number.to_ne_bytes(),
    );
    let header = [0, 0, at + 56, 1, at + 72, control.len() as u64, 0, at, 1].map(u64::to_ne_bytes);
    thread.write_memory(at, &[header.as_flattened(), &control].concat())?;
    Ok(saved)
}

/// The device and inode of a thread's descriptor, and the flags that say what it may do.
fn identify(procfs: &Procfs, thread: &str, number: RawFd) -> Result<(u64, u64, OFlags), Errno> {
    let stat = procfs.stat(&format!("{thread}/fd/{number}"))?;
    let information = procfs.read(&format!("{thread}/fdinfo/{number}"))?;
    let flags = information
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    let flags = OFlags::from_bits_retain(flags.ok_or(Errno::IO)?);
    Ok((
        stat.st_dev,
        stat.st_ino,
        flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::PATH),
    ))
}

/// Whether `file` can stand for the thread's descriptor. The message that brought it was in the
/// caller's memory, so it could have been changed to name another.
pub(super) fn is_same(caller: &Caller<'_>, number: RawFd, file: &OwnedFd) -> Result<bool, Errno> {
    let (procfs, table) = (&caller.resources.procfs, &caller.process.table);
    let thread = caller.thread.to_string();
    let expected = identify(procfs, &thread, number)?;
    // Event descriptors all share an inode, and so do the masters of all terminals.
    let stat = rustix::fs::fstat(file)?;
    let is_ambiguous =
        stat.st_mode & libc::S_IFMT == 0 || stat.st_rdev == rustix::fs::makedev(5, 2);
    let is_stricter = |other: &RawFd| {
        table.limit(*other).intersection(table.limit(number)) != *table.limit(number)
    };
    let has_rival = || {
        table
            .numbers(0..=i32::MAX)
            .into_iter()
            .filter(is_stricter)
            .any(|other| identify(procfs, &thread, other) == Ok(expected))
    };
    Ok(
        identify(procfs, "self", std::os::fd::AsRawFd::as_raw_fd(file))? == expected
            && !(is_ambiguous && has_rival()),
    )
}

impl Monitor {
    /// The thread has been given the loan's socket, at the number `socket`.
    pub(super) fn send_loan(
        &mut self,
        thread: Tracee,
        loan: Loan,
        original: Registers,
        mask: u64,
        socket: u64,
    ) {
        let at = scratch(&original);
        let (saved, call) = match compose(thread, at, loan.number) {
            Ok(saved) => (
                saved,
                (
                    Sysno::sendmsg,
                    [socket, at, libc::MSG_NOSIGNAL as u64, 0, 0, 0],
                ),
            ),
            Err(_) => (Vec::new(), (Sysno::close, [socket, 0, 0, 0, 0, 0])),
        };
        self.inject(
            thread,
            Sending {
                loan,
                original,
                mask,
                saved,
                call,
            },
        );
    }

    fn inject(&mut self, thread: Tracee, sending: Sending) {
        let (call, args) = sending.call;
        let registers = sending
            .original
            .calling(call, args)
            .returning(RESTART_ALWAYS);
        let _ = thread.interrupt();
        self.enter(thread, State::Sending(Box::new(sending)), Some(registers));
    }

    /// One of the two injected calls has returned.
    pub(super) fn continue_loan(&mut self, thread: Tracee, mut sending: Sending) {
        if let (Sysno::sendmsg, [socket, ..]) = sending.call {
            let _ = thread.write_memory(scratch(&sending.original), &sending.saved);
            sending.call = (Sysno::close, [socket, 0, 0, 0, 0, 0]);
            return self.inject(thread, sending);
        }
        let Loan { number, socket } = sending.loan;
        let received = message::receive_one(socket.as_fd(), &mut [0], 0);
        let file = received.ok().and_then(|(_, file)| file);
        let result = match (file, self.tasks.get_mut(&thread)) {
            (Some(file), Some(task)) => {
                task.notes.borrowed.push((number, file));
                RESTART_ALWAYS
            }
            _ => verdict::encode(Err(Errno::PERM)),
        };
        let _ = thread.swap_signal_mask(sending.mask);
        let _ = thread.set_registers(&sending.original.returning(result));
        let _ = thread.interrupt();
        self.finish(thread);
    }
}
