//! A lease, and what the privileged process does with one.

use std::net::Ipv4Addr;
use std::process::Command;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// All that the parser can say. It is numbers alone, so no text from the network reaches a command.
#[derive(Serialize, Deserialize)]
pub struct Lease {
    pub address: Ipv4Addr,
    pub prefix: u8,
    pub router: Option<Ipv4Addr>,
    pub name_servers: Vec<Ipv4Addr>,
    pub seconds: u32,
}

impl Lease {
    pub fn is_plausible(&self) -> bool {
        let is_host = |address: &Ipv4Addr| matches!(address.octets()[0], 1..=126 | 128..=223);
        let mut addresses = self.router.iter().chain([&self.address]);
        addresses.all(is_host) && (8..=32).contains(&self.prefix) && self.seconds > 0
    }

    pub fn renews(&self, old: &Lease) -> bool {
        (self.address, self.prefix, self.router) == (old.address, old.prefix, old.router)
    }

    /// The kernel removes the address when its time is up, and the route with it, even if we are gone.
    pub fn apply(&self, interface: &str) -> io::Result<()> {
        let Lease {
            address,
            prefix,
            seconds,
            ..
        } = self;
        let lifetime = format!("valid_lft {seconds} preferred_lft {seconds}");
        ip(
            &format!("address replace {address}/{prefix} broadcast + {lifetime}"),
            interface,
        )?;
        self.router.map_or(Ok(()), |router| {
            let route = format!("default via {router} src {address} metric 1024 onlink");
            ip(&format!("route replace {route}"), interface)
        })
    }

    pub fn withdraw(&self, interface: &str) -> io::Result<()> {
        // Unlike `delete`, this succeeds if the address has expired already.
        ip(&format!("address flush to {}/32", self.address), interface)
    }
}

fn ip(words: &str, interface: &str) -> io::Result<()> {
    let status = Command::new("ip")
        .args(words.split(' '))
        .args(["dev", interface])
        .status();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(io::Error::other(format!("`ip {words}` failed"))),
        Err(error) => Err(io::Error::other(format!(
            "cannot run ip: {error}\n  help: install iproute2"
        ))),
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} for {}s", self.address, self.prefix, self.seconds)?;
        self.router
            .iter()
            .try_for_each(|router| write!(f, " router {router}"))?;
        self.name_servers
            .iter()
            .try_for_each(|server| write!(f, " dns {server}"))
    }
}

#[test]
fn leases_that_no_host_could_use_are_implausible() {
    let is_plausible = |address: [u8; 4], prefix, router: [u8; 4]| {
        let (address, router) = (address.into(), Some(router.into()));
        Lease {
            address,
            prefix,
            router,
            name_servers: Vec::new(),
            seconds: 60,
        }
        .is_plausible()
    };
    assert!(is_plausible([192, 0, 2, 9], 24, [192, 0, 2, 1]));
    assert!(!is_plausible([127, 0, 0, 1], 24, [192, 0, 2, 1]));
    assert!(!is_plausible([192, 0, 2, 9], 0, [192, 0, 2, 1]));
    assert!(!is_plausible([192, 0, 2, 9], 24, [224, 0, 0, 1]));
}
