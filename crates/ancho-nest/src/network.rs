//! The network of a nested sandbox: what it asks for, if the outer one has all of it.

use ancho_plan::Error;
use ancho_plan::text::shown;
use ancho_policy::{Host, Listen, Matches, Network, Ports, Target};

use crate::request::NestRequest;

pub(crate) fn within(outer: &Network, asked: &NestRequest) -> Result<Network, Error> {
    let beyond = |flag: String| {
        Error::refused(format!(
            "cannot grant {}: the outer sandbox cannot pass it on",
            shown(flag)
        ))
        .with_help("give the outer ancho that flag too; a Unix socket's path is never passed on")
    };
    let mut inner = outer.clone();
    inner.factories.clear();
    inner.loopback = asked.loopback;
    if asked.loopback && !outer.loopback {
        return Err(beyond("--loopback".to_owned()));
    }
    let target = |text: &String| {
        let target = text
            .parse()
            .ok()
            .filter(|target| outer.connect.iter().any(|held| reaches(held, target)));
        target.ok_or_else(|| beyond(format!("--connect {text}")))
    };
    let listen = |text: &String| {
        let listen = text.parse().ok().filter(|listen| may_listen(outer, listen));
        listen.ok_or_else(|| beyond(format!("--listen {text}")))
    };
    inner.connect = asked.connect.iter().map(target).collect::<Result<_, _>>()?;
    inner.listen = asked.listen.iter().map(listen).collect::<Result<_, _>>()?;
    Ok(inner)
}

fn includes(held: Ports, wanted: Ports) -> bool {
    held.contains(wanted.first) && held.contains(wanted.last)
}

fn reaches(held: &Target, wanted: &Target) -> bool {
    match (held, wanted) {
        (
            Target::Internet {
                protocol,
                host,
                ports,
            },
            Target::Internet {
                protocol: by,
                host: to,
                ports: at,
            },
        ) => {
            let covers_host = match (host, to) {
                (Host::Any, _) => true,
                (_, Host::Name(name)) => host.matches_name(name),
                (Host::Subdomains(_), Host::Subdomains(domain)) => {
                    host == to || host.matches_name(domain)
                }
                (Host::Addresses(block), Host::Addresses(part)) => block.contains(part),
                _ => false,
            };
            protocol == by && covers_host && includes(*ports, *at)
        }
        // It would be opened afresh, and the outer sandbox may have replaced it.
        (_, Target::Unix(_)) => false,
        _ => held == wanted,
    }
}

fn may_listen(outer: &Network, wanted: &Listen) -> bool {
    let covers = |held: &Listen| {
        held.protocol == wanted.protocol
            && held.address == wanted.address
            && includes(held.ports, wanted.ports)
    };
    outer.loopback && wanted.address.is_none() || outer.listen.iter().any(covers)
}
