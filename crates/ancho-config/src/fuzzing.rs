//! The entry points of the two policy fuzz targets. Includes are not followed, and finders find
//! their own argument, so no file is opened.

use ancho_policy::{Authority, Policy, Protocol};

use crate::layers::Draft;
use crate::source::Source;
use crate::{LoadError, entry, git, shill};

/// Reads a TOML policy, and the same bytes as git's settings and as its index.
pub fn fuzz_toml(input: &[u8]) {
    load(input, entry::read);
    git::syntax::parse(input);
    let _ = git::index::read(input, 20, |_| {});
}

/// Reads a SHILL policy.
pub fn fuzz_shill(input: &[u8]) {
    load(input, shill::read);
}

fn load(input: &[u8], read: fn(&Source, &mut Draft) -> Result<(), LoadError>) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let source = Source::new("fuzz".into(), text, "/fuzz".into(), "fuzz".into());
    let mut draft = Draft::default();
    match read(&source, &mut draft) {
        Ok(()) => decide(&draft.loaded.policy),
        Err(error) => assert!(error.to_string().contains("fuzz:"), "no line in: {error}"),
    }
}

/// Asks the policy about everything that it names.
fn decide(policy: &Policy) {
    let mut authority = Authority::default();
    for grant in &policy.grants {
        authority.grant(grant);
        let privileges = &grant.privileges;
        assert!(privileges.covers(&privileges.intersection(privileges)));
    }
    for pattern in &policy.denials {
        authority.deny(pattern);
    }
    let denied = policy.denials.iter().map(|pattern| pattern.prefix());
    for path in policy.grants.iter().map(|grant| &*grant.path).chain(denied) {
        let place = authority.at(path);
        assert!(place.reach().contains(place.rights()));
    }
    let (name, address) = ("www.example.org", ([192, 0, 2, 1], 443).into());
    let network = &policy.network;
    network.allows_lookup(name);
    network.allows_connect(Protocol::Tcp, address, &[name.to_owned()]);
}
