//! A compartment's view of its host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::str::FromStr;

use rustix::stdio::{stderr, stdin, stdout};

use super::Channel;
use crate::installed::Installed;
use crate::sys::fork::Parent;
use crate::sys::{file, process};
use crate::{Errno, Rights, confine};

/// The variable that lists a compartment's descriptors, as lines of `NUMBER RIGHTS NAME`.
pub(super) const DESCRIPTORS: &str = "ANCHO_COMPARTMENT";
/// The variable that names the function to serve.
pub(super) const FUNCTION: &str = "ANCHO_COMPARTMENT_FUNCTION";
/// The variable that gives a function's limit on memory.
pub(super) const MEMORY: &str = "ANCHO_COMPARTMENT_MEMORY";
/// The variable that gives the number of the host's standard error, for a function's monitor.
pub(super) const TRACE: &str = "ANCHO_COMPARTMENT_TRACE";
/// The number of the channel to the host.
pub(super) const CHANNEL: i32 = 3;
const STREAMS: [BorrowedFd<'static>; 3] = [stdin(), stdout(), stderr()];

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
    ///
    /// # Safety
    ///
    /// The program must not have closed, or taken ownership of, descriptor 3 or any that its host
    /// named.
    #[allow(unsafe_code)]
    pub unsafe fn take() -> Result<Inside, Errno> {
        if !is_inside() {
            return Err(Errno::INVAL);
        }
        // SAFETY: the caller vouches for the descriptors.
        unsafe { Inside::take_confining(false) }
    }

    /// If `confining`, this also limits them and enters capability mode.
    ///
    /// # Safety
    ///
    /// Nothing else may own the descriptors that the host gave.
    #[allow(unsafe_code)]
    pub(super) unsafe fn take_confining(confining: bool) -> Result<Inside, Errno> {
        let list = process::trusted_variable(DESCRIPTORS)
            .and_then(|list| list.into_string().ok())
            .ok_or(Errno::INVAL)?;
        // SAFETY: the numbers are those that the host gave, which the caller vouches for.
        let take = |number| unsafe { file::take_inherited(number) };
        let host = take(CHANNEL)?.into();
        if let (true, Some(number)) = (confining, number_in(TRACE)?) {
            // The function itself is not left with this stream.
            let (trace, mut installed) = (take(number)?, Installed::get());
            if !installed.is_monitored() {
                installed.start_monitor(Parent::Init, Some(trace.as_fd()))?;
            }
        }
        let mut descriptors = BTreeMap::new();
        for line in list.lines() {
            let (number, rights, name) = parse(line).ok_or(Errno::INVAL)?;
            let mut fd = take(number)?;
            // A standard stream must outlive whatever becomes of its entry.
            if number < CHANNEL {
                fd = keep_and_copy(fd)?;
            }
            if confining {
                let stream = STREAMS.get(number as usize);
                for fd in stream.into_iter().chain([&fd.as_fd()]) {
                    Installed::get().apply(*fd, &rights.into())?;
                }
            }
            descriptors.insert(name.to_owned(), fd);
        }
        if confining {
            Installed::get().enter_compartment(number_in(MEMORY)?)?;
        }
        Ok(Inside { host, descriptors })
    }
}

fn number_in<T: FromStr>(variable: &str) -> Result<Option<T>, Errno> {
    let parse = |text: OsString| text.to_string_lossy().parse().map_err(|_| Errno::INVAL);
    process::trusted_variable(variable).map(parse).transpose()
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
