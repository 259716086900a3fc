//! Resolving a host path while noting each symbolic link on the way, which a sandbox needs too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use ancho_policy::Map;
use ancho_sys::Errno;
use rustix::fs::FileType;

use crate::Error;
use crate::host::{Disk, FileSystem};
use crate::maps::{map_over, on_host};

/// The kernel's `MAXSYMLINKS`.
const MOST_LINKS: usize = 40;

/// Where a path leads.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The path without links. Past a missing name, the rest is taken as written.
    pub path: PathBuf,
    /// What is there, if anything.
    pub kind: Option<FileType>,
    /// Whether the directory that holds it exists.
    pub has_parent: bool,
    /// Each link on the way, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Resolved {
    pub(crate) fn existing(self) -> Result<Resolved, Errno> {
        match self.kind {
            Some(_) => Ok(self),
            None => Err(Errno::NOENT),
        }
    }
}

#[derive(Clone, Debug)]
enum Seen {
    Missing,
    Link(PathBuf),
    Other(FileType),
}

/// Which links are followed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Following {
    All,
    /// Those that the kernel follows on the way to the last name of a path.
    Within,
    /// Those that the kernel follows in a whole path.
    ToTheEnd,
}

/// Resolves paths. It looks at each name once, so one plan sees one state of each.
#[derive(Debug)]
pub struct Resolver {
    files: Box<dyn FileSystem>,
    directory: PathBuf,
    seen: HashMap<OsString, Seen>,
    /// What is looked at in place of the host's files. Paths resolve to the originals' names.
    pub copies: Vec<Map>,
}

impl Resolver {
    /// Resolves in `files`. Relative paths will start at `directory`, which holds no link.
    pub fn new(files: impl FileSystem + 'static, directory: PathBuf) -> Resolver {
        Resolver {
            files: Box::new(files),
            directory,
            seen: HashMap::new(),
            copies: Vec::new(),
        }
    }

    /// Resolves the real files from this process's working directory.
    pub fn here() -> Result<Resolver, Error> {
        match std::env::current_dir() {
            Ok(directory) => Ok(Resolver::new(Disk, directory)),
            Err(cause) => Err(Error::cannot("find the working directory", cause)
                .with_help("change to a directory that exists")),
        }
    }

