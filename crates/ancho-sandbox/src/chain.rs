//! Resolving a host path while noting each symbolic link on the way, which a sandbox needs too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::FileType;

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

#[derive(Clone, Debug)]
enum Seen {
    Missing,
    Link(PathBuf),
    Other(FileType),
}

/// Resolves paths, looking at each file once.
#[derive(Debug)]
pub(crate) struct Resolver {
    directory: PathBuf,
    seen: BTreeMap<OsString, Seen>,
}

impl Resolver {
    /// Relative paths will start at `directory`, which holds no link.
    pub(crate) fn new(directory: PathBuf) -> Resolver {
        Resolver {
            directory,
            seen: BTreeMap::new(),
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

    pub(crate) fn resolve(&mut self, path: &Path) -> Result<Chain, Errno> {
        let mut chain = Chain {
            path: self.directory.clone(),
            kind: Some(FileType::Directory),
            has_parent: true,
            links: Vec::new(),
        };
        self.extend(&mut chain, path).map(|()| chain)
    }

    /// Like [`Resolver::resolve`], for a path that must exist.
    pub(crate) fn existing(&mut self, path: &Path) -> Result<Chain, Errno> {
        self.resolve(path)
            .and_then(|chain| chain.kind.map(|_| chain).ok_or(Errno::NOENT))
    }

    fn extend(&mut self, chain: &mut Chain, path: &Path) -> Result<(), Errno> {
        for component in path.components() {
            if chain.kind.is_some_and(|kind| kind != FileType::Directory) {
                return Err(Errno::NOTDIR);
            }
            chain.has_parent = chain.kind.is_some();
            match component {
                Component::RootDir => chain.path = PathBuf::from("/"),
                Component::ParentDir => drop(chain.path.pop()),
                Component::Normal(name) => {
                    chain.path.push(name);
                    self.step(chain)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn step(&mut self, chain: &mut Chain) -> Result<(), Errno> {
        match if chain.has_parent {
            self.look(&chain.path)?
        } else {
            Seen::Missing
        } {
            Seen::Missing => chain.kind = None,
            Seen::Other(kind) => chain.kind = Some(kind),
            Seen::Link(_) if chain.links.len() >= MOST_LINKS => return Err(Errno::LOOP),
            Seen::Link(text) => {
                chain.links.push((chain.path.clone(), text.clone()));
                chain.path.pop();
                self.extend(chain, &text)?;
            }
        }
        Ok(())
    }

    fn look(&mut self, path: &Path) -> Result<Seen, Errno> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return Ok(seen.clone());
        }
        let seen = match rustix::fs::lstat(path).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Err(Errno::NOENT) => Seen::Missing,
            Ok(FileType::Symlink) => {
                Seen::Link(std::fs::read_link(path).map_err(|_| Errno::NOENT)?)
            }
            kind => Seen::Other(kind?),
        };
        self.seen.insert(path.into(), seen.clone());
        Ok(seen)
    }
}
