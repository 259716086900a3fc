//! The tree of a nested sandbox: at each path, what both it and the outer one may do.
//!
//! Rights change only where one of the two policies names a path, and between such paths the
//! intersection derives as both sides do. So it is enough to intersect at each of them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ancho_agent::Petition;
use ancho_policy::{Authority, Grant, Map, Pattern, Privileges, Rights};
use ancho_sys::Errno;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use super::Planner;
use super::layout::{Fit, Holder, Item};
use super::survey::{Request, Source, Survey};
use crate::chain::Resolver;
use crate::descriptors::Descriptors;
use crate::environment::Environment;
use crate::error::shown;
use crate::maps::rebased;
use crate::nest::{Wanted, Wish};
use crate::{Command, Error};

/// A view's private directories have no path on the host, and are reached from its root. No grant
/// can name this prefix, since nothing beneath `/proc` can be granted.
const THROUGH_DESCRIPTOR: &str = "/proc/self/fd";

const DEEPEST_PATH: usize = 128;
const MOST_NAMES: usize = 1 << 16;
/// In bytes. Each takes up to a kilobyte once it is compiled.
const MOST_WILDCARDS: usize = 1 << 16;

/// The sandbox that others may be nested in.
#[derive(Debug)]
pub(crate) struct Outer {
    pub(super) items: Vec<Item>,
    pub(super) has_view: bool,
    pub(super) denials: Vec<Pattern>,
    pub(super) aliases: Vec<Map>,
    pub(super) scratch: Option<PathBuf>,
}

/// What a nested sandbox is planned from, in place of a policy's paths.
#[derive(Clone, Debug)]
pub(crate) struct Nested {
    pub(super) survey: Survey,
    pub(super) environment: Environment,
    pub(super) directory: PathBuf,
    /// The outermost sandbox's view.
    pub(super) view: Option<Arc<OwnedFd>>,
    /// Where the outer agent, and so this one, can make a folder.
    pub(super) scratch: Option<PathBuf>,
}

/// The path within the outermost view that `source` stands for.
pub(super) fn in_outer_view(source: &Path) -> Option<PathBuf> {
    let rest = source.strip_prefix(THROUGH_DESCRIPTOR).ok()?.iter().skip(1);
    Some([OsStr::new("/")].into_iter().chain(rest).collect())
}

/// Opens an item's source, which must hold no symbolic link.
pub(super) fn open_source(source: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let Some(inside) = in_outer_view(source) else {
        return rustix::fs::openat2(CWD, source, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    };
    let root: PathBuf = source
        .iter()
        .take(Path::new(THROUGH_DESCRIPTOR).iter().count() + 1)
        .collect();
    let root = rustix::fs::open(root, flags, Mode::empty())?;
    rustix::fs::openat2(
        root,
        inside,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT,
    )
}

impl Planner<'_> {
    /// This command's files as a request to the outer supervisor, and the descriptors to go with it.
    pub(crate) fn wish<'d>(
        command: &Command,
        descriptors: &'d Descriptors,
    ) -> Result<(Wish, Vec<BorrowedFd<'d>>), Error> {
        let mut resolver = Resolver::new(super::working_directory()?);
        let (survey, environment, directory, program) =
            Planner::survey(command, descriptors, &mut resolver)?;
        let link = |path: &PathBuf, text: &PathBuf| Wanted::Link {
            text: text.into(),
            is_pinned: survey.pinned.contains_key(path),
        };
        let paths = survey.requests.iter().filter_map(|(path, request)| {
            let wanted = match &request.source {
                Source::Link(text) => link(path, text),
                Source::Host(outside) => {
                    let privileges = request.privileges.iter().map(ToString::to_string).collect();
                    Wanted::Files {
                        outside: outside.into(),
                        privileges,
                        replaces: request.replaces,
                    }
                }
                _ => return None,
            };
            Some((path.into(), wanted))
        });
        let pinned = survey
            .pinned
            .iter()
            .map(|(path, text)| (path.into(), link(path, text)));
        let (descriptors, fds) = descriptors.numbered().unzip();
        let wish = Wish {
            paths: paths.chain(pinned).collect(),
            denials: survey
                .denials
                .iter()
                .map(|denial| (denial.prefix().into(), denial.wildcards().into()))
                .collect(),
            directory: directory.into(),
            program: program.into(),
            arguments: command.arguments.clone(),
            environment: environment.pairs(),
            descriptors,
            ..Wish::default()
        };
        Ok((wish, fds))
    }
}

