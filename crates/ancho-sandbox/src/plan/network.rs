//! What a network policy needs of the filter, the view and the agent.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use ancho_agent::{NetworkSetup, Resolver, Traps};
use ancho_policy::{Grant, Network, Protocol, Proxy, SocketFilter, Target};
use ancho_sys::Errno;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::survey::Survey;
use crate::Error;
use crate::error::shown;
use crate::host::Host;
use crate::maps::on_host;

pub(super) fn needs(network: &Network) -> Traps {
    let mut needs = Traps::empty();
    needs.set(Traps::INTERNET, network.uses_internet());
    needs.set(Traps::INTERFACES, network.may_listen());
    needs.set(Traps::NAMES, network.uses_names());
    needs.set(
        Traps::SOCKET_FILTER,
        network.uses_internet() && network.filter.is_some(),
    );
    // An outsider can send descriptors, of files on mounts that are not read-only.
    needs.set(
        Traps::SOCKETS | Traps::METADATA,
        network.uses_outside_unix(),
    );
    needs
}

fn unix_paths(network: &Network) -> impl Iterator<Item = &Path> {
    network.connect.iter().filter_map(|target| match target {
        Target::Unix(path) => Some(path.as_path()),
        _ => None,
    })
}

/// The grants that make the granted Unix sockets visible. [`setup`] refuses any other kind of file.
pub(super) fn grants(network: &Network) -> impl Iterator<Item = Grant> {
    unix_paths(network).map(|path| Grant::read(path).additive())
}

pub(super) fn setup(
    network: &Network,
    host: &Host,
    survey: &Survey,
) -> Result<NetworkSetup, Error> {
    network
        .filter
        .iter()
        .try_for_each(|filter| check_filter(network, filter))?;
    let hosts = network
        .uses_names()
        .then(|| std::fs::read(on_host(&survey.maps, Path::new("/etc/hosts"))));
    let resolver = network.uses_names().then(Resolver::open).transpose();
    Ok(NetworkSetup {
        resolver: resolver.map_err(|cause| {
            Error::cannot("start the sandbox's name server", cause)
                .with_help("bring the loopback interface up")
        })?,
        policy: network.clone(),
        is_guarded: host.restricts_sockets(),
        unix: unix_paths(network)
            .map(|path| open_socket(survey, path))
            .collect::<Result<_, _>>()?,
        hosts: String::from_utf8_lossy(&hosts.and_then(Result::ok).unwrap_or_default())
            .into_owned(),
        proxy: network
            .socks
            .as_ref()
            .map(find_proxy)
            .transpose()?
            .unwrap_or_default(),
    })
}

fn open_socket(survey: &Survey, path: &Path) -> Result<(PathBuf, OwnedFd), Error> {
    let open = || -> std::io::Result<_> {
        let inside = std::path::absolute(path)?;
        let real = on_host(&survey.maps, &inside).canonicalize()?;
        let file = rustix::fs::open(&real, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
        Ok((
            if survey.map_over(&inside).is_some() {
                inside
            } else {
                real
            },
            file,
            kind,
        ))
    };
    match open()
        .map_err(|cause| Error::cannot(format_args!("grant unix:{}", shown(path)), cause))?
    {
        (path, file, FileType::Socket) => Ok((path, file)),
        _ => Err(Error::refused(format!(
            "cannot grant unix:{}: it is not a socket",
            shown(path)
        ))
        .with_help("name the socket itself, not its folder")),
    }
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
