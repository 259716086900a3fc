//! ancho's end of the proxy: starts that process, hands it connections, and answers its questions.
//!
//! The agent has already decided that each connection's address is granted. Where a name or a
//! request must be checked too, the sandbox's socket is connected to a loopback port, and the proxy
//! gets the other end. The sandbox never holds a connection to the server, so without the proxy it
//! reaches nothing. Nothing here reads a byte that the sandbox sent.
//!
//! This crate is internal, and any of it may change in any release.

mod carrier;
mod process;
mod secrets;
mod trust;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ancho_agent::NetworkSetup;
use ancho_http::upstream::Upstreams;
use ancho_http::{Rule, Site, Usage};
use ancho_plan::Error;
use ancho_plan::text::shown;
use ancho_policy::{Host, Network, Ports, Protocol, Target};

use crate::carrier::Carrier;
use crate::process::Process;

/// The name under which this program is executed again to be the proxy.
pub const PROCESS_NAME: &str = "ancho-proxy";

/// Whether this program becomes the proxy when it is executed under that name.
pub static IS_BUILT_IN: AtomicBool = AtomicBool::new(false);

/// The ports on which a name grant means the name, besides those of the rules.
const WEB_PORTS: [u16; 2] = [80, 443];

/// 198.18.0.0/15 is set aside for benchmarks, and is not routed.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_STAND_INS: usize = 1 << 16;

/// The proxy of one run, and of the runs that are nested in it.
#[derive(Debug, Default)]
pub struct Link {
    rules: Vec<Rule>,
    /// The hosts of each secret. Only the proxy keeps the values.
    secrets: Vec<Usage>,
    socks: Option<ancho_policy::Proxy>,
    upstreams: Upstreams,
    /// Started with the run if the policy needs it, and otherwise by the first connection that
    /// does. It is never started again.
    process: OnceLock<Option<Arc<Process>>>,
    /// The variables that a nested run needs in order to trust the run's CA.
    trust_variables: OnceLock<trust::Variables>,
    stand_ins: Mutex<StandIns>,
    /// Every port at which one of the sandboxes has ever listened. No secret is sent there.
    pub own_ports: Arc<Mutex<BTreeSet<u16>>>,
}

/// The made-up addresses of the names that an upstream proxy resolves.
#[derive(Debug, Default)]
struct StandIns {
    addresses: BTreeMap<String, IpAddr>,
    names: BTreeMap<IpAddr, String>,
}

impl Link {
    /// Reads what `network` asks of a proxy, and starts nothing. `asks` says that more may be
    /// granted during the run.
    pub fn new(network: &Network, asks: bool) -> Result<Arc<Link>, Error> {
        let rule = |text: &String| {
            let bad = |error| Error::refused(format!("cannot use `{}`: {error}", shown(text)));
            text.parse().map_err(bad)
        };
        let mut link = Link {
            rules: network.http.iter().map(rule).collect::<Result<_, _>>()?,
            socks: network.socks.clone(),
            ..Link::default()
        };
        let secrets = secrets::merged(network)?.into_iter();
        link.secrets = secrets.map(|(usage, _)| usage).collect();
        if link.socks.is_none() && (asks || reaches_far_names(network)) {
            let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into());
            link.upstreams = Upstreams::read(variable).map_err(|error| {
                Error::refused(error.to_string()).with_help(
                    "write http://[USER:PASSWORD@]HOST:PORT, or the same with https or socks5",
                )
            })?;
        }
        Ok(Arc::new(link))
    }

    /// Whether the proxy answers for some host itself, so that the sandbox must trust its CA.
    pub fn opens_hosts(&self) -> bool {
        !self.rules.is_empty() || !self.secrets.is_empty()
    }

    /// The agent's network for `setup`, with this proxy in it. The proxy ends with the sandbox,
    /// unless that `is_nested`.
    pub fn network(
        self: &Arc<Link>,
        mut setup: NetworkSetup,
        is_nested: bool,
    ) -> Result<Arc<ancho_agent::Network>, Error> {
        if self.process.get().is_none() && self.is_needed_by(&setup.policy) {
            let process = Process::start(self, Vec::new(), None)?;
            // A nested run may have started one meanwhile.
            let _ = self.process.set(Some(process));
        }
        let carrier = Carrier::new(Arc::clone(self), &setup, is_nested);
        setup.proxy = Some(Box::new(carrier.clone()));
        let network = ancho_agent::Network::new(setup);
        carrier.attach(&network);
        Ok(network)
    }

    fn is_needed_by(&self, network: &Network) -> bool {
        let is_checked = |(host, ports): (&Host, Ports)| {
            is_far_name(host) && WEB_PORTS.iter().any(|port| ports.contains(*port))
        };
        self.socks.is_some()
            || tcp_grants(network).any(is_checked)
            || self.upstreams.all().next().is_some() && reaches_far_names(network)
    }

    /// The process, unless it could not be started.
    fn process(self: &Arc<Link>) -> Option<&Arc<Process>> {
        let start = || match Process::start(self, Vec::new(), None) {
            Ok(process) => Some(process),
            Err(error) => {
                warn(&error.to_string(), error.help());
                None
            }
        };
        self.process.get_or_init(start).as_ref()
    }

    fn checks_names_on(&self, port: u16) -> bool {
        let is_ruled = |rule: &Rule| rule.servers.ports.contains(port);
        WEB_PORTS.contains(&port) || self.rules.iter().any(is_ruled)
    }

    fn has_rule_for(&self, site: &Site, port: u16) -> bool {
        self.rules.iter().any(|it| it.servers.include(site, port))
    }

    fn opens(&self, site: &Site, port: u16) -> bool {
        self.has_rule_for(site, port) || self.secrets.iter().any(|it| it.includes(site, port))
    }

    fn stand_in_for(&self, name: &str) -> Option<IpAddr> {
        let mut stand_ins = lock(&self.stand_ins);
        let count = stand_ins.names.len();
        if !stand_ins.addresses.contains_key(name) && count < MOST_STAND_INS {
            let address = Ipv4Addr::from_bits(FIRST_STAND_IN + count as u32).into();
            stand_ins.addresses.insert(name.to_owned(), address);
            stand_ins.names.insert(address, name.to_owned());
        }
        stand_ins.addresses.get(name).copied()
    }

    fn name_behind(&self, address: IpAddr) -> Option<String> {
        lock(&self.stand_ins).names.get(&address).cloned()
    }
}

fn grants(network: &Network, wanted: Protocol) -> impl Iterator<Item = (&Host, Ports)> {
    network.connect.iter().filter_map(move |it| match it {
        Target::Internet {
            protocol,
            host,
            ports,
        } if *protocol == wanted => Some((host, *ports)),
        _ => None,
    })
}

fn tcp_grants(network: &Network) -> impl Iterator<Item = (&Host, Ports)> {
    grants(network, Protocol::Tcp)
}

fn is_far_name(host: &Host) -> bool {
    match host {
        Host::Name(name) => name != "localhost",
        host => matches!(host, Host::Subdomains(_)),
    }
}

/// Whether some name that an upstream proxy would resolve is granted.
fn reaches_far_names(network: &Network) -> bool {
    let mut hosts = tcp_grants(network).map(|(host, _)| host);
    hosts.any(|host| *host == Host::Any || is_far_name(host))
        || !network.factories.is_empty() && network.uses_names()
}

fn warn(message: &str, help: Option<&str>) {
    let help = help.map(|help| format!("  help: {help}\n"));
    let text = format!("warning: {}\n{}", shown(message), help.unwrap_or_default());
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
