//! Has a process under a debugger make `chdir` and `execve` by way of a descriptor.
//!
//! The agent makes those two calls by stopping the caller with ptrace, and a thread has only one
//! tracer. But a process needs no stop to open the path and then call `fchdir` or `execveat`. So
//! this adds those steps to the C library's function, in that process's own memory, and the agent
//! ends the call with [`AGAIN`], which sets them off.
//!
//! No decision rests on this. The process could have made the same calls, and each is decided as
//! usual. It works for the GNU C library on x86-64.
//!
//! This crate is internal, and any of it may change in any release.

mod code;
mod room;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use ancho_sys::{Errno, Sysno};

use crate::code::{BEFORE, Detour, Function};

/// The error that sends a call on its detour. Linux never gives it to a program.
pub const AGAIN: Errno = Errno::RESTART;

/// Gives a detour to the function in which `thread` waits for `call`, and says whether it has one.
/// `site` is the address after the `syscall` instruction. `still_waits` must confirm that the number
/// has not passed to another thread.
pub fn install(thread: i32, call: Sysno, site: u64, still_waits: impl FnOnce() -> bool) -> bool {
    let Some(detour) = Detour::of(call).filter(|_| cfg!(target_arch = "x86_64")) else {
        return false;
    };
    let path = format!("/proc/{thread}/mem");
    match File::options().read(true).write(true).open(path) {
        Ok(memory) if still_waits() => patch(thread, &memory, detour, site).is_some(),
        _ => false,
    }
}

/// The kernel lets `memory` write a private mapping of code, as it lets a debugger set a breakpoint.
fn patch(thread: i32, memory: &File, detour: Detour, site: u64) -> Option<()> {
    // Another worker must not read what is half written.
    static PATCHING: Mutex<()> = Mutex::new(());
    let _guard = PATCHING.lock();
    let mut found: Function = [0; _];
    let start = site.checked_sub(BEFORE as u64)?;
    memory.read_exact_at(&mut found, start).ok()?;
    let place = room::find(thread, memory, site, Detour::ROOM)? + detour.offset();
    let jump = code::jump_over_test(site, place)?;
    if found == detour.function(jump) {
        return Some(());
    } else if found != detour.function(code::TEST) {
        return None;
    }
    let code = detour.code(place, site)?;
    let mut present = vec![0; code.len()];
    memory.read_exact_at(&mut present, place).ok()?;
    // A second copy of the C library must not take the first one's place in the loader.
    if present != code && present.starts_with(&code[..4]) {
        return None;
    }
    memory.write_all_at(&code, place).ok()?;
    memory.write_all_at(&jump, site).ok()
}
