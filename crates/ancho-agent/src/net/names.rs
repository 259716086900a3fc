//! Which names stand for which addresses.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ancho_policy::{Network, Protocol, is_public};

use super::NetworkSetup;

/// Past this many addresses, those that were learnt first are forgotten.
const MOST_ADDRESSES: usize = 16_384;
const MOST_NAMES_EACH: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Names {
    /// What the hosts file says, once it has been needed.
    hosts: Option<BTreeMap<IpAddr, Vec<String>>>,
    /// What the resolver has answered, and what it had before it last made room.
    learnt: BTreeMap<IpAddr, Vec<String>>,
    older: BTreeMap<IpAddr, Vec<String>>,
}

/// What is known of one address.
pub(super) struct Known {
    /// The names whose grants count for it, the latest last.
    pub(super) trusted: Vec<String>,
    was_answered: bool,
}

impl Known {
    /// Whether a UDP `connect` to `address` is a C library ranking the results of a lookup. That
    /// sends nothing, and the program does not miss it.
    pub(super) fn is_sorting(&self, network: &Network, address: SocketAddr) -> bool {
        address.port() == 0
            || (self.was_answered || !self.trusted.is_empty())
                && network.allows_connect(Protocol::Tcp, address, &self.trusted)
    }
}

fn parse_hosts(text: &str) -> BTreeMap<IpAddr, Vec<String>> {
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let mut hosts =
        BTreeMap::from(loopback.map(|address: IpAddr| (address, vec!["localhost".to_owned()])));
    for line in text.lines() {
        let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
            let names = words.map(|name| name.trim_end_matches('.').to_ascii_lowercase());
            hosts
                .entry(address.to_canonical())
                .or_default()
                .extend(names);
        }
    }
    // The first name of an address is its own, and the one to suggest.
    hosts.values_mut().for_each(|names| names.reverse());
    hosts
}

impl Names {
    fn hosts(&mut self, setup: &NetworkSetup) -> &BTreeMap<IpAddr, Vec<String>> {
        self.hosts.get_or_insert_with(|| parse_hosts(&setup.hosts))
    }

    pub(super) fn of(&mut self, setup: &NetworkSetup, address: IpAddr) -> Known {
        let mut trusted = self.hosts(setup).get(&address).cloned().unwrap_or_default();
        let answered = [&self.older, &self.learnt].map(|answers| answers.get(&address));
        if is_public(address) {
            trusted.extend(answered.into_iter().flatten().flatten().cloned());
        }
        Known {
            trusted,
            was_answered: answered.iter().any(Option::is_some),
        }
    }

    /// The addresses that the hosts file gives `name`.
    pub(super) fn listed(&mut self, setup: &NetworkSetup, name: &str) -> Vec<IpAddr> {
        let entries = self.hosts(setup).iter();
        let named = entries.filter(|(_, names)| names.iter().any(|own| own == name));
        named.map(|(address, _)| *address).collect()
    }

    pub(super) fn learn(&mut self, name: &str, address: IpAddr) {
        if self.learnt.len() >= MOST_ADDRESSES / 2 {
            self.older = std::mem::take(&mut self.learnt);
        }
        let names = self.learnt.entry(address.to_canonical()).or_default();
        names.retain(|other| other != name);
        if names.len() == MOST_NAMES_EACH {
            names.remove(0);
        }
        names.push(name.to_owned());
    }
}
