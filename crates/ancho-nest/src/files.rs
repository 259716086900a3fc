//! The files of a nested sandbox: at each path, what both it and the outer one may do.
//!
//! Rights change only where one of the two policies names a path, and between such paths the
//! intersection derives as both sides do. So it is enough to intersect at each of them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use ancho_plan::Error;
use ancho_plan::host::{open_source, outer_view_root};
use ancho_plan::layout::{EnforcedBy, Item, Placement};
use ancho_plan::maps::rebased;
use ancho_plan::requests::{Origin, Request, Requests, Source};
use ancho_plan::text::shown;
use ancho_policy::{Authority, Grant, Map, Pattern, Privileges, Rights};
use ancho_sys::Errno;
use rustix::fs::FileType;

use crate::request::{NestRequest, Wanted};

/// The files of a sandbox that others may be nested in.
#[derive(Debug)]
pub(crate) struct Outer {
    /// Its tree.
    pub(crate) items: Vec<Item>,
    /// Whether that is a view's.
    pub(crate) has_view: bool,
    /// Its denials.
    pub(crate) denials: Vec<Pattern>,
    /// The other names under which those hold.
    pub(crate) aliases: Vec<Map>,
    /// The paths beneath which its editor judges changes by their names.
    pub(crate) edited: Vec<PathBuf>,
    /// Its scratch directory, in which its agent, and so a nested one, can make another.
    pub(crate) scratch: Option<PathBuf>,
}

/// The two sandboxes whose rights are intersected.
pub(crate) struct Intersection<'a> {
    outer: &'a Outer,
    outer_rights: &'a Authority,
    /// The root of the outermost sandbox's view.
    view: Option<&'a OwnedFd>,
    inner_rights: Authority,
    /// The outer path that is wanted at each inner one.
    sources: BTreeMap<PathBuf, PathBuf>,
}

fn beyond(path: &Path) -> Error {
    let path = shown(path);
    Error::refused(format!(
        "cannot grant {path}: the outer sandbox does not have it"
    ))
    .with_help("grant it to the outer ancho too")
}

/// `text` as an absolute path with no `..`, outside `/proc`.
fn plain(text: &OsStr) -> Result<PathBuf, Error> {
    let path = Path::new(text);
    if path.is_relative()
        || path.starts_with("/proc")
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err(beyond(path));
    }
    Ok(path.components().collect())
}

fn malformed(error: impl ToString) -> Error {
    Error::refused(shown(error.to_string()))
}

impl<'a> Intersection<'a> {
    pub(crate) fn new(outer: &'a Outer, rights: &'a Authority, view: Option<&'a OwnedFd>) -> Self {
        Intersection {
            outer,
            outer_rights: rights,
            view,
            inner_rights: Authority::default(),
            sources: BTreeMap::new(),
        }
    }

    /// The files and the working directory that `asked` comes to. Every path that is asked for gets
    /// a request or is refused: one that was merely left out would take its parent's rights.
    pub(crate) fn narrow(mut self, asked: &NestRequest) -> Result<(Requests, PathBuf), Error> {
        asked.check_size()?;
        let mut requests = Requests {
            is_nested: true,
            denials: self.outer.denials.clone(),
            aliases: self.outer.aliases.clone(),
            ..Requests::default()
        };
        for (path, wanted) in &asked.paths {
            let path = plain(path)?;
            match wanted {
                Wanted::Files {
                    outside,
                    privileges,
                    replaces,
                } => self.add_inner(path, plain(outside)?, privileges, *replaces)?,
                Wanted::Link { text, is_pinned } => {
                    requests
                        .by_path
                        .insert(path, Request::link(text, *is_pinned));
                }
            }
        }
        for (start, outside) in &self.sources {
            self.add_tree(&mut requests, start, outside)?;
        }
        for (prefix, wildcards, is_mask, spared) in &asked.denials {
            let mut pattern = if wildcards.is_empty() {
                Pattern::literal(prefix)
            } else {
                Pattern::parse(wildcards, Path::new("/")).map_err(malformed)?
            };
            if *is_mask {
                pattern = pattern.masking();
            }
            for name in spared {
                pattern.spare(name).map_err(malformed)?;
            }
            requests.denials.push(pattern.with_prefix(prefix.into()));
        }
        // The outer agent's scaffolds are its alone to change.
        if let Some(scratch) = &self.outer.scratch {
            requests
                .denials
                .push(Pattern::literal(scratch.join("root")));
        }
        let directory = plain(&asked.directory)?;
        let mut sources = self.sources.iter();
        let outside = match sources.rfind(|(start, _)| directory.starts_with(start)) {
            Some((start, outside)) => rebased(&directory, start, outside),
            None => directory.clone(),
        };
        match self.request(&directory, &outside) {
            Some(found) if found.kind == Some(FileType::Directory) => Ok((requests, directory)),
            _ => Err(beyond(&directory)),
        }
    }

