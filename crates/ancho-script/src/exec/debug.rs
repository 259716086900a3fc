//! Finds the privileges that a program used under `--debug`, and that its contracts do not list.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ancho_policy::{NetworkAccess, Rights};
use ancho_sandbox::watch::text::plain;
use ancho_sandbox::watch::{Access, Act, Denial, Observer};

use crate::eval::Interpreter;
use crate::object::lock;
use crate::syntax::Kind;
use crate::value::{Capability, Layer};

/// The rights that an act on an entry takes of the entry's directory.
const OF_PARENT: Rights = Rights::CREATE_FILE
    .union(Rights::CREATE_DIR)
    .union(Rights::ADD_LINK)
    .union(Rights::ADD_SYMLINK)
    .union(Rights::READ_SYMLINK)
    .union(Rights::UNLINK_FILE)
    .union(Rights::UNLINK_DIR)
    .union(Rights::UNLINK_SYMLINK)
    .union(Rights::RENAME_FROM)
    .union(Rights::RENAME_TO);

/// Each right of a rename, and the one that a sandbox accepts in its place.
const RENAMING: [(Rights, Rights); 3] = [
    (
        Rights::RENAME_FROM,
        Rights::UNLINK_FILE
            .union(Rights::UNLINK_DIR)
            .union(Rights::UNLINK_SYMLINK),
    ),
    (Rights::RENAME, Rights::LINK),
    (Rights::RENAME_TO, Rights::ADD_LINK),
];

/// What one sandbox was allowed, in order, without repeats.
#[derive(Default)]
pub struct Uses(Mutex<(Vec<Access>, HashSet<Act>)>);

/// The paths that the program has created, each with the right that created it.
type Created<'a> = HashMap<&'a Path, Rights>;

/// A contract, and the rights that it lacks.
type Gap = (Layer, Rights);

impl Observer for Uses {
    fn denied(&self, _: &Denial) {}

    fn wants_allowed(&self) -> bool {
        true
    }

    fn allowed(&self, access: &Access) {
        let (accesses, seen) = &mut *lock(&self.0);
        if seen.insert(access.act.clone()) {
            accesses.push(access.clone());
        }
    }
}

impl Uses {
    /// Notes each use that none of the sandbox's `capabilities` would have allowed.
    pub fn note_missing(
        &self,
        interpreter: &Interpreter,
        capabilities: &[(Option<PathBuf>, Capability)],
    ) {
        let (accesses, _) = &*lock(&self.0);
        let mut created = Created::new();
        for access in accesses {
            // The gaps of each capability that reaches the object, after how near it is to the object.
            let mut candidates = Vec::new();
            for (root, capability) in capabilities {
                match (&access.act, root) {
                    (Act::File { path, rights }, Some(root)) if path.starts_with(root) => {
                        for right in [Rights::CREATE_FILE, Rights::CREATE_DIR] {
                            if rights.contains(right) && path != root {
                                created.insert(path, right);
                            }
                        }
                        let gaps = file_gaps(capability, root, path, *rights, &created);
                        candidates.push((root.iter().count(), gaps));
                    }
                    (Act::Network(act), None) if capability.kind() == Kind::SocketFactory => {
                        candidates.push((0, socket_gaps(capability, act)));
                    }
                    _ => {}
                }
            }
            if candidates.iter().any(|(_, gaps)| gaps.is_empty()) {
                continue;
            }
            candidates.retain(|(_, gaps)| gaps.iter().all(|(layer, _)| layer.can_be_lifted()));
            let Some((_, gaps)) = candidates.into_iter().max_by_key(|(nearness, _)| *nearness)
            else {
                continue;
            };
            let user = format!("the program {}", plain(&access.name));
            for (layer, rights) in gaps {
                for right in rights {
                    interpreter.note_missing(&layer, &right.to_string(), &user);
                }
            }
        }
    }
}

fn note_gap(gaps: &mut Vec<Gap>, layer: &Layer, needed: Rights) {
    let held = layer.set.unrefined().rights();
    let mut lacking = needed - held;
    for (rename, alternative) in RENAMING {
        if held.contains(alternative) {
            lacking -= rename;
        }
    }
    if !lacking.is_empty() {
        gaps.push((layer.clone(), lacking));
    }
}

/// Follows each contract of `capability`, which is at `root`, down to the use of `rights` at `path`.
fn file_gaps(
    capability: &Capability,
    root: &Path,
    path: &Path,
    mut rights: Rights,
    created: &Created,
) -> Vec<Gap> {
    if rights != Rights::STAT {
        // Every call that finds a file is reported with +stat, which only a plain look needs.
        rights -= Rights::STAT;
    } else if path.is_symlink() {
        // `readlink` is reported as `lstat` is.
        rights |= Rights::READ_SYMLINK;
    }
    // A file that gets a new name is reported with all that the name would allow, which is everything.
    if rights.contains(Rights::LINK) && !rights.intersects(OF_PARENT) {
        rights = Rights::LINK;
    } else if rights.intersects(Rights::LINK | Rights::RENAME) {
        rights &= OF_PARENT | Rights::LINK | Rights::RENAME | Rights::UNLINK;
    }
    // Following a link is reported at the path that goes through it, which may be a directory.
    let mut of_parent = rights & OF_PARENT;
    if path.is_dir() && !path.is_symlink() {
        of_parent -= Rights::READ_SYMLINK;
    }
    let mut steps: Vec<&Path> = path.ancestors().take_while(|step| *step != root).collect();
    steps.reverse();
    let mut gaps = Vec::new();
    for layer in capability.layers() {
        let mut layer = layer.clone();
        for step in &steps {
            note_gap(&mut gaps, &layer, Rights::LOOKUP);
            if *step == path {
                note_gap(&mut gaps, &layer, of_parent);
            }
            let right = created.get(step).copied().unwrap_or(Rights::LOOKUP);
            layer.set = layer.set.derive(right).clone();
        }
        note_gap(&mut gaps, &layer, rights - of_parent);
    }
    gaps
}

fn socket_gaps(factory: &Capability, act: &NetworkAccess) -> Vec<Gap> {
    let needed = match act {
        NetworkAccess::Connect(_) => Rights::CONNECT | Rights::SEND | Rights::RECV,
        NetworkAccess::Listen(_) => Rights::SOCKET - Rights::CONNECT - Rights::POLL,
        _ => Rights::empty(),
    };
    let mut gaps = Vec::new();
    for layer in factory.layers() {
        note_gap(&mut gaps, layer, needed);
    }
    gaps
}
