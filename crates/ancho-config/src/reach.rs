//! What a policy lets a sandbox do to the host's files, under any name that a map gives them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Grant, Map, Policy, Rights};

use crate::folders::is_kept;
use crate::paths::{Resolved, real};

/// A policy's grants, denials and maps, with their paths resolved.
pub(crate) struct Reach {
    /// By the paths that the sandbox uses.
    pub(crate) authority: Authority,
    /// The host's paths of the grants that allow some change.
    pub(crate) writable: BTreeSet<PathBuf>,
    /// The host's paths of the grants that replace what those above them give.
    pub(crate) named: BTreeSet<PathBuf>,
    maps: Vec<Map>,
}

/// Whether `rights` allow any change.
pub(crate) fn allow_change(rights: Rights) -> bool {
    !Rights::READ_ONLY.contains(rights)
}

impl Reach {
    pub(crate) fn of(policy: &Policy) -> Reach {
        let mut reach = Reach {
            authority: Authority::default(),
            writable: BTreeSet::new(),
            named: BTreeSet::new(),
            maps: Vec::new(),
        };
        for map in &policy.maps {
            let (inside, outside) = (real(&map.inside), real(&map.outside));
            reach.authority.grant(&Grant::read(&inside));
            reach.maps.push(Map { inside, outside });
        }
        for grant in &policy.grants {
            let mut grant = grant.clone();
            grant.path = real(&grant.path);
            reach.authority.grant(&grant);
            if !grant.additive {
                reach.named.insert(reach.on_host(&grant.path));
            }
            if allow_change(grant.privileges.reach()) {
                reach.writable.insert(reach.on_host(&grant.path));
            }
        }
        for pattern in &policy.denials {
            let pattern = pattern.with_prefix(real(pattern.prefix()));
            reach.authority.deny(&pattern);
        }
        reach
    }

    /// The host's path of what the sandbox finds at `inside`.
    pub(crate) fn on_host(&self, inside: &Path) -> PathBuf {
        let over = self.maps.iter().filter_map(|map| {
            let rest = inside.strip_prefix(&map.inside).ok()?;
            Some((rest, &map.outside))
        });
        match over.min_by_key(|(rest, _)| rest.as_os_str().len()) {
            Some((rest, outside)) => outside.iter().chain(rest).collect(),
            None => inside.to_owned(),
        }
    }

    /// The paths at which the sandbox finds the host's resolved `path`.
    pub(crate) fn names(&self, path: &Path) -> Vec<PathBuf> {
        let mut names = vec![path.to_owned()];
        for map in &self.maps {
            if let Ok(rest) = path.strip_prefix(&map.outside) {
                names.push(map.inside.iter().chain(rest).collect());
            }
        }
        names.retain(|name| self.on_host(name) == path);
        names
    }

    /// The rights on the host's resolved `path`.
    pub(crate) fn rights(&self, path: &Path) -> Rights {
        let names = self.names(path);
        let places = names.iter().map(|name| self.authority.at(name));
        places.map(|place| place.rights()).collect()
    }

    /// Whether the sandbox could have made one of the links that led to `resolved`, or any sandbox
    /// in a folder that was kept for it.
    pub(crate) fn can_redirect(&self, resolved: &Resolved) -> bool {
        let mut folders = resolved.links.iter().filter_map(|link| link.parent());
        folders.any(|it| is_kept(it) || self.rights(it).contains(Rights::ADD_SYMLINK))
    }

    /// Whether the sandbox can change or create what is at `resolved`, or a link on the way.
    pub(crate) fn can_change(&self, resolved: &Resolved) -> bool {
        allow_change(self.rights(&resolved.path)) || self.can_redirect(resolved)
    }

    /// Whether the sandbox can read the resolved `path`, given that it has the system's `/usr`.
    pub(crate) fn can_read(&self, path: &Path) -> bool {
        path.starts_with("/usr") || self.rights(path).contains(Rights::READ)
    }
}
