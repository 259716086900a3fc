//! The proxies that `https_proxy`, `http_proxy` and `no_proxy` name.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ancho_policy::{Host, Matches, Ports};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{Servers, Site, SyntaxError, invalid};

/// How a proxy is spoken to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    Http,
    Https,
    Socks,
}

/// One proxy. It prints without its password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Upstream {
    pub scheme: Scheme,
    pub site: Site,
    pub port: u16,
    /// Its addresses, once it has been looked up.
    pub addresses: Vec<SocketAddr>,
    /// The user and the password.
    pub login: Option<(Vec<u8>, Vec<u8>)>,
}

impl Upstream {
    /// Reads `[SCHEME://][USER[:PASSWORD]@]HOST[:PORT][/]`. No error repeats any of `text`.
    fn parse(text: &str) -> Option<Upstream> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (scheme, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            "socks5" | "socks5h" => (Scheme::Socks, 1080),
            _ => return None,
        };
        let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
        let server = server.trim_end_matches('/');
        let (host, port) = match server.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => (host, port.parse().ok()?),
            _ => (server, usual_port),
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = |text| percent_decode_str(text).collect();
        Some(Upstream {
            scheme,
            site: Site::parse(host)?,
            port,
            addresses: Vec::new(),
            login: (!login.is_empty()).then(|| (decoded(user), decoded(password))),
        })
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.site, self.port)
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What the three variables say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upstreams {
    pub https: Option<Upstream>,
    pub http: Option<Upstream>,
    no_proxy: String,
}

impl Upstreams {
    /// Reads each from `variable`, under its name in lower case or else in upper case.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Upstreams, SyntaxError> {
        let either = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
        let no_proxy = either("no_proxy").unwrap_or_default();
        let upstream = |name: &str| match either(name).unwrap_or_default().trim() {
            "" => Ok(None),
            text => match Upstream::parse(text) {
                None => invalid(format!("{name} is not the URL of a proxy")),
                upstream => Ok(upstream),
            },
        };
        if no_proxy.trim() == "*" {
            return Ok(Upstreams::default());
        }
        Ok(Upstreams {
            https: upstream("https_proxy")?,
            http: upstream("http_proxy")?,
            no_proxy,
        })
    }

    /// The proxies that are set.
    pub fn all(&self) -> impl Iterator<Item = &Upstream> {
        self.https.iter().chain(&self.http)
    }

    /// Whether a connection to `name` is for a proxy. Its port and address may not be known yet.
    pub fn carry(&self, name: &str, port: Option<u16>, address: Option<IpAddr>) -> bool {
        let is_local = name == "localhost" || name.ends_with(".localhost");
        let is_proxy = |it: &Upstream| {
            matches!(&it.site, Site::Name(own) if own == name) && port == Some(it.port)
        };
        let exempts = |servers: Servers| {
            let has_host = match &servers.host {
                Host::Name(domain) | Host::Subdomains(domain) => {
                    domain == name || Host::Subdomains(domain.clone()).matches_name(name)
                }
                host => {
                    host.matches_name(name) || address.is_some_and(|it| host.matches_address(it))
                }
            };
            let is_on_port = |port| servers.ports.contains(port);
            has_host && (servers.ports == Ports::ANY || port.is_some_and(is_on_port))
        };
        // The list is written for many programs. An entry that means nothing here exempts nothing.
        let entries = self.no_proxy.split(',').flat_map(str::split_whitespace);
        let mut exempt =
            entries.flat_map(|it| Servers::parse(it.trim_start_matches('.'), Ports::ANY));
        self.all().next().is_some()
            && !is_local
            && !self.all().any(is_proxy)
            && !exempt.any(exempts)
    }
}
