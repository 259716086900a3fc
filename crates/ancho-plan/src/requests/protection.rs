//! Keeping a sandbox from widening the next one, and from planting what git runs.
//!
//! Within a writable grant, the policy's own files and the `.git` at the top stay read-only unless
//! a grant names them, and no link is trusted to say what is granted.

use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Grant, Pattern, Policy, Privileges, Rights};
use rustix::fs::FileType;

use super::{Origin, Request, Requests, Source};
use crate::maps::{names_of, on_host};
use crate::text::shown;
use crate::{Error, Resolver};

impl Request {
    fn is_writable(&self) -> bool {
        let reach: Rights = self.privileges.iter().map(Privileges::reach).collect();
        !Rights::READ_ONLY.contains(reach)
    }
}

impl Requests {
    /// Protects the policy's files, and each writable directory's `.git`.
    pub(super) fn protect(&mut self, resolver: &mut Resolver) {
        let mut paths = self.protected.clone();
        for request in self.by_path.values() {
            if let Source::Host(top) = &request.source
                && request.kind == Some(FileType::Directory)
                && request.is_writable()
                && resolver.kind(&top.join(".git")).is_some()
            {
                paths.push(top.join(".git"));
            }
        }
        if paths.is_empty() {
            return;
        }
        let granted = self.granted();
        for path in &paths {
            self.protect_path(path, &granted, resolver);
        }
    }

    /// Refuses a writable grant or a map that passes a link which the sandbox could have made.
    ///
    /// A narrower grant is safe, since its name cannot be replaced. These two leave the name writable,
    /// so an earlier run of the same policy could have put a link to anywhere in its place.
    pub(super) fn refuse_planted_links(
        &self,
        policy: &Policy,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        let writable = Privileges::from(Rights::READ_WRITE);
        let grants = policy.grants.iter();
        let grants = grants.filter(|it| !it.additive && it.privileges == writable);
        let grants = grants.map(|grant| (&grant.path, &self.maps[..]));
        let maps = policy.maps.iter().map(|map| (&map.outside, &[][..]));
        let mut granted = None;
        for (path, maps) in grants.chain(maps) {
            let Ok(found) = resolver.resolve_through(maps, path) else {
                continue;
            };
            for (link, _) in &found.links {
                let granted = granted.get_or_insert_with(|| self.granted());
                let link = on_host(maps, link);
                let directory = link.parent().unwrap_or(&link);
                let links = Rights::ADD_SYMLINK | Rights::RENAME_TO | Rights::ADD_LINK;
                if names_of(&self.maps, directory)
                    .any(|it| granted.at(&it).rights().intersects(links))
                {
                    let (path, link, target) = (shown(path), shown(&link), shown(&found.path));
                    return Err(Error::refused(format!(
                        "cannot grant {path}: the sandbox could have made the link {link}, which leads to {target}"
                    ))
                    .with_help(format!("if you mean {target}, name it so")));
                }
            }
        }
        Ok(())
    }

    /// The rights that the requests give so far.
    fn granted(&self) -> Authority {
        let mut authority = Authority::default();
        for (path, request) in &self.by_path {
            for privileges in &request.privileges {
                let mut grant = Grant::new(path, privileges.clone());
                grant.additive = !request.replaces;
                authority.grant(&grant);
            }
        }
        authority
    }

    /// Takes the rights to change the host's `path` away under each of its names. Adds no right.
    fn protect_path(&mut self, path: &Path, granted: &Authority, resolver: &mut Resolver) {
        let Ok(found) = resolver.resolve(path) else {
            return;
        };
        for (link, text) in &found.links {
            self.pin(link, text);
        }
        let names: Vec<PathBuf> = names_of(&self.maps, &found.path).collect();
        for name in names {
            let named = self.by_path.get(&name);
            let is_named = named.is_some_and(|it| it.replaces || it.is_writable());
            let could_change = name.ancestors().any(|above| {
                !Rights::READ_ONLY.contains(granted.at(above).reach())
                    && self
                        .by_path
                        .get(above)
                        .is_some_and(|it| it.origin != Origin::System)
            });
            if is_named || !could_change {
                continue;
            }
            if found.kind.is_none() {
                self.denials.push(Pattern::literal(name));
                continue;
            }
            let read_only = Privileges::from(Rights::READ_ONLY);
            let mut privileges = vec![Privileges::default()];
            for held in granted.at(&name).held() {
                privileges.push(held.intersection(&read_only));
            }
            let request = Request {
                source: Source::Host(found.path.clone()),
                kind: found.kind,
                privileges,
                replaces: true,
                origin: Origin::Protection,
            };
            self.by_path.insert(name, request);
        }
    }
}
