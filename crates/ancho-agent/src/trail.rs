//! What one call asked for, noted as it is decided. Nothing is noted unless someone watches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;

use crate::Refusal;
use crate::call::Call;

/// The rights on a directory that a new name in it takes.
const ADDING: Rights = Rights::ADD_LINK.union(Rights::RENAME_TO);
/// The rights on a directory that the loss of a name in it takes.
const REMOVING: Rights = Rights::UNLINK_FILE
    .union(Rights::UNLINK_DIR)
    .union(Rights::UNLINK_SYMLINK)
    .union(Rights::RENAME_FROM);

#[derive(Default)]
pub(crate) struct Trail(RefCell<Option<Notes>>);

#[derive(Default)]
struct Notes {
    refused: Option<(PathBuf, Rights)>,
    allowed: Vec<(PathBuf, Rights)>,
    /// The names that the call would make, move or remove.
    entries: Vec<PathBuf>,
    /// What an open that may create its file wants of it.
    opening: Rights,
    is_temporary: bool,
}

impl Notes {
    /// Says of an entry what was asked of its directory.
    fn subject(&self, path: PathBuf, rights: Rights) -> PathBuf {
        let mut entries = self
            .entries
            .iter()
            .filter(|entry| entry.parent() == Some(&path));
        let entry = match rights {
            _ if self.entries.contains(&path) => None,
            _ if ADDING.contains(rights) => entries.next_back(),
            _ if REMOVING.contains(rights) => entries.next(),
            _ => None,
        };
        entry.cloned().unwrap_or(path)
    }
}

impl Trail {
    pub(crate) fn start(&self) {
        self.0.replace(Some(Notes::default()));
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.0.borrow().is_some()
    }

    fn note(&self, write: impl FnOnce(&mut Notes)) {
        self.0.borrow_mut().iter_mut().next().map(write);
    }

    pub(crate) fn refused(&self, path: &Path, missing: Rights) {
        self.note(|notes| notes.refused = Some((path.to_owned(), missing)));
    }

    /// The directory that was refused was wanted for the sake of its entry `name`.
    pub(crate) fn refused_for(&self, name: &OsStr) {
        self.note(|notes| {
            notes
                .refused
                .iter_mut()
                .for_each(|(path, _)| path.push(name))
        });
    }

    pub(crate) fn allowed(&self, path: &Path, rights: Rights) {
        self.note(|notes| notes.allowed.push((path.to_owned(), rights)));
    }

    pub(crate) fn entry(&self, path: &Path) {
        self.note(|notes| notes.entries.push(path.to_owned()));
    }

    pub(crate) fn opening(&self, wanted: Rights, is_temporary: bool) {
        self.note(|notes| (notes.opening, notes.is_temporary) = (wanted, is_temporary));
    }
}

impl Call<'_> {
    /// What the call was refused. One that succeeded may still have been shown less than there is.
    pub(crate) fn take_refusal(&self, succeeded: bool) -> Option<Refusal> {
        let mut notes = self.trail.0.borrow_mut();
        let notes = notes.as_mut()?;
        let namespace = &self.agent.setup.namespace;
        let (path, mut wanted) = match succeeded {
            true => notes.allowed.pop_if(|(path, rights)| {
                *rights == Rights::CONTENTS && namespace.is_scaffold(path)
            }),
            false => notes.refused.take().inspect(|_| notes.allowed.clear()),
        }?;
        let path: PathBuf = notes.subject(path, wanted).components().collect();
        if wanted == Rights::CREATE_FILE {
            wanted |= notes.opening;
        }
        // To the agent a rename is a removal and a link, but no grant of one file allows it.
        if let [from, _] = &notes.entries[..]
            && (REMOVING | Rights::UNLINK).contains(wanted)
        {
            wanted = if *from == path {
                Rights::RENAME_FROM
            } else {
                Rights::RENAME_TO
            };
        }
        let place = self.agent.place(&path);
        let is_private = namespace.is_private(&path);
        Some(Refusal {
            wanted,
            held: if is_private {
                Rights::empty()
            } else {
                place.rights()
            },
            on_host: namespace.on_host(&path),
            is_denied: place.is_denied(),
            is_temporary: notes.is_temporary,
            path,
        })
    }

    /// The rights that the call used at each path. One that failed has only looked.
    pub(crate) fn take_allowed(&self, succeeded: bool) -> BTreeMap<PathBuf, Rights> {
        let mut notes = self.trail.0.take().unwrap_or_default();
        let mut used = BTreeMap::<_, Rights>::new();
        for (path, rights) in std::mem::take(&mut notes.allowed) {
            let is_on_the_way = rights == Rights::STAT
                && notes
                    .entries
                    .iter()
                    .any(|entry| entry.parent() == Some(&path));
            if path.is_absolute() && !is_on_the_way && (succeeded || Rights::LOOK.contains(rights))
            {
                *used.entry(notes.subject(path, rights)).or_default() |= rights;
            }
        }
        used
    }
}
