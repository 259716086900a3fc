//! `system.pwd` and `system.grp`: the databases of users and groups.

use std::ffi::{CStr, CString};
use std::vec;

use ancho_sys::cap::names::{self, Key};
use serde::{Deserialize, Serialize};

use super::limits::{Limits, require};
use super::server::{Answer, Service, Session};
use super::{Aspect, Casper, Item, Request};
use crate::Errno;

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
    users: Option<vec::IntoIter<names::User>>,
    groups: Option<vec::IntoIter<names::Group>>,
}

pub(super) fn answer(session: &mut Session, command: &str, query: &Query) -> Result<Answer, Errno> {
    let (key, for_users, for_groups): (_, &[&str], &[&str]) = match query {
        Query::Name(name) => (Key::Name(name), &["getpwnam"], &["getgrnam"]),
        Query::Id(id) => (Key::Id(*id), &["getpwuid"], &["getgrgid"]),
        Query::Next => (Key::All, &["getpwent"], &["getgrent"]),
        Query::Rewind => (
            Key::All,
            &["setpwent", "setpassent", "endpwent"],
            &["setgrent", "setgroupent", "endgrent"],
        ),
    };
    let (limits, of_users) = (&session.limits, session.service == Service::Users);
    let suitable = if of_users { for_users } else { for_groups };
    require(
        suitable.contains(&command.trim_end_matches("_r"))
            && limits.allow_word(Aspect::Operations, command),
    )?;
    if matches!(query, Query::Rewind) {
        session.listing = Listing::default();
        return Answer::value(None::<()>);
    }
    let shown = |name: &CString, id: u32| {
        limits.allow_word(Aspect::Accounts, name.as_bytes())
            || limits.allow(Aspect::Accounts, &Item::Number(id.into()))
    };
    let mut single = Listing::default();
    let listing = if matches!(query, Query::Next) {
        &mut session.listing
    } else {
        &mut single
    };
    if of_users {
        let users = listing
            .users
            .get_or_insert_with(|| names::users(key).into_iter());
        let found = users.find(|([id, _], [name, ..])| shown(name, *id));
        Answer::value(found.map(|found| user(limits, found)))
    } else {
        let groups = listing
            .groups
            .get_or_insert_with(|| names::groups(key).into_iter());
        let found = groups.find(|(id, [name, _], _)| shown(name, *id));
        Answer::value(found.map(|found| group(limits, found)))
    }
}

fn field<T: Default>(limits: &Limits, name: &str, value: T) -> T {
    if limits.allow_word(Aspect::Fields, name) {
        value
    } else {
        T::default()
    }
}

fn id_field(limits: &Limits, name: &str, id: u32) -> u32 {
    field(limits, name, Some(id)).unwrap_or(u32::MAX)
}

fn user(
    limits: &Limits,
    ([id, group], [name, password, comment, home, shell]): names::User,
) -> User {
    User {
        name: field(limits, "pw_name", name),
        password: field(limits, "pw_passwd", password),
        id: id_field(limits, "pw_uid", id),
        group: id_field(limits, "pw_gid", group),
        comment: field(limits, "pw_gecos", comment),
        home: field(limits, "pw_dir", home),
        shell: field(limits, "pw_shell", shell),
    }
}

fn group(limits: &Limits, (id, [name, password], members): names::Group) -> Group {
    Group {
        name: field(limits, "gr_name", name),
        password: field(limits, "gr_passwd", password),
        id: id_field(limits, "gr_gid", id),
        members: field(limits, "gr_mem", members),
    }
}
