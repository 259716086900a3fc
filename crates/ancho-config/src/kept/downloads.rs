//! `[[downloads]]`, for a tool that has one folder of downloads, and cannot read the user's while
//! it writes another. The table says when the project's own folder is the better of the two.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ancho_policy::{Host, Matches, Policy, Protocol, Target};

use crate::budget::Budget;
use crate::host::is_present;
use crate::source::{open_regular, read_text};

#[derive(Default)]
pub(crate) struct Downloads {
    /// Where the user's own downloads may be.
    pub(super) shared: Vec<PathBuf>,
    /// What the project's cache holds once something has been fetched into it.
    pub(super) fetched: Vec<PathBuf>,
    /// URLs of the registry, and words in the name of its usual host.
    pub(super) registry: Vec<String>,
    /// Files that may hold more such URLs.
    pub(super) settings: Vec<PathBuf>,
    /// The variables that send the tool to the project's folder.
    pub(super) env: Vec<(OsString, Option<OsString>)>,
    /// How many of the policy's variables override those.
    pub(super) overriding: usize,
}

impl Downloads {
    /// Whether the tool should use the project's folder: it has before, or it can fetch into it, or
    /// there is no other.
    pub(super) fn is_own(&self, policy: &Policy, cache: Option<&Path>) -> bool {
        let budget = Budget::default();
        let has = |cache: &Path, path| is_present(&cache.join(path), &budget.entries);
        !self.shared.iter().any(|folder| folder.exists())
            || cache.is_some_and(|cache| self.fetched.iter().any(|path| has(cache, path)))
            || self.reaches_registry(policy)
    }

    fn reaches_registry(&self, policy: &Policy) -> bool {
        let granted = &policy.network.connect;
        if granted.is_empty() {
            return false;
        }
        let files = self.settings.iter();
        let texts = files.flat_map(|file| open_regular(file).and_then(read_text));
        let texts: Vec<String> = texts.chain(self.registry.iter().cloned()).collect();
        let is_between = |it: char| it.is_whitespace() || "\"'<>,|=".contains(it);
        let words = texts.iter().flat_map(|text| text.split(is_between));
        let urls = words.filter(|word| word.contains("://"));
        let named: Vec<Target> = urls.flat_map(str::parse).collect();
        granted.iter().any(|target| {
            self.has_usual_name(target) || named.iter().any(|url| covers(target, url))
        })
    }

    fn has_usual_name(&self, target: &Target) -> bool {
        const HTTPS: u16 = 443;
        match target {
            Target::Internet { host, ports, .. } if ports.contains(HTTPS) => match host {
                Host::Name(name) | Host::Subdomains(name) => {
                    let mut labels = name.split('.');
                    labels.any(|label| self.registry.iter().any(|word| word == label))
                }
                host => *host == Host::Any,
            },
            _ => false,
        }
    }
}

/// Whether `granted` lets a program connect to the one host and port of `url`.
fn covers(granted: &Target, url: &Target) -> bool {
    let parts = |target: &Target| match target {
        Target::Internet {
            protocol: Protocol::Tcp,
            host,
            ports,
        } => Some((host.clone(), *ports)),
        _ => None,
    };
    let Some(((host, ports), (wanted, port))) = parts(granted).zip(parts(url)) else {
        return false;
    };
    ports.contains(port.first)
        && match wanted {
            Host::Name(name) => host.matches_name(&name),
            Host::Addresses(block) => host.matches_address(block.addr()),
            _ => false,
        }
}
