//! Setting up the agent's side of a network policy.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::{Hooks, NetworkSetup, Traps};
use ancho_interfaces::Emulator;
use ancho_plan::Error;
use ancho_plan::host::Kernel;
use ancho_plan::maps::{map_over, on_host};
use ancho_plan::text::shown;
use ancho_policy::{Map, Network, Target};
use ancho_proxy::SocksClient;

pub(crate) fn setup(
    network: &Network,
    kernel: &Kernel,
    maps: &[Map],
    traps: Traps,
    hooks: &[Arc<dyn Hooks>],
) -> Result<Arc<ancho_agent::Network>, Error> {
    let mut setup = NetworkSetup {
        policy: network.clone(),
        traps,
        is_guarded: kernel.restricts_sockets(),
        hooks: hooks.to_vec(),
        ..NetworkSetup::default()
    };
    ancho_rules::check_socket_filter(network)?;
    for target in &network.connect {
        if let Target::Unix(path) = target {
            setup.unix.push(socket_path(maps, path)?);
        }
    }
    if network.uses_names() {
        let hosts = std::fs::read(on_host(maps, Path::new("/etc/hosts")));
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
        setup.interfaces = Some(Box::new(Emulator::new(network.clone())));
    }
    Ok(ancho_agent::Network::new(setup))
}

/// The sandbox's path for the granted socket at `path`, with no symbolic link in it.
fn socket_path(maps: &[Map], path: &Path) -> Result<PathBuf, Error> {
    let cannot = |cause| Error::cannot(format_args!("grant unix:{}", shown(path)), cause);
    let inside = std::path::absolute(path).map_err(cannot)?;
    let real = on_host(maps, &inside).canonicalize().map_err(cannot)?;
    if !real.metadata().map_err(cannot)?.file_type().is_socket() {
        let message = format!("cannot grant unix:{}: it is not a socket", shown(path));
        return Err(Error::refused(message).with_help("name the socket itself, not its folder"));
    }
    Ok(if map_over(maps, &inside).is_some() {
        inside
    } else {
        real
    })
}
