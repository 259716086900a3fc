//! `system.pwd` and `system.grp`: the databases of users and groups.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::vec;

use nix::unistd;
use serde::{Deserialize, Serialize};

use super::limits::{Limits, require};
use super::server::{Answer, Service, Session};
use super::{Aspect, Casper, Item, Request};
use crate::Errno;
use crate::sys::names;

/// A user. A field that is not shown is empty, or `u32::MAX`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    /// `pw_name`.
    pub name: CString,
    /// `pw_passwd`.
    pub password: CString,
    /// `pw_uid`.
    pub id: u32,
    /// `pw_gid`.
    pub group: u32,
    /// `pw_gecos`.
    pub comment: CString,
    /// `pw_dir`.
    pub home: CString,
    /// `pw_shell`.
    pub shell: CString,
}

/// A group. A field that is not shown is empty, or `u32::MAX`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// `gr_name`.
    pub name: CString,
    /// `gr_passwd`.
    pub password: CString,
    /// `gr_gid`.
    pub id: u32,
    /// `gr_mem`.
    pub members: Vec<CString>,
}

/// Which account is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// The one with this name.
    Name(CString),
    /// The one with this id.
    Id(u32),
    /// The next in the list.
    Next,
    /// None, but the list starts again.
    Rewind,
}

impl Casper {
    /// Asks `system.pwd`, as the C function `command` does.
    pub fn user(&self, command: &str, query: Query) -> Result<Option<User>, Errno> {
        self.ask(&Request::Accounts(command.to_owned(), query))
    }

    /// Asks `system.grp`, as the C function `command` does.
    pub fn group(&self, command: &str, query: Query) -> Result<Option<Group>, Errno> {
        self.ask(&Request::Accounts(command.to_owned(), query))
    }

    /// `getpwnam`.
    pub fn user_by_name(&self, name: &CStr) -> Result<Option<User>, Errno> {
        self.user("getpwnam", Query::Name(name.to_owned()))
    }

    /// `getpwuid`.
    pub fn user_by_id(&self, id: u32) -> Result<Option<User>, Errno> {
        self.user("getpwuid", Query::Id(id))
    }

    /// `getgrnam`.
    pub fn group_by_name(&self, name: &CStr) -> Result<Option<Group>, Errno> {
        self.group("getgrnam", Query::Name(name.to_owned()))
    }

    /// `getgrgid`.
    pub fn group_by_id(&self, id: u32) -> Result<Option<Group>, Errno> {
        self.group("getgrgid", Query::Id(id))
    }
}

/// The entries that a walk through a database has yet to reach. They are read once, at its start.
#[derive(Clone, Default)]
pub(super) struct Listing {
    users: Option<vec::IntoIter<unistd::User>>,
    groups: Option<vec::IntoIter<unistd::Group>>,
}

pub(super) fn answer(session: &mut Session, command: &str, query: &Query) -> Result<Answer, Errno> {
    let (for_users, for_groups): (&[&str], &[&str]) = match query {
        Query::Name(_) => (&["getpwnam"], &["getgrnam"]),
        Query::Id(_) => (&["getpwuid"], &["getgrgid"]),
        Query::Next => (&["getpwent"], &["getgrent"]),
        Query::Rewind => (
            &["setpwent", "setpassent", "endpwent"],
            &["setgrent", "setgroupent", "endgrent"],
        ),
    };
    let (limits, of_users) = (&session.limits, session.service == Service::Users);
    let suitable = if of_users { for_users } else { for_groups };
    require(suitable.contains(&command.trim_end_matches("_r")))?;
    require(limits.allow_word(Aspect::Operations, command))?;
    let shown = |name: &str, id: u32| {
        limits.allow_word(Aspect::Accounts, name)
            || limits.allow(Aspect::Accounts, &Item::Number(id.into()))
    };
    let shows_user = |user: &unistd::User| shown(&user.name, user.uid.as_raw());
    let shows_group = |group: &unistd::Group| shown(&group.name, group.gid.as_raw());
    let failed = |errno: nix::Error| Errno::from_raw_os_error(errno as i32);
    if matches!(query, Query::Rewind) {
        session.listing = Listing::default();
    }
    let Listing { users, groups } = &mut session.listing;
    if of_users {
        let all = || names::all_users().into_iter();
        let found = match query {
            Query::Name(name) => unistd::User::from_name(&name.to_string_lossy()),
            Query::Id(id) => unistd::User::from_uid((*id).into()),
            Query::Next => Ok(users.get_or_insert_with(all).find(shows_user)),
            Query::Rewind => Ok(None),
        };
        let found = found.map_err(failed)?.filter(shows_user);
        Answer::value(found.map(|found| user(limits, &found)))
    } else {
        let all = || names::all_groups().into_iter();
        let found = match query {
            Query::Name(name) => unistd::Group::from_name(&name.to_string_lossy()),
            Query::Id(id) => unistd::Group::from_gid((*id).into()),
            Query::Next => Ok(groups.get_or_insert_with(all).find(shows_group)),
            Query::Rewind => Ok(None),
        };
        let found = found.map_err(failed)?.filter(shows_group);
        Answer::value(found.map(|found| group(limits, &found)))
    }
}

fn text_field(limits: &Limits, name: &str, text: &[u8]) -> CString {
    let shown = limits.allow_word(Aspect::Fields, name);
    CString::new(if shown { text } else { b"" }).unwrap_or_default()
}

fn id_field(limits: &Limits, name: &str, id: u32) -> u32 {
    let shown = limits.allow_word(Aspect::Fields, name);
    if shown { id } else { u32::MAX }
}

fn user(limits: &Limits, user: &unistd::User) -> User {
    User {
        name: text_field(limits, "pw_name", user.name.as_bytes()),
        password: text_field(limits, "pw_passwd", user.passwd.as_bytes()),
        id: id_field(limits, "pw_uid", user.uid.as_raw()),
        group: id_field(limits, "pw_gid", user.gid.as_raw()),
        comment: text_field(limits, "pw_gecos", user.gecos.as_bytes()),
        home: text_field(limits, "pw_dir", user.dir.as_os_str().as_bytes()),
        shell: text_field(limits, "pw_shell", user.shell.as_os_str().as_bytes()),
    }
}

fn group(limits: &Limits, group: &unistd::Group) -> Group {
    let member = |name: &String| text_field(limits, "gr_mem", name.as_bytes());
    let members = group.mem.iter().map(member);
    Group {
        name: text_field(limits, "gr_name", group.name.as_bytes()),
        password: text_field(limits, "gr_passwd", group.passwd.as_bytes()),
        id: id_field(limits, "gr_gid", group.gid.as_raw()),
        members: members.filter(|name| !name.is_empty()).collect(),
    }
}
