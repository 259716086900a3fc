//! Keeping a sandbox from widening the next one, and from planting what git runs.
//!
//! Within a writable grant, the policy's own files and the `.git` at the top stay read-only unless
//! a grant names them, and no link is trusted to say what is granted.

use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Grant, Pattern, Policy, Privileges, Rights};
use ancho_sys::Errno;
use rustix::fs::FileType;

use super::{Origin, Request, Requests, Source};
use crate::maps::{names_of, on_host};
use crate::text::shown;
use crate::{Error, Resolver};

impl Request {
    pub(crate) fn is_writable(&self) -> bool {
        let reach: Rights = self.privileges.iter().map(Privileges::reach).collect();
        !Rights::READ_ONLY.contains(reach)
    }
}

impl Requests {
    /// Protects the policy's files, and each writable directory's `.git`.
    pub(super) fn protect(&mut self, resolver: &mut Resolver) -> Result<(), Error> {
        let mut paths = self.protected.clone();
        for request in self.by_path.values() {
            if let Source::Host(top) = &request.source
                && request.kind == Some(FileType::Directory)
                && request.is_writable()
                && !resolver.is_missing(&top.join(".git"))
            {
                paths.push(top.join(".git"));
            }
        }
        if paths.is_empty() {
            return Ok(());
        }
        let granted = self.granted();
        for path in &paths {
            self.protect_path(path, &granted, resolver)?;
        }
        Ok(())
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
        let renaming = Rights::UNLINK | Rights::RENAME;
        let grants = policy.grants.iter();
        let grants =
            grants.filter(|it| !it.additive && it.privileges.rights().intersects(renaming));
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

    /// Whether `name` is at or beneath a grant that can change things.
    fn could_change(&self, name: &Path, granted: &Authority) -> bool {
        name.ancestors().any(|above| {
            let request = self.by_path.get(above);
            request.is_some_and(|it| it.origin != Origin::System)
                && !Rights::READ_ONLY.contains(granted.at(above).reach())
        })
    }

    /// Takes the rights to change the host's `path` away under each of its names. Adds no right.
    fn protect_path(
        &mut self,
        path: &Path,
        granted: &Authority,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        let found = match resolver.resolve(path) {
            Ok(found) => found,
            // A file is in the way, and must not become a directory.
            Err(Errno::NOTDIR) if path.parent().is_some() => {
                return self.protect_path(path.parent().unwrap_or(path), granted, resolver);
            }
            // An earlier run may have taken the permission to search, which this one could restore.
            Err(errno) => {
                let nearest = path.ancestors().find_map(|it| resolver.resolve(it).ok());
                let nearest = nearest.map_or(PathBuf::from("/"), |it| it.path);
                if names_of(&self.maps, &nearest).any(|it| self.could_change(&it, granted)) {
                    let what = format!("keep {} read-only", shown(path));
                    return Err(Error::cannot(what, errno)
                        .with_help("check the modes and links on the way to it"));
                }
                return Ok(());
            }
        };
        for (link, text) in &found.links {
            self.pin(link, text);
        }
        let names: Vec<PathBuf> = names_of(&self.maps, &found.path).collect();
        for name in names {
            let named = self.by_path.get(&name);
            let is_named = named.is_some_and(|it| it.replaces || it.is_writable());
            if is_named || !self.could_change(&name, granted) {
                continue;
            }
            // As an item, it would put scaffolds in place of the missing directories above it.
            if found.kind.is_none() && !found.has_parent {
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
        Ok(())
    }
}
