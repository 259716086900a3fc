//! A connection's limits: for each aspect, a list that can only shrink.

use std::collections::BTreeMap;
use std::ffi::CString;

use serde::{Deserialize, Serialize};

use crate::{ENOTCAPABLE, Errno};

/// What a list of [`Item`]s limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Aspect {
    /// The services that can be opened, as words.
    Services,
    /// The kinds of request, as words. For hosts they are `NAME2ADDR`, `ADDR2NAME`, those two after
    /// `DEPRECATED_`, `CONNECT`, `CONNECTDNS` and `BIND`. For accounts they are C's function names.
    Operations,
    /// The fields of an account that are shown, as words such as `pw_name`.
    Fields,
    /// The accounts that are shown, by word or number.
    Accounts,
    /// The address families that names resolve to, as numbers.
    NameFamilies,
    /// The address families that can be named, as numbers.
    AddressFamilies,
    /// The names that can be resolved.
    Names,
    /// The addresses that can be named.
    Addresses,
    /// The addresses that can be connected to.
    Connect,
    /// The addresses that can be bound.
    Bind,
}

/// One thing that a limit allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Item {
    /// A name.
    Word(Vec<u8>),
    /// An id or a family.
    Number(i64),
    /// A `struct sockaddr`.
    Address(Vec<u8>),
    /// A host and a service. One that is absent stands for any.
    Name(Option<CString>, Option<CString>),
}

/// The part of a `struct sockaddr` that says where it leads: its family, port and address.
pub(super) fn destination(address: &[u8]) -> (Option<i32>, &[u8], &[u8]) {
    let family = address
        .first_chunk()
        .map(|bytes| u16::from_ne_bytes(*bytes).into());
    match (family, address.len()) {
        (Some(libc::AF_INET), 8..) => (family, &address[2..4], &address[4..8]),
        (Some(libc::AF_INET6), 28..) => (family, &address[2..4], &address[8..28]),
        (Some(libc::AF_UNIX), 3..) if address[2] != 0 => {
            let path = address[2..].split(|byte| *byte == 0).next();
            (family, &[], path.unwrap_or_default())
        }
        _ => (family, &[], address),
    }
}

impl Item {
    pub(super) fn covers(&self, other: &Item, aspect: Aspect) -> bool {
        match (self, other) {
            (Item::Name(host, service), Item::Name(other_host, other_service)) => {
                (host.is_none() || host == other_host)
                    && (service.is_none() || service == other_service)
            }
            (Item::Address(own), Item::Address(other)) => {
                let (own, other) = (destination(own), destination(other));
                own == other || aspect == Aspect::Addresses && (own.0, own.2) == (other.0, other.2)
            }
            _ => self == other,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Limits(BTreeMap<Aspect, Vec<Item>>);

impl Limits {
    pub fn is_set(&self, aspect: Aspect) -> bool {
        self.0.contains_key(&aspect)
    }

    pub fn allow(&self, aspect: Aspect, item: &Item) -> bool {
        self.0
            .get(&aspect)
            .is_none_or(|items| items.iter().any(|allowed| allowed.covers(item, aspect)))
    }

    pub fn allow_word(&self, aspect: Aspect, word: impl AsRef<[u8]>) -> bool {
        self.allow(aspect, &Item::Word(word.as_ref().to_vec()))
    }

    /// Whether a new limit on the network's operations repeats each list that bounds one of them.
    /// Without the list it would ask for more than there is.
    pub fn are_restated(&self, limits: &[(Aspect, Vec<Item>)]) -> bool {
        let list = |wanted| limits.iter().find(|(aspect, _)| *aspect == wanted);
        let keeps = |operation: &str| {
            let is_it = |item: &Item| matches!(item, Item::Word(word) if word.ends_with(operation.as_bytes()));
            list(Aspect::Operations).is_some_and(|(_, operations)| operations.iter().any(is_it))
        };
        self.0.keys().all(|aspect| {
            let operation = match aspect {
                Aspect::Names | Aspect::NameFamilies => "NAME2ADDR",
                Aspect::Addresses | Aspect::AddressFamilies => "ADDR2NAME",
                Aspect::Connect => "CONNECT",
                Aspect::Bind => "BIND",
                _ => return true,
            };
            !keeps(operation) || list(*aspect).is_some()
        })
    }

    pub fn restrict(&mut self, limits: Vec<(Aspect, Vec<Item>)>) -> Result<(), Errno> {
        for (aspect, items) in &limits {
            require(items.iter().all(|item| self.allow(*aspect, item)))?;
        }
        self.0.extend(limits);
        Ok(())
    }
}

pub(super) fn require(allowed: bool) -> Result<(), Errno> {
    if allowed { Ok(()) } else { Err(ENOTCAPABLE) }
}
