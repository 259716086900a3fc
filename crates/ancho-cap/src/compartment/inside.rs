//! A compartment's view of its host.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use ancho_sys::cap::process;

use super::Channel;
use crate::installed::Installed;
use crate::{Errno, Rights, confine};

/// The variable that lists a compartment's descriptors, as lines of `NUMBER RIGHTS NAME`.
pub(super) const DESCRIPTORS: &str = "ANCHO_COMPARTMENT";
/// The variable that names the function to serve.
pub(super) const FUNCTION: &str = "ANCHO_COMPARTMENT_FUNCTION";
/// The number of the channel to the host.
pub(super) const CHANNEL: i32 = 3;

/// Whether this process was started as a compartment.
pub fn is_inside() -> bool {
    process::trusted_variable(DESCRIPTORS).is_some() && confine::is_sandboxed()
}

/// What a compartment was started with.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inside {
    /// The connection to the host.
    pub host: Channel,
    /// The descriptors that the host named.
    pub descriptors: BTreeMap<String, OwnedFd>,
}

impl Inside {
    /// Takes them, once. Fails with `EINVAL` outside a compartment.
    pub fn take() -> Result<Inside, Errno> {
        if !is_inside() {
            return Err(Errno::INVAL);
        }
        Inside::take_confining(false)
    }

    /// If `confining`, the process has yet to limit them and to enter capability mode.
    pub(super) fn take_confining(confining: bool) -> Result<Inside, Errno> {
        let list = process::trusted_variable(DESCRIPTORS)
            .and_then(|list| list.into_string().ok())
            .ok_or(Errno::INVAL)?;
        let host = process::inherited(CHANNEL)?.into();
        let take = |line| {
            let (number, rights, name) = parse(line).ok_or(Errno::INVAL)?;
            Ok((process::inherited(number)?, rights, name))
        };
        let listed = list.lines().map(take).collect::<Result<Vec<_>, Errno>>()?;
        if confining {
            let limits = listed.iter().map(|(fd, rights, _)| (fd.as_fd(), *rights));
            Installed::get().enter(&limits.collect::<Vec<_>>(), true)?;
        }
        // A standard stream must outlive whatever becomes of its entry.
        let name = |(fd, _, name): (OwnedFd, Rights, &str)| match fd.as_raw_fd() {
            ..CHANNEL => Ok((name.to_owned(), keep_and_copy(fd)?)),
            _ => Ok((name.to_owned(), fd)),
        };
        let descriptors = listed.into_iter().map(name).collect::<Result<_, Errno>>()?;
        Ok(Inside { host, descriptors })
    }
}

fn keep_and_copy(fd: OwnedFd) -> Result<OwnedFd, Errno> {
    let copy = rustix::io::fcntl_dupfd_cloexec(&fd, CHANNEL);
    let restored = rustix::io::fcntl_setfd(&fd, rustix::io::FdFlags::empty());
    std::mem::forget(fd);
    restored.and(copy)
}

fn parse(line: &str) -> Option<(i32, Rights, &str)> {
    let (number, rest) = line.split_once(' ')?;
    let (rights, name) = rest.split_once(' ')?;
    Some((
        number.parse().ok()?,
        Rights::from_bits(u128::from_str_radix(rights, 16).ok()?)?,
        name,
    ))
}
