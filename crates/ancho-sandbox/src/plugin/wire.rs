//! What passes between the agent and a plug-in's process: a greeting, then questions, each of
//! which is answered with one byte. A message starts with its length.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use ancho_policy::rule::Call;
use rustix::net::SendFlags;
use serde_core::{Deserialize, Serialize};

/// The calls that the plug-in names, or why it could not be loaded.
pub(super) type Greeting = Result<Vec<String>, String>;

/// The call's name, its number with the process and thread, its registers, its flags with the
/// kinds of access, and its path, address and arguments.
pub(super) type Question<'a> = (
    &'a str,
    [i32; 3],
    [u64; 6],
    [u32; 2],
    Option<&'a [u8]>,
    Option<&'a str>,
    Vec<&'a [u8]>,
);

/// Sends with no `SIGPIPE`, which a program that embeds ancho may not be ignoring.
pub(super) fn send_bytes(channel: &UnixStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let send = || rustix::net::send(channel, bytes, SendFlags::NOSIGNAL);
        bytes = &bytes[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}

pub(super) fn send(channel: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_allocvec(message).map_err(io::Error::other)?;
    send_bytes(
        channel,
        &[&(body.len() as u32).to_ne_bytes(), &body[..]].concat(),
    )
}

pub(super) fn receive(mut channel: impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut body) = ([0; 4], Vec::with_capacity(512));
    channel.read_exact(&mut length)?;
    channel
        .take(u32::from_ne_bytes(length).into())
        .read_to_end(&mut body)?;
    Ok(body)
}

pub(super) fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(io::Error::other)
}

/// Whether the plug-in allows `call`.
pub(super) fn ask(mut channel: &UnixStream, call: &Call<'_>) -> io::Result<bool> {
    // An abstract socket's name may hold a NUL, which would cut a C string short.
    let address = call
        .address
        .map(|address| address.to_string().replace('\0', "@"));
    let question: Question<'_> = (
        call.name,
        [call.number, call.process, call.thread],
        call.args,
        [
            call.flags,
            u32::from(call.reads) | u32::from(call.writes) << 1,
        ],
        call.path.map(|path| path.as_os_str().as_bytes()),
        address.as_deref(),
        call.arguments.iter().map(|word| word.as_bytes()).collect(),
    );
    send(channel, &question)?;
    let mut answer = [0];
    channel.read_exact(&mut answer)?;
    Ok(answer == [1])
}
