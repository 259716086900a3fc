//! The process that a plug-in runs in.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use ancho_sys::plugin::{Plugin, Question};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::MemfdFlags;

use super::wire;
use ancho_plan::text::describe;

/// Loads the plug-in at `path`, and answers for it over standard input until that is closed.
pub fn host_plugin(path: &Path, argument: Option<OsString>) -> io::Result<()> {
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.peer_addr()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let watched = channel.try_clone()?;
    // Ends a plug-in that hangs, once the agent has given up on it or has died.
    std::thread::spawn(move || {
        let mut closed = [PollFd::new(&watched, PollFlags::RDHUP)];
        let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut closed, None));
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
    });
    let loaded = load(path, argument);
    let greeting: wire::Greeting = loaded
        .as_ref()
        .map(|plugin| plugin.calls.clone())
        .map_err(String::clone);
    wire::send(&channel, &greeting)?;
    let Ok(mut plugin) = loaded else {
        return Ok(());
    };
    let mut questions = BufReader::new(&channel);
    while let Ok(body) = wire::receive(&mut questions) {
        let allows = plugin.allows(&question(wire::decode(&body)?)?);
        if wire::send_bytes(&channel, &[allows.into()]).is_err() {
            break;
        }
    }
    Ok(())
}

/// Loads a copy: the sandbox may be able to write to the file, and so to code that is mapped from it.
fn load(path: &Path, argument: Option<OsString>) -> Result<Plugin, String> {
    let copy = || {
        let mut original = File::open(path)?;
        if !original.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut copy = File::from(rustix::fs::memfd_create(c"rule", MemfdFlags::CLOEXEC)?);
        io::copy(&mut original, &mut copy).map(|_| copy)
    };
    let copy = copy().map_err(describe)?;
    let argument = argument
        .map(|text| CString::new(text.into_vec()))
        .transpose();
    let name = format!("/proc/self/fd/{}", copy.as_raw_fd());
    Plugin::load(Path::new(&name), argument.map_err(describe)?)
}

fn question(sent: wire::Question<'_>) -> io::Result<Question> {
    let (name, [number, pid, tid], args, [flags, access], path, address, argv) = sent;
    Ok(Question {
        name: CString::new(name)?,
        number,
        pid,
        tid,
        args,
        path: path.map(CString::new).transpose()?,
        flags,
        access,
        address: address.map(CString::new).transpose()?,
        argv: argv
            .into_iter()
            .map(CString::new)
            .collect::<Result<_, _>>()?,
    })
}
