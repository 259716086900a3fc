//! The value of `--secret`.

use std::fmt;
use std::str::FromStr;

use ancho_policy::{Host, Ports, Secret, SecretSource, Target};

use crate::{Servers, Site, SyntaxError, invalid};

const FORM: &str = "write the variable's name and its hosts, such as API_KEY@api.example.org";

/// The variable that holds a secret's placeholder, and the hosts that get its value:
/// `NAME@HOST[,HOST]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    #[doc(hidden)]
    pub name: String,
    #[doc(hidden)]
    pub servers: Vec<Servers>,
}

impl Usage {
    /// The secret that is used in this way, and whose value comes from `source`.
    pub fn with_source(&self, source: SecretSource) -> Secret {
        let usage = self.to_string();
        Secret { usage, source }
    }

    #[doc(hidden)]
    pub fn includes(&self, site: &Site, port: u16) -> bool {
        self.servers.iter().any(|it| it.include(site, port))
    }
}

fn servers(text: &str) -> Result<Servers, SyntaxError> {
    let servers = match text {
        "" => return invalid(FORM),
        url if url.contains("://") => match url.parse()? {
            Target::Internet { host, ports, .. } => Servers { host, ports },
            _ => return invalid(FORM),
        },
        _ => Servers::parse(text, Ports::ANY)?,
    };
    if servers.host == Host::Any {
        return invalid("any host could hand the value back; write the hosts that need it");
    }
    Ok(servers)
}

impl FromStr for Usage {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Usage, SyntaxError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let (name, hosts) = text.split_once('@').unwrap_or_default();
        let name = name.trim();
        if name.is_empty() || !name.bytes().all(is_plain) {
            return invalid(FORM);
        }
        let servers = hosts.split(',').map(|host| servers(host.trim()));
        Ok(Usage {
            name: name.to_owned(),
            servers: servers.collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.servers.iter().map(|it| it.text(Ports::ANY)).collect();
        write!(f, "{}@{}", self.name, hosts.join(","))
    }
}
