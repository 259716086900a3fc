//! Resolving a host path while noting each symbolic link on the way, which a sandbox needs too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use ancho_policy::Map;
use ancho_sys::Errno;
use rustix::fs::FileType;

use crate::maps::{map_over, on_host};

const MOST_LINKS: usize = 40;

/// Where a path leads.
#[derive(Clone, Debug)]
pub(crate) struct Chain {
    /// The path without links. Past a missing name, the rest is taken as written.
    pub(crate) path: PathBuf,
    /// What is there, if anything.
    pub(crate) kind: Option<FileType>,
    /// Whether the directory that holds it exists.
    pub(crate) has_parent: bool,
    /// Each link on the way, and its text.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
}

impl Chain {
    fn existing(self) -> Result<Chain, Errno> {
        self.kind.map(|_| self).ok_or(Errno::NOENT)
    }
}

#[derive(Clone, Debug)]
enum Seen {
    Missing,
    /// With its text and its owner.
    Link(PathBuf, u32),
    Other(FileType),
}

/// How links are treated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Following {
    /// All are followed.
    Always,
    /// As the kernel does on the way to the last name of a path.
    Within,
    /// As the kernel does with a whole path.
    ToTheEnd,
}

/// Resolves paths, looking at each file once.
#[derive(Debug)]
pub(crate) struct Resolver {
    directory: PathBuf,
    seen: HashMap<OsString, Seen>,
}

impl Resolver {
    /// Relative paths will start at `directory`, which holds no link.
    pub(crate) fn new(directory: PathBuf) -> Resolver {
        Resolver {
            directory,
            seen: HashMap::new(),
        }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Notes what a listing has shown to be at `path`.
    pub(crate) fn learn(&mut self, path: &Path, kind: FileType) {
        if !matches!(kind, FileType::Symlink | FileType::Unknown) {
            self.seen.insert(path.into(), Seen::Other(kind));
        }
    }

    /// Where `path` leads, even through a link that the kernel would not follow.
    pub(crate) fn resolve(&mut self, path: &Path) -> Result<Chain, Errno> {
        self.resolve_through(&[], path)
    }

    /// Where `path` leads, unless `nosymfollow` or `fs.protected_symlinks` stands in the way.
    pub(crate) fn follow(&mut self, path: &Path) -> Result<Chain, Errno> {
        self.follow_through(&[], path)
    }

    /// Like [`Resolver::resolve`], as a sandbox with these `maps` would, and in its names.
    pub(crate) fn resolve_through(&mut self, maps: &[Map], path: &Path) -> Result<Chain, Errno> {
        self.walk(path, Following::Always, maps)
    }

    /// Like [`Resolver::follow`], as a sandbox with these `maps` would, and in its names.
    pub(crate) fn follow_through(&mut self, maps: &[Map], path: &Path) -> Result<Chain, Errno> {
        self.walk(path, Following::ToTheEnd, maps)
    }

    /// Like [`Resolver::resolve`], for a path that must exist.
    pub(crate) fn existing(&mut self, path: &Path) -> Result<Chain, Errno> {
        self.resolve(path).and_then(Chain::existing)
    }

    /// Like [`Resolver::follow`], for a path that must exist.
    pub(crate) fn follow_existing(&mut self, path: &Path) -> Result<Chain, Errno> {
        self.follow(path).and_then(Chain::existing)
    }

    fn walk(&mut self, path: &Path, following: Following, maps: &[Map]) -> Result<Chain, Errno> {
        let mut chain = Chain {
            path: self.directory.clone(),
            kind: Some(FileType::Directory),
            has_parent: true,
            links: Vec::new(),
        };
        self.extend(&mut chain, path, following, maps)
            .map(|()| chain)
    }

    fn extend(
        &mut self,
        chain: &mut Chain,
        path: &Path,
        following: Following,
        maps: &[Map],
    ) -> Result<(), Errno> {
        let mut components = path.components().peekable();
        while let Some(component) = components.next() {
            if chain.kind.is_some_and(|kind| kind != FileType::Directory) {
                return Err(Errno::NOTDIR);
            }
            chain.has_parent = chain.kind.is_some();
            match component {
                Component::RootDir => chain.path = PathBuf::from("/"),
                Component::ParentDir => drop(chain.path.pop()),
                Component::Normal(name) => {
                    chain.path.push(name);
                    match following {
                        Following::ToTheEnd if components.peek().is_some() => {
                            self.step(chain, Following::Within, maps)?
                        }
                        _ => self.step(chain, following, maps)?,
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn step(&mut self, chain: &mut Chain, following: Following, maps: &[Map]) -> Result<(), Errno> {
        let is_beneath =
            |map: &Map| map.inside != chain.path && map.inside.starts_with(&chain.path);
        let leads_to_map = maps.iter().any(is_beneath);
        let seen = match map_over(maps, &chain.path) {
            Some(map) if chain.has_parent || map.inside == chain.path => {
                self.look(&on_host(maps, &chain.path))
            }
            None if chain.has_parent => self.look(&chain.path),
            _ => Ok(Seen::Missing),
        };
        // A map needs no way to it on the host.
        match seen.or_else(|errno| leads_to_map.then_some(Seen::Missing).ok_or(errno))? {
            Seen::Missing => chain.kind = None,
            Seen::Other(kind) if leads_to_map && !kind.is_dir() => chain.kind = None,
            Seen::Other(kind) => chain.kind = Some(kind),
            Seen::Link(..) if chain.links.len() >= MOST_LINKS => return Err(Errno::LOOP),
            Seen::Link(text, owner) => {
                chain.links.push((chain.path.clone(), text.clone()));
                chain.path.pop();
                if following != Following::Always {
                    let is_trailing = following == Following::ToTheEnd;
                    check_link(&on_host(maps, &chain.path), owner, is_trailing)?;
                }
                self.extend(chain, &text, following, maps)?;
            }
        }
        Ok(())
    }

    fn look(&mut self, path: &Path) -> Result<Seen, Errno> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return Ok(seen.clone());
        }
        let found = rustix::fs::lstat(path);
        let seen = match found.map(|stat| (FileType::from_raw_mode(stat.st_mode), stat.st_uid)) {
            Err(Errno::NOENT) => Seen::Missing,
            Ok((FileType::Symlink, owner)) => {
                Seen::Link(std::fs::read_link(path).map_err(|_| Errno::NOENT)?, owner)
            }
            found => Seen::Other(found?.0),
        };
        self.seen.insert(path.into(), seen.clone());
        Ok(seen)
    }
}

/// Checks that the kernel would follow a link that `owner` has in `directory`.
fn check_link(directory: &Path, owner: u32, is_trailing: bool) -> Result<(), Errno> {
    if is_trailing && ancho_agent::is_planted_link(owner, &rustix::fs::stat(directory)?) {
        return Err(Errno::ACCESS);
    }
    match ancho_agent::follows_no_links(&rustix::fs::statvfs(directory)?) {
        true => Err(Errno::LOOP),
        false => Ok(()),
    }
}