    fn add_inner(
        &mut self,
        path: PathBuf,
        outside: PathBuf,
        privileges: &[String],
        replaces: bool,
    ) -> Result<(), Error> {
        for text in privileges {
            let privileges = match text.as_str() {
                "" => Privileges::default(),
                text => text.parse().map_err(malformed)?,
            };
            let mut grant = Grant::new(&path, privileges);
            grant.additive = !replaces && path == outside;
            self.inner_rights.grant(&grant);
        }
        self.sources.insert(path, outside);
        Ok(())
    }

    /// Shows the outer sandbox's `outside` at `start`, with each of the outer items beneath it.
    fn add_tree(&self, requests: &mut Requests, start: &Path, outside: &Path) -> Result<(), Error> {
        if start != outside {
            // Denials go by name, and a second name for a folder is a way to move it from under them.
            if !self.outer.denials.is_empty() {
                return Err(
                    Error::refused("cannot use --map inside a sandbox that has --deny")
                        .with_help("give the map to the outer ancho"),
                );
            }
            let overlaps = |a: &Path, b: &Path| a.starts_with(b) || b.starts_with(a);
            let mut edited = self.outer.edited.iter();
            if edited.any(|it| overlaps(it, outside) || start.starts_with(it)) {
                return Err(Error::refused(
                    "cannot use --map on a directory that an outer sandbox with -p git can write",
                )
                .with_help("give the map to the outer ancho"));
            }
            let (inside, outside) = (start.to_owned(), outside.to_owned());
            requests.aliases.push(Map { inside, outside });
        }
        let request = self
            .request(start, outside)
            .ok_or_else(|| beyond(outside))?;
        requests.by_path.insert(start.to_owned(), request);
        for item in &self.outer.items {
            if !item.path.starts_with(outside) || item.path == outside {
                continue;
            }
            let path = rebased(&item.path, outside, start);
            let nearest = path.ancestors().find(|it| self.sources.contains_key(*it));
            // The inner sandbox has these of its own, whatever is granted above them.
            let is_own = ["/tmp", "/dev", "/proc"]
                .iter()
                .any(|own| path.starts_with(own) && !start.starts_with(own));
            if nearest != Some(start) || is_own {
                continue;
            }
            if let Some(request) = self.request(&path, &item.path) {
                requests.by_path.insert(path, request);
            } else if item.placement != Placement::Made {
                requests.by_path.insert(path, Request::scaffold());
            }
        }
        Ok(())
    }

    /// The request that shows the outer sandbox's `outside` at `path`, if that sandbox has it.
    fn request(&self, path: &Path, outside: &Path) -> Option<Request> {
        let outer = self.outer;
        let item = outer
            .items
            .iter()
            .rfind(|it| outside.starts_with(&it.path))?;
        let start = match &item.source {
            Source::Host(source) => source.clone(),
            Source::Private if outer.has_view && item.enforced_by == EnforcedBy::Kernel => {
                rebased(&item.path, Path::new("/"), &outer_view_root(self.view?))
            }
            Source::Private => outer.scratch.as_ref()?.join(item.path.file_name()?),
            Source::Scaffold if item.path == outside => return Some(Request::scaffold()),
            Source::Link(text) if item.path == outside => return Some(Request::link(text, true)),
            _ => return None,
        };
        let source = rebased(outside, &item.path, &start);
        let (ours, theirs) = (self.inner_rights.at(path), self.outer_rights.at(outside));
        // A file that is granted alone can be created and replaced, whatever its directory allows.
        let directory = self.outer_rights.at(outside.parent().unwrap_or(outside));
        let may_replace = item.is_slot || directory.rights().contains(Rights::READ_WRITE);
        // The outer agent's Landlock rules bound this one's, so the name need not be followed.
        let mut origin = item.origin.min(Origin::Tool);
        let kind = match open_source(&source).and_then(rustix::fs::fstat) {
            _ if !theirs.is_visible() => return None,
            Ok(stat) => Some(FileType::from_raw_mode(stat.st_mode)),
            Err(Errno::NOENT) if may_replace && ours.rights().contains(Rights::APPEND) => None,
            // One of the two sandboxes keeps it from being made.
            Err(Errno::NOENT) if Rights::READ_ONLY.contains(ours.rights() & theirs.rights()) => {
                origin = Origin::Protection;
                None
            }
            Err(_) => return None,
        };
        let mut ceiling = Rights::all();
        if kind == Some(FileType::RegularFile) && !may_replace {
            ceiling -= Rights::UNLINK;
        }
        // The inner agent judges a move by the inner rights, and must not let a file gain outer ones.
        let full = if kind == Some(FileType::Directory) {
            Rights::READ_WRITE
        } else {
            Rights::FILE
        };
        if !theirs.covers(&full.into()) {
            ceiling -= Rights::LINK | Rights::RENAME;
        }
        let ceiling = Privileges::from(ceiling);
        let mut privileges = vec![Privileges::default()];
        for ours in ours.held() {
            for theirs in theirs.held() {
                privileges.push(ours.intersection(theirs).intersection(&ceiling));
            }
        }
        Some(Request {
            source: Source::Host(source),
            kind,
            privileges,
            replaces: true,
            origin,
        })
    }
}
