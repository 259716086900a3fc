//! Setting up the agent's side of a network policy.

use std::path::Path;
use std::sync::Arc;

use ancho_agent::{Hooks, NetworkSetup, Traps};
use ancho_interfaces::Emulator;
use ancho_plan::Error;
use ancho_plan::host::Kernel;
use ancho_plan::maps::on_host;
use ancho_plan::requests::Requests;
use ancho_proxy_link::Link;

use crate::Command;
use crate::program::Program;
use crate::scratch::Scratch;

/// Gives `command` its proxy. If that has a CA, returns the folder of the certificates.
pub(crate) fn link(command: &mut Command, program: &mut Program) -> Result<Option<Scratch>, Error> {
    let (network, environment) = (&command.policy.network, &mut program.environment);
    if command.nested.is_some() {
        command.proxy.pass_trust_on(environment);
        return Ok(None);
    }
    command.proxy = Link::new(network, command.audience.asks())?;
    if !command.proxy.opens_hosts() {
        return Ok(None);
    }
    let (requests, resolver) = (&mut program.requests, &mut program.resolver);
    let folder = Scratch::create(Scratch::name(&std::env::temp_dir(), resolver)?, &[])?;
    (command.proxy).start_with_ca(network, folder.path(), requests, environment, resolver)?;
    Ok(Some(folder))
}

pub(crate) fn setup(
    command: &Command,
    kernel: &Kernel,
    requests: &Requests,
    traps: Traps,
    hooks: &[Arc<dyn Hooks>],
) -> Result<Arc<ancho_agent::Network>, Error> {
    let (network, proxy) = (&command.policy.network, &command.proxy);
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
    if traps.contains(Traps::INTERFACES) {
        let servers = ancho_listen::Servers::new(network.clone(), Arc::clone(&proxy.own_ports));
        setup.listeners = Some(Box::new(servers));
    }
    setup.interfaces = Some(Box::new(Emulator::new(network.clone())));
    proxy.network(setup, command.nested.is_some())
}
