//! Asking another proxy for a connection: by HTTP's `CONNECT`, or by SOCKS5 (RFC 1928 and 1929).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ancho_http::Site;
use ancho_http::upstream::{Scheme, Upstream};
use ancho_sys::Errno;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::opening::LONGEST_HEAD;
use crate::proxy::Proxy;
use crate::stream::{Duplex, Server, Stream};

/// How long a server or a proxy may take to accept a connection.
const TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(60);

const SOCKS5: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub(crate) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(TIMEOUT, work).await.map_err(|_| Errno::TIMEDOUT)?
}

/// Connects to the first of `addresses` that answers.
async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = Errno::HOSTUNREACH.into();
    for address in addresses {
        match in_time(TcpStream::connect(address)).await {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                // A program's own keep-alive probes get no further than the proxy.
                sockopt::set_socket_keepalive(&stream, true)?;
                sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Connects to `address`, through the server of `--socks` if there is one.
pub(crate) async fn to_address(proxy: &Proxy, address: SocketAddr) -> io::Result<TcpStream> {
    let Some(server) = &proxy.socks else {
        return connect(&[address]).await;
    };
    let mut stream = connect(&server.addresses).await?;
    in_time(socks(
        &mut stream,
        server,
        &Site::Address(address.ip()),
        address.port(),
    ))
    .await?;
    Ok(stream)
}

/// Connects to `upstream` itself. The user hears of a failure, since the program cannot know why.
pub(crate) async fn to_upstream(proxy: &Proxy, upstream: &Upstream) -> io::Result<Server> {
    let reach = async {
        let stream = connect(&upstream.addresses).await?;
        if upstream.scheme != Scheme::Https {
            return Ok(Server::Tcp(stream));
        }
        let verifier = proxy.verifier.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let secure = verifier.connect(Stream::new(stream), &upstream.site, Vec::new());
        Ok(Server::Tls(secure.await?.0))
    };
    reach.await.map_err(|cause: io::Error| {
        let message = format!("cannot reach the proxy {upstream}: {cause}");
        proxy.warn(message.clone());
        io::Error::other(message)
    })
}

/// Connects to `name` through `upstream`, which resolves it.
pub(crate) async fn to_name(
    proxy: &Proxy,
    upstream: &Upstream,
    name: &str,
    port: u16,
) -> io::Result<Server> {
    let mut server = to_upstream(proxy, upstream).await?;
    let (stream, site) = (server.as_duplex(), Site::Name(name.to_owned()));
    let asked = match upstream.scheme {
        Scheme::Socks => in_time(socks(stream, upstream, &site, port)).await,
        _ => in_time(http_connect(stream, upstream, name, port)).await,
    };
    if let Err(cause) = asked {
        let message = format!("the proxy {upstream} did not connect to {name}:{port}: {cause}");
        proxy.warn(message.clone());
        return Err(io::Error::other(message));
    }
    Ok(server)
}

/// The value of `Proxy-Authorization` for `upstream`.
pub(crate) fn authorization(upstream: &Upstream) -> Option<String> {
    let (user, password) = upstream.login.as_ref()?;
    let login = BASE64_STANDARD.encode([&user[..], b":", password].concat());
    Some(format!("Basic {login}"))
}

async fn http_connect(
    stream: &mut dyn Duplex,
    upstream: &Upstream,
    name: &str,
    port: u16,
) -> io::Result<()> {
    let login = authorization(upstream).map(|it| format!("Proxy-Authorization: {it}\r\n"));
    let login = login.unwrap_or_default();
    let request = format!("CONNECT {name}:{port} HTTP/1.1\r\nHost: {name}:{port}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    // Byte by byte, since what follows the head is the server's.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < LONGEST_HEAD {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut response = httparse::Response::new(&mut headers);
    let is_whole = response.parse(&head).is_ok_and(|it| it.is_complete());
    Err(io::Error::other(match response.code {
        Some(200..300) if is_whole => return Ok(()),
        Some(401 | 407) => "it wants another user or password".to_owned(),
        Some(code) if is_whole => format!("it answered {code}"),
        _ => "its answer is not HTTP".to_owned(),
    }))
}

async fn exchange<const N: usize>(stream: &mut dyn Duplex, parts: &[&[u8]]) -> io::Result<[u8; N]> {
    stream.write_all(&parts.concat()).await?;
    let mut reply = [0; N];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

/// `bytes` after their length.
fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len()).map_err(|_| Errno::NAMETOOLONG)?;
    Ok([&[length], bytes].concat())
}

async fn socks(
    stream: &mut dyn Duplex,
    server: &Upstream,
    site: &Site,
    port: u16,
) -> io::Result<()> {
    let methods: &[u8] = match server.login {
        Some(_) => &[NO_LOGIN, PASSWORD],
        None => &[NO_LOGIN],
    };
    let chosen = exchange(stream, &[&[SOCKS5], &counted(methods)?]).await?;
    let is_admitted = match (chosen, &server.login) {
        ([SOCKS5, PASSWORD], Some((user, password))) => {
            let reply = exchange(stream, &[&[1], &counted(user)?, &counted(password)?]).await?;
            matches!(reply, [_, 0])
        }
        _ => chosen == [SOCKS5, NO_LOGIN],
    };
    if !is_admitted {
        return Err(io::Error::other("it wants another user or password"));
    }
    let (kind, host) = match site {
        Site::Name(name) => (NAME, counted(name.as_bytes())?),
        Site::Address(IpAddr::V4(address)) => (IPV4, address.octets().into()),
        Site::Address(IpAddr::V6(address)) => (IPV6, address.octets().into()),
    };
    let request: [&[u8]; 3] = [&[SOCKS5, CONNECT, 0, kind], &host, &port.to_be_bytes()];
    // The reply ends with an address, whose first byte is read here, and a port.
    let left = match exchange(stream, &request).await? {
        [SOCKS5, 0, _, IPV4, _] => 3,
        [SOCKS5, 0, _, NAME, length] => usize::from(length),
        [SOCKS5, 0, _, IPV6, _] => 15,
        [SOCKS5, 3, ..] => return Err(Errno::NETUNREACH.into()),
        [SOCKS5, 4, ..] => return Err(Errno::HOSTUNREACH.into()),
        [SOCKS5, 6, ..] => return Err(Errno::TIMEDOUT.into()),
        _ => return Err(Errno::CONNREFUSED.into()),
    };
    stream.read_exact(&mut vec![0; left + 2]).await.map(drop)
}
