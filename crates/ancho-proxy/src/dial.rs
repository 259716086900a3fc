//! Reaching a server that is granted: direct, or through whichever proxy is set for it.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ancho_http::upstream::Upstream;
use ancho_proxy_link::wire::{Answer, Question};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::connection::{Connection, Target};
use crate::stream::Server;
use crate::tunnel;

/// How long one address is tried alone (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// What the client speaks, which decides the upstream proxy as it would outside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Tls,
    Http,
    Other,
}

pub(crate) struct Dialled {
    pub(crate) server: Server,
    /// Whether it is a loopback address of this machine, with no proxy on the way.
    pub(crate) is_loopback: bool,
}

/// The upstream proxy for `target`, with the name that it is to resolve.
pub(crate) fn upstream<'a>(
    connection: &Connection,
    target: &'a Target,
    kind: Kind,
) -> Option<(&'static Upstream, &'a str)> {
    let (upstreams, name) = (&connection.proxy.upstreams, target.name.as_deref()?);
    let is_direct = connection.granted.is_direct && target.address.is_some();
    if is_direct || !upstreams.carry(name, Some(connection.port()), target.address) {
        return None;
    }
    let upstream = match kind {
        Kind::Http => &upstreams.http,
        Kind::Tls | Kind::Other => &upstreams.https,
    };
    Some((upstream.as_ref()?, name))
}

pub(crate) async fn dial(
    connection: &Connection,
    target: &Target,
    kind: Kind,
) -> io::Result<Dialled> {
    let upstream = upstream(connection, target, kind);
    if upstream.is_none() || kind == Kind::Other {
        match direct(connection, target).await {
            Ok(server) => {
                let is_local = server.peer_addr()?.ip().to_canonical().is_loopback();
                return Ok(Dialled {
                    server: Server::Tcp(server),
                    is_loopback: is_local && connection.proxy.socks.is_none(),
                });
            }
            // The proxy variables are not for other protocols, but nothing else knows this name.
            Err(error) if error.kind() == io::ErrorKind::NotFound && upstream.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let (upstream, name) = upstream.ok_or(io::ErrorKind::NotFound)?;
    Ok(Dialled {
        server: tunnel::to_name(connection.proxy, upstream, name, connection.port()).await?,
        is_loopback: false,
    })
}

/// The client's `connect` has succeeded, so it will try no other address of the name. This does.
async fn direct(connection: &Connection, target: &Target) -> io::Result<TcpStream> {
    let (proxy, port) = (connection.proxy, connection.port());
    let mut untried: VecDeque<_> = target.address.into_iter().collect();
    let mut unresolved = target.name.clone();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "it has no address that is granted");
    loop {
        if untried.is_empty()
            && let Some(name) = unresolved.take()
            && let Answer::Addresses(all) = connection.ask(Question::Addresses { name, port }).await
        {
            untried.extend(all.into_iter().filter(|it| Some(*it) != target.address));
        }
        if let Some(address) = untried.pop_front() {
            attempts.spawn(tunnel::to_address(proxy, SocketAddr::new(address, port)));
        }
        let has_more = unresolved.is_some() || !untried.is_empty();
        let patience = if has_more { HEAD_START } else { Duration::MAX };
        match timeout(patience, attempts.join_next()).await {
            Ok(Some(Ok(Ok(server)))) => return Ok(server),
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(None) if !has_more => return Err(failure),
            _ => {}
        }
    }
}
