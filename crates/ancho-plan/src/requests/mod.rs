//! A policy with every path resolved on this host. It is the same for every engine.

mod grants;
mod protection;
pub mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Map, Pattern, Policy, Privileges, Rights, Target};
use rustix::fs::FileType;

pub use self::grants::resolve_maps;
use crate::maps::{map_over, names_of, on_host};
use crate::{Error, Resolver};

/// Where the files at a path come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// This path of the host's.
    Host(PathBuf),
    /// A directory that holds only what is put beneath it.
    Scaffold,
    /// A symbolic link with this text.
    Link(PathBuf),
    /// An empty directory that is thrown away.
    Private,
    /// A `/proc` of the sandbox's own processes.
    Proc,
    /// A `/dev/pts` of the sandbox's own ptys.
    Ptys,
    /// A file of the view with this content.
    Copy(Vec<u8>),
}

/// Who asked for a path. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// ancho, for every sandbox.
    System,
    /// A toolchain, a script, or the program for its libraries. They mean the file that is there now.
    Tool,
    /// ancho, to keep it read-only where a writable grant shows it.
    Protection,
    /// The user, who means whatever has that name.
    User,
}

/// Something that is wanted at one path of the sandbox.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where it comes from.
    pub source: Source,
    /// What is there. `None` for a file that does not exist yet.
    pub kind: Option<FileType>,
    /// What each grant of this path allows.
    pub privileges: Vec<Privileges>,
    /// Whether these privileges replace those from above.
    pub replaces: bool,
    /// Who asked for it.
    pub origin: Origin,
}

impl Request {
    pub(crate) fn system(source: Source, kind: FileType, rights: Rights) -> Request {
        Request {
            source,
            kind: Some(kind),
            privileges: vec![rights.into()],
            replaces: false,
            origin: Origin::System,
        }
    }

    /// A request for an empty directory.
    pub fn scaffold() -> Request {
        Request::system(Source::Scaffold, FileType::Directory, Rights::empty())
    }

    /// A request for a symbolic link. One that `is_pinned` cannot be changed in a writable grant.
    pub fn link(text: impl Into<PathBuf>, is_pinned: bool) -> Request {
        let source = Source::Link(text.into());
        Request {
            replaces: is_pinned,
            ..Request::system(source, FileType::Symlink, Rights::empty())
        }
    }
}

/// All that is wanted in a sandbox's tree.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// By absolute paths, with no `.` and no slash that is doubled or last.
    pub by_path: BTreeMap<PathBuf, Request>,
    /// What is never opened or changed.
    pub denials: Vec<Pattern>,
    /// The granted Unix sockets, by their paths with no symbolic link in them.
    pub sockets: Vec<PathBuf>,
    /// The policy's maps, resolved.
    pub maps: Vec<Map>,
    /// Paths that show others, under whose names the denials hold too: the maps, with those of any
    /// outer sandbox.
    pub aliases: Vec<Map>,
    /// Links that must keep their text, should they be where the sandbox can write.
    pub pinned: BTreeMap<PathBuf, PathBuf>,
    /// The files that say what a sandbox is granted.
    pub protected: Vec<PathBuf>,
    /// Whether these are a nested sandbox's. Each then stays in the layout even if it changes no
    /// right, to hold the way to it in place.
    pub is_nested: bool,
}

impl Requests {
    /// Resolves `policy`, for a program that needs to read `dependencies`.
    pub fn resolve(
        policy: &Policy,
        dependencies: &[PathBuf],
        resolver: &mut Resolver,
    ) -> Result<Requests, Error> {
        let mut requests = Requests::unprotected(policy, dependencies, resolver)?;
        requests.refuse_planted_links(policy, resolver)?;
        requests.protected.clone_from(&policy.protected);
        requests.protect(resolver)?;
        // Last, so that every grant, denial and protection has gone by the original's name.
        for request in requests.by_path.values_mut() {
            if let Source::Host(source) = &mut request.source {
                *source = on_host(&resolver.copies, source);
            }
        }
        Ok(requests)
    }

