//! Rules on `execve`, which the agent cannot make for the caller.
//!
//! The rules see a copy of the arguments, and the kernel then reads them again. So the new image
//! is compared with that copy before its first instruction, and is killed if it differs.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ancho_agent::{Audit, Event, Identity};
use ancho_sys::Errno;

/// The kernel's limits on one argument, and on all of them.
const LONGEST_ARGUMENT: usize = 128 << 10;
const MOST_BYTES: usize = 6 << 20;

/// The caller's arguments. They are read once, so a script and its interpreter get the same.
pub(crate) fn given_arguments(audit: &Audit, argv: u64) -> Result<Vec<OsString>, Errno> {
    for event in audit.events().iter() {
        if let Event::ProgramChecked(_, given, _) = event {
            return Ok(given.clone());
        }
    }
    let (mut arguments, mut room) = (Vec::new(), MOST_BYTES);
    for pointer in audit.caller.read_pointers(argv)? {
        let argument = match audit
            .caller
            .read_string(pointer, LONGEST_ARGUMENT.min(room))
        {
            Err(Errno::NAMETOOLONG) => Err(Errno::TOOBIG),
            result => result,
        }?;
        room -= argument.len() + 1;
        arguments.push(OsString::from_vec(argument));
    }
    // The kernel supplies an empty zeroth argument.
    arguments.resize(arguments.len().max(1), OsString::new());
    Ok(arguments)
}

/// The arguments that a program gets. An interpreter has `prefix` in place of the zeroth.
pub(crate) fn with_prefix(prefix: &[Vec<u8>], given: &[OsString]) -> Vec<OsString> {
    let kept = given.iter().skip(usize::from(!prefix.is_empty()));
    let prefix = prefix.iter().cloned().map(OsString::from_vec);
    prefix.chain(kept.cloned()).collect()
}

/// Checks that the stopped `process` runs the last program that the rules allowed.
pub(crate) fn check_image(audit: &Audit, process: i32) -> Result<(), Errno> {
    let events = audit.events();
    let last = events.iter().rev().find_map(|event| match event {
        Event::ProgramChecked(file, _, arguments) => Some((file, arguments)),
        _ => None,
    });
    let (allowed_file, arguments) = last.ok_or(Errno::PERM)?;
    let file = Identity::from(&rustix::fs::stat(format!("/proc/{process}/exe"))?);
    let line = std::fs::read(format!("/proc/{process}/cmdline")).map_err(|_| Errno::SRCH)?;
    let allowed_line = (arguments.iter()).flat_map(|word| word.as_bytes().iter().chain(&[0]));
    if file != *allowed_file || !line.iter().eq(allowed_line) {
        return Err(Errno::PERM);
    }
    Ok(())
}
