//! Setting up the agent's side of a network policy.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::{Hooks, NameServer, NetworkSetup, Traps};
use ancho_interfaces::Emulator;
use ancho_policy::{Map, Network, Protocol, Proxy, SocketFilter, Target};
use ancho_proxy::SocksClient;
use ancho_sys::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use ancho_plan::Error;
use ancho_plan::host::Kernel;
use ancho_plan::maps::{map_over, on_host};
use ancho_plan::text::shown;

fn unix_paths(network: &Network) -> impl Iterator<Item = &Path> {
    network.connect.iter().filter_map(|target| match target {
        Target::Unix(path) => Some(path.as_path()),
        _ => None,
    })
}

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
    if let Some(filter) = &network.filter {
        check_filter(network, filter)?;
    }
    for path in unix_paths(network) {
        setup.unix.push(socket_path(maps, path)?);
    }
    if network.uses_names() {
        let hosts = std::fs::read(on_host(maps, Path::new("/etc/hosts")));
        setup.hosts = String::from_utf8_lossy(&hosts.unwrap_or_default()).into_owned();
        setup.name_server = Some(NameServer::open().map_err(|cause| {
            Error::cannot("start the sandbox's name server", cause)
                .with_help("bring the loopback interface up")
        })?);
    } else if traps.contains(Traps::NAMES) {
        // It refuses every name, and so shows a watcher which were wanted.
        setup.name_server = NameServer::open().ok();
    }
    if let Some(proxy) = &network.socks {
        setup.proxy = Some(Box::new(SocksClient::new(find_proxy(proxy)?)));
    }
    if traps.contains(Traps::INTERFACES) {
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

fn find_proxy(proxy: &Proxy) -> Result<Vec<SocketAddr>, Error> {
    let found = (proxy.host.as_str(), proxy.port).to_socket_addrs();
    found.map(Iterator::collect).map_err(|cause| {
        Error::cannot(format_args!("find the SOCKS server {proxy}"), cause)
            .with_help("check its name, or give its address")
    })
}

fn grants_tcp(network: &Network) -> bool {
    let is_tcp = |target: &Target| {
        matches!(
            target,
            Target::Internet {
                protocol: Protocol::Tcp,
                ..
            }
        )
    };
    network.loopback
        || !network.factories.is_empty()
        || network.connect.iter().any(is_tcp)
        || network
            .listen
            .iter()
            .any(|listen| listen.protocol == Protocol::Tcp)
}

/// Tries the filter as the agent will use it: on a thread with no capability.
fn check_filter(network: &Network, filter: &SocketFilter) -> Result<(), Error> {
    let kind = if grants_tcp(network) {
        SocketType::STREAM
    } else {
        SocketType::DGRAM
    };
    let attempt = || {
        ancho_sys::privilege::drop_capabilities()?;
        let socket =
            rustix::net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
        ancho_sys::socket::lock_filter(socket.as_fd(), filter.instructions())
    };
    let result = std::thread::scope(|scope| scope.spawn(attempt).join());
    result.unwrap_or(Err(Errno::IO)).map_err(|errno| {
        Error::cannot("use the socket filter", errno).with_help(match errno {
            Errno::PERM => "this kernel lets only its administrator filter TCP; grant UDP alone, or leave the filter out",
            _ => "it must be classic BPF that ends with a return, and whose jumps stay within it",
        })
    })
}