    /// Adds a grant that a person has approved during the run.
    pub fn add_answer(&mut self, grant: &Grant, resolver: &mut Resolver) -> Result<(), Error> {
        self.add_grant(grant, resolver)?;
        self.protect(resolver)
    }

    /// Resolves `policy`, and protects nothing within its writable grants.
    pub fn unprotected(
        policy: &Policy,
        dependencies: &[PathBuf],
        resolver: &mut Resolver,
    ) -> Result<Requests, Error> {
        let mut requests = Requests::default();
        requests.add_maps(policy, resolver)?;
        for grant in &policy.grants {
            requests.add_grant(grant, resolver)?;
        }
        for target in &policy.network.connect {
            if let Target::Unix(path) = target {
                requests.add_socket(path, resolver)?;
            }
        }
        // A map is read-only unless it has a grant of its own.
        for map in requests.by_path.values_mut() {
            if map.privileges.is_empty() {
                map.privileges.push(Rights::READ_ONLY.into());
            }
        }
        for (path, rights) in system::paths(policy.bare, resolver) {
            requests.add_unasked(&path, rights, Origin::System, resolver);
        }
        for path in dependencies {
            requests.add_unasked(path, Rights::READ_ONLY, Origin::Tool, resolver);
        }
        for pattern in &policy.denials {
            requests.add_denial(pattern, resolver);
        }
        Ok(requests)
    }

    /// Whether `path` is granted by ancho alone, and neither by the policy nor for the program.
    pub fn is_default(&self, path: &Path) -> bool {
        // The loader's cache is a dependency of every program that is not static.
        let request = self.by_path.get(path);
        path == Path::new(system::LOADER_CACHE)
            || request.is_none_or(|it| it.origin == Origin::System)
    }

    /// Denies what `pattern` leads to, both on the host and in the sandbox.
    fn add_denial(&mut self, pattern: &Pattern, resolver: &mut Resolver) {
        let maps = self.maps.clone();
        let mut prefixes = BTreeSet::new();
        for maps in [&[][..], &maps] {
            // A denied link is denied under its own name too.
            let named = resolver.in_real_directory(maps, pattern.prefix());
            prefixes.extend([on_host(maps, &named), named]);
            if let Ok(found) = resolver.resolve_through(maps, pattern.prefix()) {
                prefixes.extend([on_host(maps, &found.path), found.path]);
                for (link, text) in &found.links {
                    self.pin(&on_host(maps, link), text);
                }
            }
        }
        for prefix in prefixes {
            self.denials.push(pattern.with_prefix(prefix));
        }
    }

    /// Keeps the host's `link` as it is, wherever the sandbox finds it.
    fn pin(&mut self, link: &Path, text: &Path) {
        for name in names_of(&self.maps, link) {
            self.pinned.insert(name, text.to_owned());
        }
    }

    /// Adds what the policy does not name, if it is there.
    fn add_unasked(
        &mut self,
        path: &Path,
        rights: Rights,
        origin: Origin,
        resolver: &mut Resolver,
    ) {
        if let Ok(found) = resolver.existing(path)
            && self.shows_host_at(&found.path)
        {
            self.add_links(&found.links);
            let request = Request {
                source: Source::Host(found.path.clone()),
                kind: found.kind,
                privileges: vec![rights.into()],
                replaces: false,
                origin,
            };
            self.add(found.path, request);
        }
    }

    fn shows_host_at(&self, path: &Path) -> bool {
        map_over(&self.maps, path).is_none() && !path.starts_with("/proc")
    }

    /// Adds a request, or unites it with an earlier one for the same file.
    fn add(&mut self, path: PathBuf, request: Request) {
        match self.by_path.get_mut(&path) {
            Some(earlier) if earlier.source == request.source => {
                earlier.privileges.extend(request.privileges);
                earlier.replaces |= request.replaces;
                earlier.origin = earlier.origin.max(request.origin);
            }
            Some(_) => {}
            None => _ = self.by_path.insert(path, request),
        }
    }

    fn add_links(&mut self, links: &[(PathBuf, PathBuf)]) {
        for (path, text) in links {
            if self.shows_host_at(path) {
                self.add(path.clone(), Request::link(text, false));
            }
        }
    }
}
