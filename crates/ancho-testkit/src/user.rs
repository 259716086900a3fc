//! Who a test's commands run as.

use std::os::fd::AsFd;
use std::os::unix::fs::{fchown, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{getegid, geteuid};

/// A user and group id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    /// The user id.
    pub uid: u32,
    /// The group id.
    pub gid: u32,
}

impl User {
    /// The superuser.
    pub const ROOT: User = User { uid: 0, gid: 0 };

    /// Debian's idle `games` account. `nobody` would not do: a user namespace shows every
    /// unmapped id as nobody's, which would hide a wrong mapping.
    const GAMES: User = User { uid: 5, gid: 60 };

    /// Whoever runs the tests.
    pub fn current() -> User {
        User {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
        }
    }

    /// Whoever runs the tests or, in root's place, an unprivileged account, which
    /// `ANCHO_TEST_USER=UID:GID` may name.
    pub fn ordinary() -> User {
        match (User::current(), std::env::var("ANCHO_TEST_USER")) {
            (user, _) if !user.is_root() => user,
            (_, Ok(ids)) => User::parse(&ids).expect("ANCHO_TEST_USER to be UID:GID, not root's"),
            _ => User::GAMES,
        }
    }

    fn parse(ids: &str) -> Option<User> {
        let (uid, gid) = ids.split_once(':')?;
        let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
        (uid != 0).then_some(User { uid, gid })
    }

    /// Whether this is the superuser.
    pub fn is_root(self) -> bool {
        self.uid == 0
    }

    /// Makes `command` run as this user, with no supplementary groups if that is a change.
    pub fn impersonate(self, command: &mut Command) {
        if self != User::current() {
            command.uid(self.uid).gid(self.gid);
        }
    }

    /// Makes this user the owner of `path`.
    pub fn own(self, path: impl AsRef<Path>) {
        lchown(path, Some(self.uid), Some(self.gid)).unwrap();
    }

    /// Makes this user the owner of a pipe or terminal, so that `/dev/stdout` can reopen it.
    pub fn own_descriptor(self, descriptor: impl AsFd) {
        fchown(descriptor, Some(self.uid), Some(self.gid)).unwrap();
    }
}
