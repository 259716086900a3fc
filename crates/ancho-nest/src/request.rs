//! What the inner ancho asks of the outer one, which trusts none of it.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use ancho_limits::{Limit, Mechanism, Verdict};
use ancho_plan::Error;
use ancho_sys::channel::Channel;
use ancho_sys::socket::MOST_DESCRIPTORS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const LARGEST_MESSAGE: usize = 4 << 20;
const DEEPEST_PATH: usize = 128;
const MOST_NAMES: usize = 1 << 16;
/// In bytes. Each takes up to a kilobyte once it is compiled.
const MOST_WILDCARDS: usize = 1 << 16;

/// An inner policy, resolved. Paths on the "outside" are the outer sandbox's.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NestRequest {
    pub(crate) paths: Vec<(OsString, Wanted)>,
    /// Each denial's prefix, its wildcards, whether it is a mask, and the names that it spares.
    pub(crate) denials: Vec<(OsString, OsString, bool, Vec<OsString>)>,
    pub(crate) directory: OsString,
    pub(crate) program: OsString,
    pub(crate) arguments: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// The number that the program knows each of the message's descriptors by.
    pub(crate) descriptors: Vec<RawFd>,
    pub(crate) connect: Vec<String>,
    pub(crate) listen: Vec<String>,
    pub(crate) loopback: bool,
    pub(crate) nests: bool,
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

/// What the inner ancho is told of a run that has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// What ended it.
    pub verdict: Verdict,
    /// The status with which to exit.
    pub exit_code: u8,
    /// Each limit, what enforced it, and whether it ended the run.
    pub limits: Vec<(Limit, Mechanism, bool)>,
    /// Where unsaved files are kept.
    pub unsaved: Vec<OsString>,
    /// The names of the processes that had to be killed.
    pub killed: Vec<String>,
}

impl NestRequest {
    /// Planning takes stack for each name in a path, and memory for each name in all.
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        let mut texts = vec![&self.directory];
        for (path, Wanted::Files { outside: other, .. } | Wanted::Link { text: other, .. }) in
            &self.paths
        {
            texts.extend([path, other]);
        }
        for (prefix, wildcards, _, spared) in &self.denials {
            texts.extend([prefix, wildcards]);
            texts.extend(spared);
        }
        let depths = texts.iter().map(|it| Path::new(it).components().count());
        let globs = self.denials.iter();
        let globs = globs.flat_map(|(_, wildcards, _, spared)| spared.iter().chain([wildcards]));
        let wildcards = globs.map(|glob| glob.len());
        if wildcards.sum::<usize>() > MOST_WILDCARDS
            || texts.iter().any(|it| it.len() >= libc::PATH_MAX as usize)
            || depths.clone().any(|depth| depth > DEEPEST_PATH)
            || depths.sum::<usize>() > MOST_NAMES
        {
            return Err(
                Error::refused("cannot nest this sandbox: its paths are too many or too long")
                    .with_help(format!(
                        "a path may have {DEEPEST_PATH} parts, and all together {MOST_NAMES}, with 64 KiB of wildcards"
                    )),
            );
        }
        Ok(())
    }
}

pub(crate) fn send(
    channel: &Channel,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    if bytes.len() > LARGEST_MESSAGE {
        return Err(io::Error::other("the policy and arguments exceed 4 MiB"));
    }
    if descriptors.len() > MOST_DESCRIPTORS {
        let cause = format!("it has more than {MOST_DESCRIPTORS} descriptors");
        return Err(io::Error::other(cause));
    }
    Ok(channel.send(&bytes, descriptors)?)
}

pub(crate) fn receive<T: DeserializeOwned>(channel: &Channel) -> io::Result<(T, Vec<OwnedFd>)> {
    let message = channel.receive()?;
    let value = postcard::from_bytes(&message.bytes).map_err(io::Error::other)?;
    Ok((value, message.descriptors))
}
