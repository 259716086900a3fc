//! A policy with every path resolved on this host. It is the same for every engine.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::internal::near_miss;
use ancho_policy::{Grant, Map, Pattern, Policy, Privileges, Rights};
use ancho_sys::Errno;
use rustix::fs::FileType;

use super::system;
use crate::Error;
use crate::chain::{Chain, Resolver};
use crate::error::shown;
use crate::maps::{map_over, names_of, on_host};

/// Reading, without executing.
const DATA: Rights = Rights::READ_ONLY.difference(Rights::EXEC);
pub(super) const DEVICE: Rights = DATA.union(Rights::OVERWRITE);

/// Where the files at a path come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Host(PathBuf),
    /// A directory that holds only what is put beneath it.
    Scaffold,
    Link(PathBuf),
    /// An empty directory that is thrown away.
    Private,
    Proc,
    Ptys,
    /// A file of the view with this content.
    Copy(Vec<u8>),
}

/// Something that is wanted at one path of the sandbox.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) source: Source,
    /// What is there. `None` for a file that does not exist yet.
    pub(super) kind: Option<FileType>,
    pub(super) privileges: Vec<Privileges>,
    /// Whether these privileges replace those from above.
    pub(super) replaces: bool,
    /// Whether ancho alone asked for it.
    pub(super) is_system: bool,
}

impl Request {
    pub(super) fn system(source: Source, kind: FileType, rights: Rights) -> Request {
        Request {
            source,
            kind: Some(kind),
            privileges: vec![rights.into()],
            replaces: false,
            is_system: true,
        }
    }

    pub(super) fn scaffold() -> Request {
        Request::system(Source::Scaffold, FileType::Directory, Rights::empty())
    }

