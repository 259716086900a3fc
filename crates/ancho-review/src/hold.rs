//! Holding back the changes of one run.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::Hooks;
use ancho_explain::watch::text::{plain, shell_word};
use ancho_policy::{Engine, Grant, Map, Pattern, Policy, Privileges};
use rustix::fs::{self, Mode};

use crate::bases::{Base, Line, Note, Real};
use crate::files::{self, Context, split};
use crate::overlay::{self, Overlays};
use crate::record::{Layer, Record, Root, VERSION};
use crate::roots::{Granted, avoid_held_links};
use crate::{Change, Error, Result, Review, Store, attributes, copy};

/// A review whose layers a sandbox may use.
#[derive(Debug)]
pub struct Held {
    review: Review,
    overlays: Option<Arc<Overlays>>,
    /// The lock that says so.
    running: File,
}

impl Store {
    /// Starts a review of `command`, run in the working directory.
    pub fn begin(&self, command: &[OsString], is_dry: bool) -> Result<Held> {
        let directory = std::env::current_dir().cannot("find", Path::new("."))?;
        let (review, running) = self.create(Record {
            version: VERSION,
            directory,
            command: spelled(command),
            started: files::now(),
            is_dry,
            roots: Vec::new(),
        })?;
        Ok(Held {
            review,
            overlays: None,
            running,
        })
    }
}

impl Review {
    /// Takes the review up again for `command`. Where it has no change, the sandbox gets the real
    /// file as it is now.
    pub fn resume(mut self, command: &[OsString]) -> Result<Held> {
        let _lock = self.lock()?;
        if self.has_ended() || self.record.is_dry {
            let message = format!("review {} has been applied or discarded", self.id);
            return Err(Error::refused(message).with_help("start another with --review"));
        }
        let running = self.lock_for_run().map_err(|_| self.in_use("continue"))?;
        let (bases, started) = (self.bases()?, files::now());
        self.recover(&bases)?;
        let scan = self.scan(&bases, started, true)?;
        let noted = self.journal()?.add(scan.notes);
        noted.cannot("write in", &self.path)?;
        self.drop_stale(&scan.stale)?;
        (self.record.started, self.record.command) = (started, spelled(command));
        self.save().cannot("write in", &self.path)?;
        Ok(Held {
            review: self,
            overlays: None,
            running,
        })
    }

    /// Removes held files that are no changes, and are older than the real ones.
    fn drop_stale(&self, stale: &[PathBuf]) -> Result<()> {
        let (bases, journal) = (self.bases()?, self.journal()?);
        // With this base, a path is no change whether its held file is there or not.
        let harmless = |path: &PathBuf| {
            let held = bases.get(path).and_then(|base| base.held);
            Line(path.clone(), Note::Set(Base::new(Real::Absent, held)))
        };
        (journal.add(stale.iter().map(harmless))).cannot("write in", &self.path)?;
        let remove = |path: &&PathBuf| {
            let (_, held) = self
                .record
                .locate(path)
                .unwrap_or((Layer::Copy, PathBuf::new()));
            let (parent, name) = split(&held);
            match files::pin(&self.directory, parent) {
                Ok(parent) => attributes::rearrange(parent, |it| files::remove(it, name)).is_ok(),
                Err(error) => error.kind() == std::io::ErrorKind::NotFound,
            }
        };
        let removed = stale.iter().filter(remove);
        let forgotten = removed.map(|path| Line(path.clone(), Note::Forget));
        journal.add(forgotten).cannot("write in", &self.path)
    }
}

fn spelled(command: &[OsString]) -> String {
    Vec::from_iter(command.iter().map(shell_word)).join(" ")
}

impl Held {
    /// The review.
    pub fn review(&self) -> &Review {
        &self.review
    }

    /// Puts layers in the place of all that `policy` can change, except beneath the folders `own`.
    ///
    /// Overlays are mounted on the real paths in a mount namespace that this process enters, which
    /// it can only while it has one thread. Copies are added to `policy`.
    pub fn cover(&mut self, policy: &mut Policy, own: &[PathBuf]) -> Result<()> {
        let _lock = self.review.lock()?;
        let kept = self.review.record.roots.len();
        if self.has_overlays() {
            overlay::enter(&self.review, 0)?.map_err(|errno| {
                let what = format!("continue review {} without an overlay", self.review.id);
                Error::cannot(what, errno)
                    .with_help("apply or discard it, or continue it where it began")
            })?;
        }
        self.add_copies(policy, &[]);
        if kept > 0 {
            avoid_held_links(policy, &self.review)?;
        }
        let granted = Granted::of(policy, own)?;
        self.add_roots(&granted.writable)?;
        if !self.has_overlays() && matches!(policy.engine, None | Some(Engine::View)) {
            self.try_overlays(kept, &granted)?;
        }

        let mut uncopied = match self.fill_copies() {
            Ok(uncopied) => uncopied,
            Err(error) => {
                // Half of a copy is no layer.
                self.review.record.roots.truncate(kept);
                let help = "grant less, or set XDG_STATE_HOME to a directory with room for a copy";
                return Err(error.with_help(help));
            }
        };
        uncopied.retain(|path| !granted.direct.contains(path));
        self.add_copies(policy, &granted.direct);
        if !policy.copies.is_empty() {
            protect_uncopied(policy, uncopied, &granted.writable)?;
            files::wait_until_past(files::now());
        }
        // The store may not have existed when the policy was loaded.
        let store = split(&self.review.path).0;
        if granted.visible.iter().any(|it| store.starts_with(it)) {
            policy.denials.push(Pattern::literal(store));
            if !policy.copies.is_empty() {
                // With two names for each file, the agent could not always tell which is meant.
                policy.grants.push(Grant::new(store, Privileges::default()));
            }
        }
        if self.has_overlays() {
            self.overlays = Some(Arc::new(Overlays::new(&self.review, granted.maps)?));
            files::wait_until_past(self.review.record.started);
        }
        Ok(())
    }

