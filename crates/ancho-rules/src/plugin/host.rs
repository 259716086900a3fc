//! The process that a plug-in runs in.

#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use ancho_plan::text::describe;
use ancho_sys::channel::Channel;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::MemfdFlags;

use super::library::Plugin;
use super::wire::{self, Greeting};

/// Loads the plug-in at `path`, and answers for it over standard input. When that is closed, this
/// process is killed.
///
/// # Safety
///
/// The library's code must be sound, and its exports must have the types of `<ancho/rule.h>`.
pub unsafe fn host_plugin(path: &Path, argument: Option<OsString>) -> io::Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::net::getpeername(&socket)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let watched = socket.try_clone()?;
    // Ends a plug-in that hangs, once the agent has given up on it or has died.
    std::thread::spawn(move || {
        let mut closed = [PollFd::new(&watched, PollFlags::RDHUP)];
        let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut closed, None));
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
    });
    let channel = Channel::from(socket);
    let argument = argument
        .map(|text| CString::new(text.into_vec()))
        .transpose()?;
    let loaded = copy_to_memory(path).map_err(describe).and_then(|copy| {
        let name = format!("/proc/self/fd/{}", copy.as_raw_fd());
        // SAFETY: the caller vouches for the library, of which this is a copy.
        unsafe { Plugin::load(Path::new(&name), argument) }
    });
    let greeting: Greeting = match &loaded {
        Ok(plugin) => Ok(plugin.calls.clone()),
        Err(cause) => Err(cause.clone()),
    };
    wire::send(&channel, &greeting)?;
    let Ok(mut plugin) = loaded else {
        return Ok(());
    };
    while let Ok(question) = wire::receive(&channel) {
        if wire::send(&channel, &plugin.allows(question)?).is_err() {
            break;
        }
    }
    Ok(())
}

/// The sandbox may be able to write to the file, and so to code that is mapped from it.
fn copy_to_memory(path: &Path) -> io::Result<File> {
    let mut original = File::open(path)?;
    if !original.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut copy = File::from(rustix::fs::memfd_create(c"rule", MemfdFlags::CLOEXEC)?);
    io::copy(&mut original, &mut copy)?;
    Ok(copy)
}
