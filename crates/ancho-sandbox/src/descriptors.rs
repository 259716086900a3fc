//! The descriptors that a program starts with.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use ancho_agent::{Identity, Inherited};
use ancho_plan::host::Descriptor;
use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::file::duplicate_number;
use rustix::stdio::{stderr, stdin, stdout};

use crate::relay::Relay;
use crate::{Command, Error};

/// The program's descriptors, by the number that it will know each by.
#[derive(Debug)]
pub(crate) struct Descriptors(BTreeMap<RawFd, (OwnedFd, Descriptor)>);

/// The descriptors of one launch.
#[derive(Default)]
pub(crate) struct Handed {
    /// In the order of [`Descriptors::numbered`].
    pub(crate) descriptors: Vec<OwnedFd>,
    pub(crate) inherited: Vec<Inherited>,
    pub(crate) relays: Vec<Relay>,
}

impl Descriptors {
    pub(crate) fn gather(command: &Command) -> Result<Descriptors, Error> {
        let mut inherited = command.policy.keep_fds.clone();
        // Each is looked for before any is copied, since a copy could take a missing one's number.
        for &number in &inherited {
            duplicate_number(number).map_err(|errno| {
                Error::cannot(format_args!("keep descriptor {number}"), errno).with_help(format!(
                    "open it for ancho, as in: ancho run --keep-fd {number} ... {number}<FILE"
                ))
            })?;
        }
        for (number, stream) in (0..).zip([stdin(), stdout(), stderr()]) {
            // `FD_CLOEXEC` marks a stream that was closed at the start. A nested sandbox has only the
            // streams that its own ancho had.
            if command.nested.is_none()
                && rustix::io::fcntl_getfd(stream).is_ok_and(|it| it.is_empty())
            {
                inherited.push(number);
            }
        }
        let mut all = Descriptors(BTreeMap::new());
        for number in inherited {
            if !command.descriptors.contains_key(&number) {
                all.add(number, duplicate_number(number), None)?;
            }
        }
        for (number, (fd, rights)) in &command.descriptors {
            all.add(*number, rustix::io::fcntl_dupfd_cloexec(fd, 3), *rights)?;
        }
        Ok(all)
    }

    fn add(
        &mut self,
        number: RawFd,
        fd: Result<OwnedFd, Errno>,
        rights: Option<Rights>,
    ) -> Result<(), Error> {
        let cannot = |errno| match errno {
            Errno::PERM => Error::refused(format!(
                "cannot limit descriptor {number}: it is open for more than its rights allow"
            ))
            .with_help("open the file with only those rights, and with O_APPEND to append"),
            _ => Error::cannot(format_args!("pass descriptor {number}"), errno),
        };
        let fd = fd.map_err(cannot)?;
        let facts = Descriptor::of(fd.as_fd(), rights).map_err(cannot)?;
        self.0.insert(number, (fd, facts));
        Ok(())
    }

    pub(crate) fn facts(&self) -> BTreeMap<RawFd, Descriptor> {
        self.0
            .iter()
            .map(|(number, (_, facts))| (*number, facts.clone()))
            .collect()
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.0.values().any(|(_, facts)| facts.terminal().is_some())
    }

    /// The descriptor with a number from [`Descriptors::facts`].
    pub(crate) fn get(&self, number: RawFd) -> BorrowedFd<'_> {
        self.0[&number].0.as_fd()
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (RawFd, BorrowedFd<'_>)> {
        self.0.iter().map(|(number, (fd, _))| (*number, fd.as_fd()))
    }

    /// Copies the descriptors for a launch.
    ///
    /// Landlock lets `/proc/self/fd` open a pipe for reading, which would take what others write
    /// to it. Unless the agent makes every open, the program is given `own_pipes` instead.
    pub(crate) fn hand_over(&self, own_pipes: bool) -> Result<Handed, Errno> {
        let mut handed = Handed::default();
        for (fd, facts) in self.0.values() {
            let (identity, rights) = (Identity::from(&rustix::fs::fstat(fd)?), facts.rights);
            handed.inherited.push(Inherited { identity, rights });
        }
        // Descriptors of one pipe share one relay, which keeps their output in order.
        let mut relayed: Vec<(Identity, OwnedFd)> = Vec::new();
        for ((fd, facts), Inherited { identity, .. }) in self.0.values().zip(&handed.inherited) {
            let mut same = handed
                .inherited
                .iter()
                .filter(|it| it.identity == *identity);
            let is_relayed = own_pipes
                && facts.kind.is_fifo()
                && facts.is_anonymous
                && !same.any(|it| it.rights.contains(Rights::READ));
            if is_relayed && !relayed.iter().any(|(known, _)| known == identity) {
                let (relay, writer) = Relay::to(fd.as_fd())?;
                handed.relays.push(relay);
                relayed.push((*identity, writer));
            }
            let own = relayed.iter().find(|(known, _)| known == identity);
            let fd = own.map_or(fd, |(_, writer)| writer);
            handed
                .descriptors
                .push(rustix::io::fcntl_dupfd_cloexec(fd, 3)?);
        }
        Ok(handed)
    }
}