    fn has_overlays(&self) -> bool {
        let mut roots = self.review.record.roots.iter();
        roots.any(|root| root.layer == Layer::Overlay)
    }

    /// Adds an empty copy for each of the sorted paths that no root holds.
    fn add_roots(&mut self, writable: &[PathBuf]) -> Result<()> {
        let journal = self.review.journal()?;
        let review = &mut self.review;
        for path in writable {
            let roots = &mut review.record.roots;
            if roots.iter().any(|root| path.starts_with(&root.path)) {
                continue;
            }
            if let Some(inner) = roots.iter().find(|root| root.path.starts_with(path)) {
                let (id, path, inner) = (&review.id, plain(path), plain(&inner.path));
                return Err(Error::refused(format!(
                    "cannot add {path} to review {id}, which holds {inner} by itself"
                ))
                .with_help("apply or discard the review, and start another"));
            }
            // A run that was killed while it copied has left some of this.
            let layer = roots.len().to_string();
            let made = files::remove_tree(&review.directory, &layer)
                .and_then(|()| journal.note(path, Note::Forget))
                .and_then(|()| Ok(fs::mkdirat(&review.directory, &layer, Mode::RWXU)?));
            made.cannot("write in", &review.path)?;
            let (path, layer) = (path.clone(), Layer::Copy);
            roots.push(Root { path, layer });
        }
        Ok(())
    }

    /// Makes overlays of the new roots from `first` on that can be, if this host allows any.
    fn try_overlays(&mut self, first: usize, granted: &Granted) -> Result<()> {
        let roots = &mut self.review.record.roots[first..];
        let mount_points = overlay::mount_points();
        for root in roots.iter_mut() {
            if overlay::suits(&root.path, &mount_points, &granted.direct) {
                root.layer = Layer::Overlay;
            }
        }
        if !self.has_overlays() || overlay::enter(&self.review, first)?.is_ok() {
            return Ok(());
        }
        let review = &mut self.review;
        for (index, root) in review.record.roots.iter_mut().enumerate().skip(first) {
            let upper = Path::new(&index.to_string()).join(split(&root.path).1);
            files::remove(&review.directory, upper).cannot("write in", &review.path)?;
            root.layer = Layer::Copy;
        }
        Ok(())
    }

    /// Has `policy` show each copy in its root's place, except at the paths `direct`.
    fn add_copies(&self, policy: &mut Policy, direct: &[PathBuf]) {
        let roots = self.review.record.roots.iter();
        let copied = roots.filter(|root| root.layer == Layer::Copy);
        let copies = copied.map(|root| Map {
            inside: root.path.clone(),
            outside: self.path_of(&root.path),
        });
        policy.copies = copies.collect();
        if !policy.copies.is_empty() {
            let store = split(&self.review.path).0.to_owned();
            for path in direct.iter().chain([&store]) {
                let (inside, outside) = (path.clone(), path.clone());
                policy.copies.push(Map { inside, outside });
            }
        }
    }

    /// Completes each copy, and saves the record. Returns the paths that could not be copied.
    fn fill_copies(&self) -> Result<Vec<PathBuf>> {
        let bases = self.review.bases()?;
        let mut uncopied = bases.uncopied.clone();
        for (index, root) in self.review.record.roots.iter().enumerate() {
            if root.layer == Layer::Copy {
                uncopied.extend(copy::fill(&self.review, index, &bases)?);
            }
        }
        self.review.save().cannot("write in", &self.review.path)?;
        Ok(uncopied)
    }

    /// Where this process finds the held file for the real `path`, which holds no symbolic link.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        match self.review.record.locate(path) {
            Some((Layer::Copy, held)) => self.review.path.join(held),
            _ => path.to_owned(),
        }
    }

    /// What the agent needs if there are overlays. It must then make every change.
    pub fn hooks(&self) -> Option<Arc<dyn Hooks>> {
        Some(self.overlays.clone()?)
    }

    /// Ends the run, and gives its review and the changes. A review that has none, or that is of a
    /// dry run, is removed.
    pub fn finish(self) -> Result<(Review, Vec<Change>)> {
        let Held {
            review, running, ..
        } = self;
        let _lock = review.lock()?;
        drop(running);
        let scan = review.scan(&review.bases()?, files::now(), false);
        if review.record.is_dry || scan.as_ref().is_ok_and(|it| it.changes.is_empty()) {
            review.remove()?;
            return Ok((review, scan?.changes));
        }
        let help = format!("the changes are kept as review {}", review.id);
        let scan = scan.map_err(|error| error.with_help(&help))?;
        // Without these notes, conflicts are still found by their times.
        let _ = review.journal()?.add(scan.notes);
        Ok((review, scan.changes))
    }
}

/// Keeps the sandbox from changing or moving what only stands for a file that was not copied.
fn protect_uncopied(policy: &mut Policy, paths: Vec<PathBuf>, writable: &[PathBuf]) -> Result<()> {
    for path in paths {
        if writable.iter().any(|it| it.starts_with(&path)) {
            let message = format!("cannot hold back the changes to {}", plain(&path));
            return Err(Error::refused(message + ": it cannot be read")
                .with_help("make it readable, or leave its grant out"));
        }
        policy.protected.push(path);
    }
    Ok(())
}
