//! What a run did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use ancho_policy::{Authority, Host, NetworkAccess, Ports, Protocol, Rights, Target};
use ancho_sandbox::watch::{Access, Act, Denial, Flag, Observer};

use crate::util::lock;

/// How many bytes of paths are remembered.
const ROOM: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Recorder(Mutex<Record>);

#[derive(Default)]
pub(super) struct Record {
    /// The rights that were used at each path.
    pub(super) files: BTreeMap<PathBuf, Rights>,
    /// What takes a flag of its own.
    others: BTreeSet<Flag>,
    bytes: usize,
    pub(super) is_cut_short: bool,
}

impl Recorder {
    pub(super) fn take(&self) -> Record {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Record {
    fn has_room_for(&mut self, length: usize) -> bool {
        self.bytes = self.bytes.saturating_add(length);
        self.is_cut_short = self.bytes > ROOM;
        !self.is_cut_short
    }

    fn add_flag(&mut self, flag: &Flag) {
        if !self.others.contains(flag) && self.has_room_for(flag.value().len()) {
            self.others.insert(flag.clone());
        }
    }

    pub(super) fn flags(&self) -> Vec<Flag> {
        let reached = |wanted: &Host| self.reached().find(|(host, _)| *host == wanted);
        let narrowed = |flag: &Flag| {
            let Flag::Connect(Target::Internet {
                protocol,
                host,
                ports,
            }) = flag
            else {
                return Some(flag.clone());
            };
            let ports = match protocol {
                // The C library ranks a name's addresses by connecting to each, and sends nothing.
                Protocol::Udp
                    if *ports == 0.into()
                        || reached(host).is_some_and(|(_, own)| own == *ports) =>
                {
                    return None;
                }
                // A name was resolved. If it stood for a private address, that is what was reached.
                Protocol::Tcp if *ports == Ports::ANY => {
                    let first = reached(host).or(self.reached().next());
                    first.map_or(*ports, |(_, ports)| ports)
                }
                _ => *ports,
            };
            let (protocol, host) = (*protocol, host.clone());
            Some(Flag::Connect(Target::Internet {
                protocol,
                host,
                ports,
            }))
        };
        Flag::fewest(self.others.iter().filter_map(narrowed))
    }

    /// The hosts and ports of the run's TCP connections.
    fn reached(&self) -> impl Iterator<Item = (&Host, Ports)> {
        self.others.iter().filter_map(|flag| match flag {
            Flag::Connect(Target::Internet {
                protocol: Protocol::Tcp,
                host,
                ports,
            }) if *ports != Ports::ANY => Some((host, *ports)),
            _ => None,
        })
    }

    /// Whether `authority` leaves writable all that was changed and is within its sight.
    pub(super) fn could_write_under(&self, authority: &Authority) -> bool {
        self.files.iter().all(|(path, used)| {
            let held = authority.at(path).rights();
            Rights::READ_ONLY.contains(*used)
                || super::grants::is_dispensable(path)
                || held.contains(Rights::APPEND)
        })
    }
}

impl Observer for Recorder {
    /// Learning opens up neither the host's devices nor what `--http` refuses. The policy offers them.
    fn denied(&self, denial: &Denial) {
        if let Ok(flag) = &denial.remedy
            && (matches!(flag, Flag::Http(_))
                || (flag.path()).is_some_and(|path| path.starts_with("/dev") && !path.is_dir()))
        {
            lock(&self.0).add_flag(flag);
        }
    }

    fn wants_allowed(&self) -> bool {
        true
    }

    fn allowed(&self, access: &Access) {
        let mut record = lock(&self.0);
        if let Act::Network(access) = &access.act
            && *access != NetworkAccess::Socket
        {
            record.add_flag(&Flag::for_network(access));
        }
        if let Act::File { path, rights } = &access.act
            && (record.files.contains_key(path) || record.has_room_for(path.as_os_str().len()))
        {
            *record.files.entry(path.clone()).or_default() |= *rights;
        }
    }
}
