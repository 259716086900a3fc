//! Setting up the agent's side of a network policy.

use std::path::Path;
use std::sync::Arc;

use ancho_agent::{Hooks, NetworkSetup, Traps};
use ancho_interfaces::Emulator;
use ancho_plan::Error;
use ancho_plan::host::Kernel;
use ancho_plan::maps::on_host;
use ancho_plan::requests::Requests;
use ancho_policy::Network;
use ancho_proxy::SocksClient;

pub(crate) fn setup(
    network: &Network,
    kernel: &Kernel,
    requests: &Requests,
    traps: Traps,
    hooks: &[Arc<dyn Hooks>],
) -> Result<Arc<ancho_agent::Network>, Error> {
    let mut setup = NetworkSetup {
        policy: network.clone(),
        traps,
        is_guarded: kernel.restricts_sockets(),
        unix: requests.sockets.clone(),
        hooks: hooks.to_vec(),
        ..NetworkSetup::default()
    };
    ancho_rules::check_socket_filter(network)?;
    if network.uses_names() {
        let hosts = std::fs::read(on_host(&requests.maps, Path::new("/etc/hosts")));
        setup.hosts = String::from_utf8_lossy(&hosts.unwrap_or_default()).into_owned();
        setup.name_server = Some(ancho_dns::Server::open().map_err(|cause| {
            Error::cannot("start the sandbox's name server", cause)
                .with_help("bring the loopback interface up")
        })?);
    } else if traps.contains(Traps::NAMES) {
        // It refuses every name, and so shows a watcher which were wanted.
        setup.name_server = ancho_dns::Server::open().ok();
    }
    if let Some(proxy) = &network.socks {
        setup.proxy = Some(Box::new(SocksClient::find(proxy)?));
    }
    if traps.contains(Traps::INTERFACES) {
        setup.listeners = Some(Box::new(ancho_listen::Servers::new(network.clone())));
    }
    setup.interfaces = Some(Box::new(Emulator::new(network.clone())));
    Ok(ancho_agent::Network::new(setup))
}