fn beyond(path: &Path) -> Error {
    Error::refused(format!(
        "cannot grant {}: the outer sandbox does not have it",
        shown(path)
    ))
    .with_help("grant it to the outer ancho too")
}

/// `text` as an absolute path with no `..`, outside `/proc`.
fn plain(text: &OsStr) -> Result<PathBuf, Error> {
    let path = Path::new(text);
    let is_plain = path.is_absolute()
        && !path.starts_with("/proc")
        && !path.components().any(|part| part == Component::ParentDir);
    is_plain
        .then(|| path.components().collect())
        .ok_or_else(|| beyond(path))
}

/// Planning takes stack for each name in a path, and memory for each name in all.
fn check_size(wish: &Wish) -> Result<(), Error> {
    let paths = wish.paths.iter().flat_map(|(path, wanted)| match wanted {
        Wanted::Files { outside: other, .. } | Wanted::Link { text: other, .. } => [path, other],
    });
    let denials = wish
        .denials
        .iter()
        .flat_map(|(prefix, wildcards)| [prefix, wildcards]);
    let texts: Vec<_> = paths.chain(denials).chain([&wish.directory]).collect();
    let depths = || {
        texts
            .iter()
            .map(|text| Path::new(text).components().count())
    };
    let wildcards = wish.denials.iter().map(|(_, wildcards)| wildcards.len());
    if wildcards.sum::<usize>() > MOST_WILDCARDS
        || texts
            .iter()
            .any(|text| text.len() >= libc::PATH_MAX as usize)
        || depths().any(|depth| depth > DEEPEST_PATH)
        || depths().sum::<usize>() > MOST_NAMES
    {
        return Err(
            Error::refused("cannot nest this sandbox: its paths are too many or too long")
                .with_help(format!(
                    "a path may have {DEEPEST_PATH} parts, and all together {MOST_NAMES}, with 64 KiB of wildcards"
                )),
        );
    }
    Ok(())
}

/// The inner policy alone.
#[derive(Default)]
struct Inner {
    authority: Authority,
    /// The outer path that is wanted at each inner one.
    sources: BTreeMap<PathBuf, PathBuf>,
}

impl Inner {
    fn add(
        &mut self,
        path: PathBuf,
        outside: PathBuf,
        privileges: &[String],
        replaces: bool,
    ) -> Result<(), Error> {
        for text in privileges {
            let privileges = if text.is_empty() {
                Ok(Privileges::default())
            } else {
                text.parse()
            };
            let grant = Grant::new(
                &path,
                privileges.map_err(|error| Error::refused(shown(format!("{error}"))))?,
            );
            self.authority.grant(&if replaces || path != outside {
                grant
            } else {
                grant.additive()
            });
        }
        self.sources.insert(path, outside);
        Ok(())
    }
}

