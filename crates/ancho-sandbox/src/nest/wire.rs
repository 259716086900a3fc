//! What the inner ancho and the outer supervisor say to each other. The supervisor trusts none of it.

use std::ffi::OsString;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::num::NonZeroU32;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ancho_sys::socket::{MOST_DESCRIPTORS, send_descriptors};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Limit, Mechanism, Report, Verdict};

const LARGEST_MESSAGE: u32 = 4 << 20;

/// An inner policy, resolved. Paths on the "outside" are the outer sandbox's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub(crate) paths: Vec<(OsString, Wanted)>,
    /// Each denial's prefix, and its wildcards.
    pub(crate) denials: Vec<(OsString, OsString)>,
    pub(crate) directory: OsString,
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// The number that the program knows each of the message's descriptors by.
    pub(crate) descriptors: Vec<RawFd>,
    pub(crate) connect: Vec<String>,
    pub(crate) listen: Vec<String>,
    pub(crate) loopback: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) cpu: Option<Duration>,
    pub(crate) memory: Option<u64>,
    pub(crate) processes: Option<NonZeroU32>,
    pub(crate) file_size: Option<u64>,
}

/// What is wanted at one path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Wanted {
    Link {
        text: OsString,
        is_pinned: bool,
    },
    Files {
        outside: OsString,
        privileges: Vec<String>,
        replaces: bool,
    },
}

/// How the inner run ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) verdict: Verdict,
    pub(super) exit_code: u8,
    /// Each limit, what enforced it, and whether it ended the run.
    pub(super) limits: Vec<(Limit, Mechanism, bool)>,
}

/// That, or an error's kind, message and help.
pub(super) type Outcome = Result<Ending, (ErrorKind, String, Option<String>)>;

pub(super) fn outcome(result: Result<Report, Error>) -> Outcome {
    let report = result.map_err(|error| {
        let help = error.help().map(str::to_owned);
        (error.kind(), error.to_string(), help)
    })?;
    let limits = report.limits.iter();
    let limits = limits.map(|it| (it.limit, it.mechanism, it.ended_the_run));
    Ok(Ending {
        verdict: report.verdict,
        exit_code: report.exit_code,
        limits: limits.collect(),
    })
}

fn within_limit(length: usize) -> io::Result<u32> {
    let length = u32::try_from(length)
        .ok()
        .filter(|it| *it <= LARGEST_MESSAGE);
    length.ok_or_else(|| io::Error::other("the policy and arguments exceed 4 MiB"))
}

pub(super) fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    let length = within_limit(bytes.len())?.to_ne_bytes();
    if fds.len() > MOST_DESCRIPTORS {
        return Err(io::Error::other(format!(
            "it has more than {MOST_DESCRIPTORS} descriptors"
        )));
    }
    send_descriptors(socket, None, &length, fds)?;
    socket.write_all(&bytes)
}

pub(super) fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut length)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    socket.read_exact(&mut length[received.bytes..])?;
    let fds = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(fds) => fds.collect(),
        _ => Vec::new(),
    });
    let length = within_limit(u32::from_ne_bytes(length) as usize)?;
    let mut bytes = vec![0; length as usize];
    socket.read_exact(&mut bytes)?;
    Ok((
        postcard::from_bytes(&bytes).map_err(io::Error::other)?,
        fds.collect(),
    ))
}