    pub(super) fn link(text: impl Into<PathBuf>) -> Request {
        Request::system(
            Source::Link(text.into()),
            FileType::Symlink,
            Rights::empty(),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Survey {
    /// By absolute paths, with no `.` and no slash that is doubled or last.
    pub(super) requests: HashMap<PathBuf, Request>,
    pub(super) denials: Vec<Pattern>,
    pub(super) maps: Vec<Map>,
    /// Whether a request that changes no right is kept, to hold the way to it in place.
    pub(super) keeps_all: bool,
    /// Paths that show others, under whose names the denials hold too: the maps, at every depth.
    pub(super) aliases: Vec<Map>,
    /// Links that must keep their meaning, should they be where the sandbox can write.
    pub(super) pinned: BTreeMap<PathBuf, PathBuf>,
}

impl Survey {
    /// Resolves the maps first, since a program or a grant may lie within one.
    pub(super) fn of_maps(policy: &Policy, resolver: &mut Resolver) -> Result<Survey, Error> {
        let mut survey = Survey::default();
        // One that lies within another is placed by the links that that one shows.
        let mut maps: Vec<_> = policy.maps.iter().collect();
        maps.sort_by_cached_key(|map| resolver.directory().join(&map.inside).iter().count());
        for Map { inside, outside } in maps {
            let chain = resolver
                .follow_existing(outside)
                .map_err(|errno| not_there("map", outside, errno))?;
            let inside = in_real_directory(resolver, &survey.maps, inside);
            if [&inside, &chain.path]
                .iter()
                .any(|path| path.starts_with("/proc"))
                || inside.parent().is_none()
            {
                return Err(Error::refused(format!(
                    "cannot map {} to {}",
                    shown(outside),
                    shown(&inside)
                ))
                .with_help("/ and /proc cannot be replaced, and /proc cannot be moved"));
            }
            let source = Source::Host(chain.path.clone());
            let request = Request {
                source,
                kind: chain.kind,
                privileges: Vec::new(),
                replaces: true,
                is_system: false,
            };
            if survey.requests.insert(inside.clone(), request).is_some() {
                return Err(
                    Error::refused(format!("cannot map two things to {}", shown(&inside)))
                        .with_help("keep one of the maps"),
                );
            }
            survey.maps.push(Map {
                inside,
                outside: chain.path,
            });
        }
        survey.aliases.clone_from(&survey.maps);
        Ok(survey)
    }

    /// Adds the rest of `policy`, the `system`, which is surveyed unless it has been, and the
    /// program's `needs`.
    pub(super) fn complete(
        &mut self,
        policy: &Policy,
        needs: &[PathBuf],
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        policy
            .grants
            .iter()
            .try_for_each(|grant| self.add_grant(grant, resolver))?;
        super::network::grants(&policy.network)
            .try_for_each(|grant| self.add_grant(&grant, resolver))?;
        for map in self
            .requests
            .values_mut()
            .filter(|request| request.privileges.is_empty())
        {
            map.privileges.push(Rights::READ_ONLY.into());
        }
        self.add_system(policy.bare, resolver);
        for path in needs {
            self.add_unasked(path, Rights::READ_ONLY, false, resolver);
        }
        for pattern in &policy.denials {
            self.add_denial(pattern, resolver);
        }
        Ok(())
    }

    /// Denies what `pattern` leads to, both on the host and in the sandbox.
    fn add_denial(&mut self, pattern: &Pattern, resolver: &mut Resolver) {
        let (prefix, maps) = (pattern.prefix(), self.maps.clone());
        let mut prefixes = BTreeSet::new();
        let of_host = (!maps.is_empty()).then_some(&[][..]);
        for maps in of_host.into_iter().chain([&*maps]) {
            // A denied link is denied under its own name too.
            let named = in_real_directory(resolver, maps, prefix);
            prefixes.extend([on_host(maps, &named), named]);
            if let Ok(chain) = resolver.resolve_through(maps, prefix) {
                prefixes.extend([on_host(maps, &chain.path), chain.path]);
                // Nor may a link on the way be pointed elsewhere.
                (chain.links.iter()).for_each(|(link, text)| self.pin(&on_host(maps, link), text));
            }
        }
        let prefixes = prefixes.into_iter();
        (self.denials).extend(prefixes.map(|prefix| pattern.with_prefix(prefix)));
    }

    /// Keeps the host's `link` as it is, wherever the sandbox finds it.
    fn pin(&mut self, link: &Path, text: &Path) {
        (self.pinned).extend(names_of(&self.maps, link).map(|name| (name, text.to_owned())));
    }

    /// Adds the harmless devices, and unless `bare` the system's programs and data.
    pub(super) fn add_system(&mut self, bare: bool, resolver: &mut Resolver) {
        let data = if bare {
            Vec::new()
        } else {
            system::data(resolver)
        };
        let programs = system::PROGRAMS.iter().filter(|_| !bare);
        let programs = programs.map(|path| (Path::new(path), Rights::READ_ONLY));
        let devices = system::DEVICES.iter().map(|path| (Path::new(path), DEVICE));
        let data = data.iter().map(|path| (path.as_path(), DATA));
        for (path, rights) in programs.chain(devices).chain(data) {
            self.add_unasked(path, rights, true, resolver);
        }
    }

    /// Adds what the policy does not name, if it is there.
    fn add_unasked(
        &mut self,
        path: &Path,
        rights: Rights,
        is_system: bool,
        resolver: &mut Resolver,
    ) {
        if let Ok(chain) = resolver.existing(path)
            && self.map_over(&chain.path).is_none()
            && !chain.path.starts_with("/proc")
        {
            self.add_links(&chain.links);
            let request = Request {
                is_system,
                kind: chain.kind,
                ..Request::system(Source::Host(chain.path.clone()), FileType::Unknown, rights)
            };
            self.add(chain.path, request);
        }
    }

    pub(super) fn map_over(&self, path: &Path) -> Option<&Map> {
        map_over(&self.maps, path)
    }

    fn add(&mut self, path: PathBuf, request: Request) {
        match self.requests.get_mut(&path) {
            Some(earlier) if earlier.source == request.source => {
                earlier.privileges.extend(request.privileges);
                earlier.replaces |= request.replaces;
                earlier.is_system &= request.is_system;
            }
            Some(_) => {}
            None => drop(self.requests.insert(path, request)),
        }
    }

    fn add_links(&mut self, links: &[(PathBuf, PathBuf)]) {
        for (path, text) in links {
            if self.map_over(path).is_none() && !path.starts_with("/proc") {
                self.add(path.clone(), Request::link(text));
            }
        }
    }

    /// Whether a link in a map, which an earlier run may have made, takes `named` out of that map.
    /// It may if `named` is a host's path that leads to the same place without the maps.
    fn is_led_out_of_map(&self, named: &Path, chain: &Chain, resolver: &mut Resolver) -> bool {
        let mut passed = (chain.links.iter()).filter_map(|(link, _)| self.map_over(link));
        passed.any(|map| !chain.path.starts_with(&map.inside))
            && (self
                .map_over(&in_real_directory(resolver, &[], named))
                .is_some()
                || !resolver
                    .resolve(named)
                    .is_ok_and(|it| it.path == chain.path))
    }

    pub(super) fn add_grant(
        &mut self,
        grant: &Grant,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        if grant.path.as_os_str().is_empty() {
            return Err(Error::refused("cannot grant an empty path")
                .with_help("write . for the working directory"));
        }
        let may_create = grant.privileges.rights().contains(Rights::APPEND)
            && !grant.path.as_os_str().as_bytes().ends_with(b"/");
        let chain = match resolver.follow_through(&self.maps, &grant.path) {
            Ok(chain)
                if chain.kind.is_some() || may_create && chain.has_parent && !grant.optional =>
            {
                chain
            }
            _ if grant.optional => return Ok(()),
            result => {
                return Err(not_there(
                    "grant",
                    &grant.path,
                    result.err().unwrap_or(Errno::NOENT),
                ));
            }
        };
        if self.is_led_out_of_map(&grant.path, &chain, resolver) {
            return Err(Error::refused(format!(
                "cannot grant {}: it is a link out of its map",
                shown(&grant.path)
            ))
            .with_help("grant the link's target"));
        }
        let (source, path) = (on_host(&self.maps, &chain.path), chain.path);
        let only_reads = Rights::READ_ONLY.contains(grant.privileges.reach());
        if source.starts_with("/proc") {
            return match only_reads && chain.kind.is_some() {
                true => Ok(()),
                false => Err(Error::refused(format!(
                    "cannot grant {}: a sandbox has a read-only /proc of its own",
                    shown(&grant.path)
                ))
                .with_help("pass a descriptor with --keep-fd")),
            };
        }
        if grant.privileges.rights() == Rights::APPEND_ONLY
            && chain.kind == Some(FileType::Directory)
        {
            return Err(Error::cannot(
                format_args!("append to {}", shown(&grant.path)),
                Errno::ISDIR,
            )
            .with_help("name a file"));
        }
        self.add_links(&chain.links);
        if !grant.additive && grant.privileges != Rights::READ_WRITE.into() {
            (chain.links.iter())
                .for_each(|(link, text)| self.pin(&on_host(&self.maps, link), text));
        }
        let privileges = vec![grant.privileges.clone()];
        self.add(
            path,
            Request {
                source: Source::Host(source),
                kind: chain.kind,
                privileges,
                replaces: !grant.additive,
                is_system: false,
            },
        );
        Ok(())
    }
}

/// `path` made absolute, with links resolved in all but its last name, as they are under `maps`.
fn in_real_directory(resolver: &mut Resolver, maps: &[Map], path: &Path) -> PathBuf {
    let absolute: PathBuf = resolver.directory().join(path).components().collect();
    let resolved = match absolute.parent().zip(absolute.file_name()) {
        Some((parent, name)) => resolver
            .resolve_through(maps, parent)
            .map(|parent| parent.path.join(name)),
        None => resolver
            .resolve_through(maps, &absolute)
            .map(|chain| chain.path),
    };
    resolved.unwrap_or(absolute)
}

fn not_there(verb: &str, path: &Path, errno: Errno) -> Error {
    let help = match near_miss(path).filter(|_| errno == Errno::NOENT) {
        Some(question) => shown(question),
        None if errno == Errno::NOENT => "check the path, or create it first".to_owned(),
        None => "check the path, and that you can reach it yourself".to_owned(),
    };
    Error::cannot(format_args!("{verb} {}", shown(path)), errno).with_help(help)
}
