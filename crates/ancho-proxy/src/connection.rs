//! One connection of the sandbox's: learns which server it wants, and refuses, relays or opens it.

use std::net::IpAddr;
use std::time::Duration;

use ancho_http::{Rule, Site};
use ancho_proxy_link::wire::{self, Answer, Question};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::dial::{self, Kind};
use crate::exchange;
use crate::opening::{LONGEST_HEAD, Opening, classify};
use crate::proxy::Proxy;
use crate::refusal::{NOT_HTTP, TLS_ACCESS_DENIED};
use crate::relay::{relay, reset};
use crate::stream::{Server, Stream};
use crate::uploads::{Open, Uploads};

/// How long a client may pause within its TLS hello or its request line.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, a silent client may be waiting for its server to speak first.
const SILENCE: Duration = Duration::from_millis(200);
/// How long a refused client's bytes are read, so that closing does not discard the refusal.
const LINGERING: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub(crate) proxy: &'static Proxy,
    pub(crate) granted: wire::Connection,
    pub(crate) uploads: Uploads,
}

/// A server that the connection may reach.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// What the client calls it.
    pub(crate) site: Site,
    /// The granted name that leads to it.
    pub(crate) name: Option<String>,
    /// The granted address that leads to it. With a name, this is one that the name resolved to.
    pub(crate) address: Option<IpAddr>,
}

impl Connection {
    pub(crate) fn new(proxy: &'static Proxy, granted: wire::Connection, open: &Open) -> Connection {
        Connection {
            proxy,
            granted,
            uploads: open.0.clone(),
        }
    }

    pub(crate) fn port(&self) -> u16 {
        self.granted.address.port()
    }

    /// What a client that names no server means.
    pub(crate) fn unnamed(&self) -> Site {
        Site::Address(self.granted.address.ip())
    }

    pub(crate) async fn ask(&self, question: Question) -> Answer {
        self.proxy.ask(self.granted.asker, question).await
    }

    /// Where a client that asks for `site` is taken, unless it is refused. This is the check that
    /// makes a name grant mean that name.
    pub(crate) async fn target(&self, site: &Site) -> Option<Target> {
        let granted = &self.granted;
        let mut target = self.as_connected(site);
        if let Site::Name(name) = site
            && granted.names.contains(name)
        {
            target.name = Some(name.clone());
        } else if granted.is_checked {
            // No address but the one that it connected to can be reached, so ancho is asked of that.
            let site = match site {
                Site::Name(name) => {
                    (target.name, target.address) = (Some(name.clone()), None);
                    site.clone()
                }
                Site::Address(_) if granted.stands_for.is_some() => return None,
                Site::Address(_) => self.unnamed(),
            };
            let port = self.port();
            if self.ask(Question::Site { site, port }).await != Answer::Yes {
                return None;
            }
        }
        Some(target)
    }

    /// The server that the sandbox connected to, whatever the client calls it.
    fn as_connected(&self, site: &Site) -> Target {
        let name = self.granted.stands_for.clone();
        Target {
            site: site.clone(),
            address: name.is_none().then_some(self.granted.address.ip()),
            name,
        }
    }

