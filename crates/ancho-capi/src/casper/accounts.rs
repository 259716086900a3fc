//! `<casper/cap_pwd.h>` and `<casper/cap_grp.h>`.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use ancho_cap::Errno;
use ancho_cap::casper::{Aspect, Casper, Group, Query, User};
use libc::{group, passwd};

use super::packing::{Kept, Packer};
use super::{Handle, casper, numbers, words};
use crate::convert::{Out, Text, given, or, status, store};

/// An account, and the structure that C knows it as.
trait Account: Sized + Send + 'static {
    type Entry;

    fn find(casper: &Casper, command: &str, query: Query) -> Result<Option<Self>, Errno>;
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Self::Entry, Errno>;
    fn keep(&self) -> *mut Self::Entry;
}

impl Account for User {
    type Entry = passwd;

    fn find(casper: &Casper, command: &str, query: Query) -> Result<Option<User>, Errno> {
        casper.user(command, query)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<passwd, Errno> {
        Ok(passwd {
            pw_name: packer.text(&self.name)?,
            pw_passwd: packer.text(&self.password)?,
            pw_uid: self.id,
            pw_gid: self.group,
            pw_gecos: packer.text(&self.comment)?,
            pw_dir: packer.text(&self.home)?,
            pw_shell: packer.text(&self.shell)?,
        })
    }

    fn keep(&self) -> *mut passwd {
        thread_local!(static KEPT: Kept<passwd> = const { Kept::new() });
        KEPT.with(|kept| kept.keep(|packer| self.pack(packer)))
    }
}

impl Account for Group {
    type Entry = group;

    fn find(casper: &Casper, command: &str, query: Query) -> Result<Option<Group>, Errno> {
        casper.group(command, query)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<group, Errno> {
        Ok(group {
            gr_name: packer.text(&self.name)?,
            gr_passwd: packer.text(&self.password)?,
            gr_gid: self.id,
            gr_mem: packer.texts(&self.members)?,
        })
    }

    fn keep(&self) -> *mut group {
        thread_local!(static KEPT: Kept<group> = const { Kept::new() });
        KEPT.with(|kept| kept.keep(|packer| self.pack(packer)))
    }
}

/// Asks as the function `function`, whose name has the prefix `cap_`.
fn find<A: Account>(
    channel: Handle<'_>,
    function: &str,
    query: Result<Query, Errno>,
) -> Result<Option<A>, Errno> {
    let (channel, query) = (given(channel)?, query?);
    if matches!(query, Query::Next | Query::Rewind)
        && let Some(unread) = channel.unread().take()
        && let (Query::Next, Ok(account)) = (&query, unread.downcast())
    {
        return Ok(Some(*account));
    }
    A::find(&channel.casper, function.trim_start_matches("cap_"), query)
}

/// Ends a reentrant function, whose result is the error's number. An entry that does not fit stays
/// the next of the channel that is `walking` the list, for a retry with more room.
///
/// # Safety
///
/// There must be `room` bytes at `buffer`.
unsafe fn pack_into<A: Account>(
    found: Result<Option<A>, Errno>,
    walking: Handle<'_>,
    entry: Out<'_, A::Entry>,
    buffer: *mut c_char,
    room: usize,
    result: Out<'_, *mut A::Entry>,
) -> c_int {
    let packed = found.and_then(|found| {
        let Some(account) = found else {
            return Ok(null_mut());
        };
        // SAFETY: the caller vouches for the buffer.
        let mut packer = Packer(given(unsafe {
            std::ptr::slice_from_raw_parts_mut(buffer.cast(), room).as_mut()
        })?);
        let packed = account.pack(&mut packer);
        if let (Err(_), Some(channel)) = (&packed, walking) {
            *channel.unread() = Some(Box::new(account));
        }
        Ok(std::ptr::from_mut(given(entry)?.write(packed?)))
    });
    store(result, packed.unwrap_or(null_mut()));
    packed.err().map_or(0, Errno::raw_os_error)
}

fn by_name(name: Text) -> Result<Query, Errno> {
    Ok(Query::Name(name.required()?.to_owned()))
}

/// Defines each look-up in its plain and its reentrant form.
macro_rules! lookups {
    ($($account:ty: $plain:ident, $reentrant:ident($($key:ident: $type:ty)?) => $query:expr;)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $plain(channel: Handle<'_> $(, $key: $type)?) -> *mut <$account as Account>::Entry {
            let found = find::<$account>(channel, stringify!($plain), $query);
            or(null_mut(), || Ok(found?.map_or(null_mut(), |account| account.keep())))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $reentrant(
            channel: Handle<'_>,
            $($key: $type,)?
            entry: Out<'_, <$account as Account>::Entry>,
            buffer: *mut c_char,
            room: usize,
            result: Out<'_, *mut <$account as Account>::Entry>,
        ) -> c_int {
            let query = $query;
            let walking = channel.filter(|_| matches!(query, Ok(Query::Next)));
            let found = find::<$account>(channel, stringify!($reentrant), query);
            // SAFETY: by the contract the buffer has that room.
            unsafe { pack_into(found, walking, entry, buffer, room, result) }
        }
    )+};
}

lookups! {
    User: cap_getpwent, cap_getpwent_r() => Ok(Query::Next);
    User: cap_getpwnam, cap_getpwnam_r(name: Text) => by_name(name);
    User: cap_getpwuid, cap_getpwuid_r(id: u32) => Ok(Query::Id(id));
    Group: cap_getgrent, cap_getgrent_r() => Ok(Query::Next);
    Group: cap_getgrnam, cap_getgrnam_r(name: Text) => by_name(name);
    Group: cap_getgrgid, cap_getgrgid_r(id: u32) => Ok(Query::Id(id));
}

/// Defines functions that go back to the list's start, and return 1 if they did. The headers
/// declare some as `void`.
macro_rules! rewinds {
    ($($account:ty: $name:ident($($unused:ty)?);)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(channel: Handle<'_> $(, _: $unused)?) -> c_int {
            or(0, || find::<$account>(channel, stringify!($name), Ok(Query::Rewind)).map(|_| 1))
        }
    )+};
}

rewinds! {
    User: cap_setpwent();
    User: cap_setpassent(c_int);
    User: cap_endpwent();
    Group: cap_setgrent();
    Group: cap_setgroupent(c_int);
    Group: cap_endgrent();
}

/// Defines functions that limit an aspect to some words and, if they take them, some ids.
macro_rules! limits {
    ($($name:ident($($ids:ident, $id_count:ident)?) => $aspect:ident;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(channel: Handle<'_>, names: *const Text, count: usize $(, $ids: *const u32, $id_count: usize)?) -> c_int {
            status(|| {
                // SAFETY: by the contract each array has the length beside it.
                let items = unsafe { [words(names, count)? $(, numbers($ids, $id_count)?)?] };
                casper(channel)?.restrict(&[(Aspect::$aspect, items.concat())])
            })
        }
    )+};
}

limits! {
    cap_pwd_limit_cmds() => Operations;
    cap_pwd_limit_fields() => Fields;
    cap_pwd_limit_users(ids, id_count) => Accounts;
    cap_grp_limit_cmds() => Operations;
    cap_grp_limit_fields() => Fields;
    cap_grp_limit_groups(ids, id_count) => Accounts;
}