    /// Where relative paths start.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn files(&self) -> &dyn FileSystem {
        &*self.files
    }

    /// The type of what is at the absolute `path`, which may be a link.
    pub(crate) fn kind(&mut self, path: &Path) -> Option<FileType> {
        match self.look(path).ok()? {
            Seen::Missing => None,
            Seen::Link(_) => Some(FileType::Symlink),
            Seen::Other(kind) => Some(kind),
        }
    }

    /// Whether it is certain that nothing is at the absolute `path`.
    pub(crate) fn is_missing(&mut self, path: &Path) -> bool {
        matches!(self.look(path), Ok(Seen::Missing))
    }

    /// Whether the absolute `path` is a link with this `text`.
    pub(crate) fn is_link(&mut self, path: &Path, text: &Path) -> bool {
        matches!(self.look(path), Ok(Seen::Link(found)) if found == text)
    }

    /// Where `path` leads, even through a link that the kernel would not follow.
    pub fn resolve(&mut self, path: &Path) -> Result<Resolved, Errno> {
        self.resolve_through(&[], path)
    }

    /// [`Resolver::resolve`], as a sandbox with these `maps` would, and in its names.
    pub fn resolve_through(&mut self, maps: &[Map], path: &Path) -> Result<Resolved, Errno> {
        self.walk(path, Following::All, maps)
    }

    /// [`Resolver::resolve_through`], unless `nosymfollow` or `fs.protected_symlinks` forbids it.
    pub fn follow_through(&mut self, maps: &[Map], path: &Path) -> Result<Resolved, Errno> {
        self.walk(path, Following::ToTheEnd, maps)
    }

    /// [`Resolver::resolve`], for a path that must exist.
    pub fn existing(&mut self, path: &Path) -> Result<Resolved, Errno> {
        self.resolve(path)?.existing()
    }

    /// `path` made absolute, with links resolved in all but its last name, as they are under `maps`.
    pub(crate) fn in_real_directory(&mut self, maps: &[Map], path: &Path) -> PathBuf {
        let absolute: PathBuf = self.directory.join(path).components().collect();
        let resolved = match absolute.parent().zip(absolute.file_name()) {
            Some((parent, name)) => self
                .resolve_through(maps, parent)
                .map(|it| it.path.join(name)),
            None => self.resolve_through(maps, &absolute).map(|it| it.path),
        };
        resolved.unwrap_or(absolute)
    }

    fn walk(&mut self, path: &Path, following: Following, maps: &[Map]) -> Result<Resolved, Errno> {
        let mut at = Resolved {
            path: self.directory.clone(),
            kind: Some(FileType::Directory),
            has_parent: true,
            links: Vec::new(),
        };
        self.extend(&mut at, path, following, maps)?;
        Ok(at)
    }

    fn extend(
        &mut self,
        at: &mut Resolved,
        path: &Path,
        following: Following,
        maps: &[Map],
    ) -> Result<(), Errno> {
        let mut components = path.components().peekable();
        while let Some(component) = components.next() {
            if at.kind.is_some_and(|kind| kind != FileType::Directory) {
                return Err(Errno::NOTDIR);
            }
            at.has_parent = at.kind.is_some();
            match component {
                Component::RootDir => at.path = PathBuf::from("/"),
                Component::ParentDir => _ = at.path.pop(),
                Component::Normal(name) => {
                    at.path.push(name);
                    if following == Following::ToTheEnd && components.peek().is_some() {
                        self.step(at, Following::Within, maps)?;
                    } else {
                        self.step(at, following, maps)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Looks at the name that was just added to `at`, and follows it if it is a link.
    fn step(&mut self, at: &mut Resolved, following: Following, maps: &[Map]) -> Result<(), Errno> {
        let is_beneath = |map: &Map| map.inside != at.path && map.inside.starts_with(&at.path);
        let leads_to_map = maps.iter().any(is_beneath);
        let is_map = map_over(maps, &at.path).is_some_and(|map| map.inside == at.path);
        let real = on_host(maps, &at.path);
        let seen = if at.has_parent || is_map {
            self.look(&real)
        } else {
            Ok(Seen::Missing)
        };
        match seen {
            // A map needs no way to it on the host.
            Err(_) if leads_to_map => at.kind = None,
            Ok(Seen::Other(kind)) if leads_to_map && !kind.is_dir() => at.kind = None,
            Err(errno) => return Err(errno),
            Ok(Seen::Missing) => at.kind = None,
            Ok(Seen::Other(kind)) => at.kind = Some(kind),
            Ok(Seen::Link(_)) if at.links.len() >= MOST_LINKS => return Err(Errno::LOOP),
            Ok(Seen::Link(text)) => {
                if following != Following::All {
                    let is_last = following == Following::ToTheEnd;
                    let link = on_host(&self.copies, &real);
                    self.files.check_link(&link, is_last)?;
                }
                at.links.push((at.path.clone(), text.clone()));
                at.path.pop();
                self.extend(at, &text, following, maps)?;
            }
        }
        Ok(())
    }

    fn look(&mut self, path: &Path) -> Result<Seen, Errno> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return Ok(seen.clone());
        }
        let shown = on_host(&self.copies, path);
        let seen = match self.files.entry(&shown).map(|entry| entry.kind) {
            Err(Errno::NOENT) => Seen::Missing,
            Ok(FileType::Symlink) => Seen::Link(self.files.link_text(&shown)?),
            kind => Seen::Other(kind?),
        };
        self.seen.insert(path.into(), seen.clone());
        Ok(seen)
    }
}