    /// The rules on `target`, under the client's name for it or by its address.
    pub(crate) fn rules_on(&self, target: &Target) -> Vec<&'static Rule> {
        let address = target.address.map(Site::Address);
        let is_on = |rule: &&Rule| {
            let mut sites = address.iter().chain([&target.site]);
            sites.any(|site| rule.servers.include(site, self.port()))
        };
        self.proxy.rules.iter().filter(is_on).collect()
    }

    pub(crate) async fn serve(self, mut client: TcpStream, open: Open) {
        let mut read = Vec::new();
        let is_ruled = !self
            .rules_on(&self.as_connected(&self.unnamed()))
            .is_empty();
        let takes_any_protocol = !self.granted.is_checked && !is_ruled;
        let mut early = None;
        if takes_any_protocol {
            match self.wait_for_first_speaker(&client).await {
                First::Client(server) => early = server,
                First::Server(server) => return relay(client, server, read, open).await,
                First::Nobody => return reset(&client),
            }
        }
        let patience = if takes_any_protocol {
            SILENCE
        } else {
            OPENING_TIMEOUT
        };
        let opening = read_opening(&mut client, &mut read, patience).await;
        if opening != Opening::Other {
            early = None;
        }
        let (target, kind) = match opening {
            Opening::Http(version) => {
                let client = Stream::rewound(read, client);
                return exchange::serve_plain(self, client, version).await;
            }
            Opening::Tls { site, protocols } => {
                let site = site.unwrap_or_else(|| self.unnamed());
                let Some(target) = self.target(&site).await else {
                    return refuse(client, TLS_ACCESS_DENIED).await;
                };
                let has_secrets = !self.proxy.secrets_of(&site, self.port()).is_empty();
                if has_secrets || !self.rules_on(&target).is_empty() {
                    let client = Stream::rewound(read, client);
                    return exchange::serve_tls(self, client, target, protocols).await;
                }
                (target, Kind::Tls)
            }
            Opening::Other if read.is_empty() && !takes_any_protocol => return,
            Opening::Other => match self.target(&self.unnamed()).await {
                Some(target) if !is_ruled => (target, Kind::Other),
                _ => return refuse(client, NOT_HTTP).await,
            },
        };
        let server = match early {
            Some(server) => Ok(server),
            None => dial::dial(&self, &target, kind).await.map(|it| it.server),
        };
        match server {
            Ok(server) => relay(client, server, read, open).await,
            Err(_) => reset(&client),
        }
    }

    /// In MySQL and SMTP the server speaks first, so a client's silence has it dialled.
    async fn wait_for_first_speaker(&self, client: &TcpStream) -> First {
        if timeout(SILENCE, has_spoken(client)).await.is_ok() {
            return First::Client(None);
        }
        let target = self.as_connected(&self.unnamed());
        let dialled = tokio::select! {
            () = has_spoken(client) => return First::Client(None),
            dialled = dial::dial(self, &target, Kind::Other) => dialled,
        };
        match dialled.map(|it| it.server) {
            Ok(Server::Tcp(server)) => tokio::select! {
                () = has_spoken(client) => First::Client(Some(Server::Tcp(server))),
                () = has_spoken(&server) => First::Server(Server::Tcp(server)),
            },
            Ok(server) => First::Server(server),
            // A slow client of HTTP may yet get through, by an upstream proxy.
            Err(_) => match timeout(OPENING_TIMEOUT, has_spoken(client)).await {
                Ok(()) => First::Client(None),
                Err(_) => First::Nobody,
            },
        }
    }
}

/// Who has spoken first, with the server if it has been dialled.
enum First {
    Client(Option<Server>),
    Server(Server),
    Nobody,
}

/// Waits for a byte, an end or an error.
async fn has_spoken(socket: &TcpStream) {
    let _ = socket.peek(&mut [0]).await;
}

/// Reads into `read` until the protocol is known. A client may be idle before its first byte.
async fn read_opening(client: &mut TcpStream, read: &mut Vec<u8>, patience: Duration) -> Opening {
    has_spoken(client).await;
    loop {
        read.reserve(2048);
        let mut bounded = (&mut *client).take((LONGEST_HEAD - read.len()) as u64);
        if !matches!(timeout(patience, bounded.read_buf(read)).await, Ok(Ok(1..))) {
            return Opening::Other;
        }
        if let Some(opening) = classify(read) {
            return opening;
        }
    }
}

async fn refuse(mut client: TcpStream, last_words: &[u8]) {
    let _ = client.write_all(last_words).await;
    linger(client).await;
}

/// Ends a connection whose client may still be sending.
pub(crate) async fn linger(mut client: impl crate::stream::Duplex) {
    let _ = client.shutdown().await;
    let _ = timeout(
        LINGERING,
        tokio::io::copy(&mut client, &mut tokio::io::sink()),
    )
    .await;
}
