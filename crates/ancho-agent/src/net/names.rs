//! Which names may be looked up, and which addresses they stand for.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use ancho_nss::LookupError;
use ancho_policy::{Host, NetworkAccess, Protocol, Rights, Target, is_public};

use super::Network;
use crate::lock;

/// Past this many addresses, those that were learnt first are forgotten.
const MOST_ADDRESSES: usize = 16_384;
const MOST_NAMES_EACH: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Names {
    /// What the hosts file says.
    hosts: BTreeMap<IpAddr, Vec<String>>,
    /// What the name server has answered, and what it had before it last made room.
    learnt: BTreeMap<IpAddr, Vec<String>>,
    older: BTreeMap<IpAddr, Vec<String>>,
}

/// What is known of one address.
pub struct Known {
    /// The address, with the port that is wanted.
    pub address: SocketAddr,
    /// The names whose grants count for it, the latest last.
    pub trusted: Vec<String>,
    /// The names for which the name server has given it, whether or not their grants count.
    pub answered: Vec<String>,
}

impl Known {
    /// Whether a UDP `connect` to it is `getaddrinfo` sorting its results. That sends
    /// nothing and the program does not miss it, so its refusal is not reported.
    pub(super) fn is_sorting(&self, policy: &ancho_policy::Network) -> bool {
        self.address.port() == 0
            || (!self.answered.is_empty() || !self.trusted.is_empty())
                && policy.allows_connect(Protocol::Tcp, self.address, &self.trusted)
    }
}

impl Names {
    /// Knows `localhost` and what `hosts_file` says.
    pub(super) fn new(hosts_file: &str) -> Names {
        let mut names = Names::default();
        for address in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
            names.hosts.insert(address, vec!["localhost".to_owned()]);
        }
        for line in hosts_file.lines() {
            let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
            if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
                let listed = names.hosts.entry(address.to_canonical()).or_default();
                listed.extend(words.map(|name| name.trim_end_matches('.').to_ascii_lowercase()));
            }
        }
        // The first name of an address is its own, and the one to suggest.
        for listed in names.hosts.values_mut() {
            listed.reverse();
        }
        names
    }

    pub(super) fn of(&self, address: SocketAddr) -> Known {
        let mut trusted = self.hosts.get(&address.ip()).cloned().unwrap_or_default();
        let answered = [&self.older, &self.learnt].map(|answers| answers.get(&address.ip()));
        let answered = Vec::from_iter(answered.into_iter().flatten().flatten().cloned());
        if is_public(address.ip()) {
            trusted.extend(answered.iter().cloned());
        }
        Known {
            address,
            trusted,
            answered,
        }
    }

    /// The addresses that the hosts file gives `name`.
    fn listed(&self, name: &str) -> Vec<IpAddr> {
        let entries = self.hosts.iter();
        let named = entries.filter(|(_, names)| names.iter().any(|own| own == name));
        named.map(|(address, _)| *address).collect()
    }

    fn learn(&mut self, name: &str, address: IpAddr) {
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

impl Network {
    /// The addresses in `family` of the name with these labels. One that `thread` may not look up is
    /// not found. With `AF_UNSPEC` it only decides, and gives no address.
    pub fn resolve(
        &self,
        thread: i32,
        labels: &[&[u8]],
        family: i32,
    ) -> Result<Vec<IpAddr>, LookupError> {
        // A label with a dot or an escape in it would be read as another name.
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        if labels.is_empty() || !labels.iter().copied().flatten().all(is_plain) {
            return Err(LookupError::NotFound);
        }
        let name = String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase();
        let is_granted = self.setup.policy.allows_lookup(&name);
        if !self.permits(thread, &NetworkAccess::Lookup(name.clone()), is_granted) {
            return Err(LookupError::NotFound);
        }
        if family == libc::AF_UNSPEC {
            return Ok(Vec::new());
        }
        let mut addresses = lock(&self.names).listed(&name);
        if addresses.is_empty() {
            addresses = match self.setup.proxy.as_ref().and_then(|it| it.stand_in(&name)) {
                Some(stand_in) => vec![stand_in],
                None => self.look_up(&name)?,
            };
        }
        addresses.retain(|address| address.is_ipv4() == (family == libc::AF_INET));
        for address in &addresses {
            lock(&self.names).learn(&name, *address);
        }
        Ok(addresses)
    }

    /// The addresses at which the proxy may reach `name`, given that it is granted on `port`.
    pub fn addresses_of(&self, name: &str, port: u16) -> Vec<IpAddr> {
        let listed = lock(&self.names).listed(name);
        if !listed.is_empty() {
            return listed;
        }
        let (policy, mut found) = (&self.setup.policy, self.look_up(name).unwrap_or_default());
        if !policy.factory_allows(libc::AF_INET, libc::SOCK_STREAM, Rights::CONNECT) {
            let is_granted = |it| policy.allows_connect(Protocol::Tcp, (it, port).into(), &[]);
            found.retain(|address| is_public(*address) || is_granted(*address));
        }
        found
    }

    /// Asks the host.
    fn look_up(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        // The host's search domains would take a name of the program's choosing out of its wildcard.
        let is_named = |it: &Target| matches!(it, Target::Internet { host: Host::Name(own), .. } if own == name);
        let may_search = !name.contains('.') || self.setup.policy.connect.iter().any(is_named);
        let dot = if may_search { "" } else { "." };
        let mut found = ancho_nss::addresses(&format!("{name}{dot}"))?;
        // The sandbox cannot find out for itself that IPv6 has no route, and would try it first.
        if found.iter().any(IpAddr::is_ipv4) {
            let route = |address| UdpSocket::bind("[::]:0")?.connect((address, 1));
            found.retain(|address| address.is_ipv4() || route(*address).is_ok());
        }
        Ok(found)
    }
}
