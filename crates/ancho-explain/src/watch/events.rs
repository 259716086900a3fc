//! From the events of one call to what it was refused, and what it used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ancho_agent::{Attempt, Event, Status, Tree};
use ancho_policy::Rights;
use ancho_sys::Sysno;
use rustix::fs::OFlags;

/// The rights on a directory that a new name in it takes.
const ADDING: Rights = Rights::ADD_LINK.union(Rights::RENAME_TO);
/// The rights on a directory that the loss of a name in it takes.
const REMOVING: Rights = Rights::UNLINK_FILE
    .union(Rights::UNLINK_DIR)
    .union(Rights::UNLINK_SYMLINK)
    .union(Rights::RENAME_FROM);

/// The process that made a call.
pub(super) struct Process {
    /// As the host numbers it.
    pub(super) id: i32,
    /// The name that it gives itself.
    pub(super) name: String,
}

impl Process {
    pub(super) fn of(thread: i32) -> Process {
        let id = Status::of(thread).ok().and_then(|it| it.number("Tgid"));
        let id = id.unwrap_or(thread);
        let name = std::fs::read(format!("/proc/{id}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned();
        Process { id, name }
    }
}

/// Rights on a file that a call was refused.
pub(super) struct Refusal {
    /// The file, or the name that was to be made, moved or removed.
    pub(super) path: PathBuf,
    /// What was missing.
    pub(super) wanted: Rights,
    /// The rights that the sandbox has there.
    pub(super) held: Rights,
    /// Where the host has the file, or would.
    pub(super) on_host: PathBuf,
    /// Whether a denial covers the path.
    pub(super) is_denied: bool,
    /// Whether the name was made up on the spot, as by `mkstemp`.
    pub(super) is_temporary: bool,
}

/// How one attempt at a call fared.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) refusal: Option<Refusal>,
    /// The rights that it used at each path. A call that failed has only looked.
    pub(super) used: BTreeMap<PathBuf, Rights>,
    /// The program that it was allowed to execute, if it is an `execve`.
    pub(super) program: Option<PathBuf>,
}

/// A call's events, by kind.
#[derive(Default)]
struct Summary {
    refused: Option<(PathBuf, Rights)>,
    allowed: Vec<(PathBuf, Rights)>,
    /// The names that the call would make, move or remove.
    entries: Vec<PathBuf>,
    /// What an open that may create its file wants of it.
    opening: Rights,
    is_temporary: bool,
}

impl Outcome {
    pub(super) fn of(attempt: &Attempt<'_>) -> Outcome {
        let (tree, succeeded) = (attempt.tree(), attempt.error().is_none());
        let mut summary = Summary::of(&attempt.audit.events());
        let refused = if succeeded {
            // A listing of a directory that only leads to grants succeeds, and leaves names out.
            summary.allowed.pop_if(|(path, rights)| {
                *rights == Rights::CONTENTS && tree.mounts.is_scaffold(path)
            })
        } else {
            summary.refused.take()
        };
        if !succeeded && refused.is_some() {
            summary.allowed.clear();
        }
        let call = attempt.audit.caller.number;
        let is_program = |(_, rights): &&(PathBuf, Rights)| {
            matches!(call, Sysno::execve | Sysno::execveat) && rights.contains(Rights::EXEC)
        };
        let program = summary.allowed.iter().rfind(is_program);
        Outcome {
            program: program.map(|(path, _)| path.clone()),
            refusal: refused.map(|(path, wanted)| summary.refusal(tree, &path, wanted)),
            used: summary.used(succeeded),
        }
    }
}

impl Summary {
    fn of(events: &[Event]) -> Summary {
        let mut summary = Summary::default();
        for event in events {
            match event {
                Event::Opening(flags, _, wanted) if flags.contains(OFlags::CREATE) => {
                    summary.opening = *wanted;
                    summary.is_temporary = flags.contains(OFlags::EXCL | OFlags::RDWR);
                }
                Event::Entry(path) => summary.entries.push(path.clone()),
                Event::Allowed(path, rights) => summary.allowed.push((path.clone(), *rights)),
                Event::Refused(path, rights) => summary.refused = Some((path.clone(), *rights)),
                _ => {}
            }
        }
        summary
    }

    /// The entry for whose sake `rights` were wanted on the directory `path`, or else `path`.
    fn subject<'a>(&'a self, path: &'a Path, rights: Rights) -> &'a Path {
        let mut entries = self.entries.iter().filter(|it| it.parent() == Some(path));
        let entry = match rights {
            _ if self.entries.iter().any(|entry| entry == path) => None,
            _ if ADDING.contains(rights) => entries.next_back(),
            _ if REMOVING.contains(rights) => entries.next(),
            _ => None,
        };
        entry.map_or(path, PathBuf::as_path)
    }

    fn refusal(&self, tree: &Tree, path: &Path, mut wanted: Rights) -> Refusal {
        let path: PathBuf = self.subject(path, wanted).components().collect();
        if wanted == Rights::CREATE_FILE {
            wanted |= self.opening;
        }
        // To the agent a rename is a removal and a link, but no grant of one file allows it.
        if let [from, _] = &self.entries[..]
            && (REMOVING | Rights::UNLINK).contains(wanted)
        {
            wanted = if *from == path {
                Rights::RENAME_FROM
            } else {
                Rights::RENAME_TO
            };
        }
        let (place, mounts) = (tree.authority.at(&path), &tree.mounts);
        Refusal {
            wanted,
            held: if mounts.is_private(&path) {
                Rights::empty()
            } else {
                place.rights()
            },
            on_host: mounts.on_host(&path),
            is_denied: place.is_denied(),
            is_temporary: self.is_temporary,
            path,
        }
    }

    fn used(&self, succeeded: bool) -> BTreeMap<PathBuf, Rights> {
        let mut used = BTreeMap::<_, Rights>::new();
        for (path, rights) in &self.allowed {
            let is_on_the_way = *rights == Rights::STAT
                && (self.entries.iter()).any(|entry| entry.parent() == Some(path));
            let counts = succeeded || Rights::LOOK.contains(*rights);
            if path.is_absolute() && !is_on_the_way && counts {
                let subject = self.subject(path, *rights).to_owned();
                *used.entry(subject).or_default() |= *rights;
            }
        }
        used
    }
}