impl Outer {
    /// What `wish` comes to within this sandbox. Every path that is asked for gets a request or
    /// is refused: one that was merely left out would take its parent's rights.
    pub(crate) fn narrow(&self, wish: &Wish, petition: &Petition) -> Result<Nested, Error> {
        check_size(wish)?;
        let mut survey = Survey {
            keeps_all: true,
            denials: self.denials.clone(),
            aliases: self.aliases.clone(),
            ..Survey::default()
        };
        let mut inner = Inner::default();
        for (path, wanted) in &wish.paths {
            match wanted {
                Wanted::Files {
                    outside,
                    privileges,
                    replaces,
                } => inner.add(plain(path)?, plain(outside)?, privileges, *replaces)?,
                Wanted::Link { text, is_pinned } => drop(survey.requests.insert(
                    plain(path)?,
                    Request {
                        replaces: *is_pinned,
                        ..Request::link(text)
                    },
                )),
            }
        }
        for (start, outside) in &inner.sources {
            // Denials go by name, and a second name for a folder is a way to move it from under them.
            if start != outside && !self.denials.is_empty() {
                return Err(
                    Error::refused("cannot use --map inside a sandbox that has --deny")
                        .with_help("give the map to the outer ancho"),
                );
            }
            let request = self
                .request(start, outside, &inner, petition)
                .ok_or_else(|| beyond(outside))?;
            survey.requests.insert(start.clone(), request);
            survey.aliases.extend((start != outside).then(|| Map {
                inside: start.clone(),
                outside: outside.clone(),
            }));
            for item in self
                .items
                .iter()
                .filter(|item| item.path.starts_with(outside) && item.path != *outside)
            {
                let path = rebased(&item.path, outside, start);
                let is_nearest = path
                    .ancestors()
                    .find(|above| inner.sources.contains_key(*above))
                    == Some(start);
                // The inner sandbox has these of its own, whatever is granted above them.
                let is_own = ["/tmp", "/dev", "/proc"]
                    .iter()
                    .any(|own| path.starts_with(own) && !start.starts_with(own));
                let cover = || (item.holder != Holder::Made).then(Request::scaffold);
                if is_nearest
                    && !is_own
                    && let Some(request) = self
                        .request(&path, &item.path, &inner, petition)
                        .or_else(cover)
                {
                    survey.requests.insert(path, request);
                }
            }
        }
        for (prefix, wildcards) in &wish.denials {
            let pattern = match wildcards.is_empty() {
                true => Pattern::literal(prefix),
                false => Pattern::parse(wildcards, Path::new("/"))
                    .map_err(|error| Error::refused(shown(format!("{error}"))))?,
            };
            survey.denials.push(pattern.with_prefix(prefix.into()));
        }
        // The outer agent's stand-ins are its alone to change.
        survey.denials.extend(
            self.scratch
                .iter()
                .map(|scratch| Pattern::literal(scratch.join("root"))),
        );
        let directory = plain(&wish.directory)?;
        let found = self.request(&directory, &directory, &inner, petition);
        if found.is_none_or(|request| request.kind != Some(FileType::Directory)) {
            return Err(beyond(&directory));
        }
        Ok(Nested {
            survey,
            environment: Environment::of(&wish.environment),
            directory,
            view: petition.view.clone(),
            scratch: self.scratch.clone(),
        })
    }

    /// The request that shows the outer sandbox's `outside` at `path`.
    fn request(
        &self,
        path: &Path,
        outside: &Path,
        inner: &Inner,
        petition: &Petition,
    ) -> Option<Request> {
        let item = self
            .items
            .iter()
            .rfind(|item| outside.starts_with(&item.path))?;
        let start = match &item.source {
            Source::Host(source) => source.clone(),
            Source::Private if self.has_view && item.fit == Fit::Exact => {
                let root = Path::new(THROUGH_DESCRIPTOR)
                    .join(petition.view.as_ref()?.as_raw_fd().to_string());
                rebased(&item.path, Path::new("/"), &root)
            }
            Source::Private => self.scratch.as_ref()?.join(item.path.file_name()?),
            Source::Scaffold if item.path == outside => return Some(Request::scaffold()),
            Source::Link(text) if item.path == outside => {
                return Some(Request {
                    replaces: true,
                    ..Request::link(text)
                });
            }
            _ => return None,
        };
        let source = rebased(outside, &item.path, &start);
        let (ours, theirs) = (inner.authority.at(path), petition.authority.at(outside));
        // A file that is granted alone can be created and replaced, whatever its directory allows.
        let may_replace = item.is_slot
            || petition
                .authority
                .at(outside.parent().unwrap_or(outside))
                .rights()
                .contains(Rights::READ_WRITE);
        let kind = match open_source(&source).and_then(rustix::fs::fstat) {
            _ if !theirs.is_visible() => return None,
            Ok(stat) => Some(FileType::from_raw_mode(stat.st_mode)),
            Err(Errno::NOENT) if may_replace && ours.rights().contains(Rights::APPEND) => None,
            Err(_) => return None,
        };
        let mut ceiling = Rights::all();
        ceiling.set(
            Rights::UNLINK,
            may_replace || kind != Some(FileType::RegularFile),
        );
        // The inner agent judges a move by the inner rights, and must not let a file gain outer ones.
        let full = if kind == Some(FileType::Directory) {
            Rights::READ_WRITE
        } else {
            Rights::FILE
        };
        ceiling.set(Rights::LINK | Rights::RENAME, theirs.covers(&full.into()));
        let ceiling = Privileges::from(ceiling);
        let both = ours.held().iter().flat_map(|ours| {
            theirs
                .held()
                .iter()
                .map(|theirs| ours.intersection(theirs).intersection(&ceiling))
        });
        let privileges = [Privileges::default()].into_iter().chain(both).collect();
        Some(Request {
            source: Source::Host(source),
            kind,
            privileges,
            replaces: true,
            is_system: item.is_system,
        })
    }
}
