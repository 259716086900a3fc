//! Makes the real files like the held ones.
//!
//! A file is made whole under a temporary name, and then renamed into place. The layers are only
//! read, and each step is noted in the journal, so an apply can stop anywhere and be run again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use ancho_explain::watch::text::plain;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::bases::{Base, Bases, Journal, Line, Note, Real};
use crate::files::{self, Context, Info, Unlocked, is_any, split};
use crate::{Change, Error, Result, Review, attributes};

/// Up to this many changes, each file is flushed by itself. Beyond it, the file system is at the end.
const FLUSHED_ONE_BY_ONE: usize = 200;
/// How many conflicts an error names.
const NAMED_CONFLICTS: usize = 50;

/// Which changes to apply. Paths are absolute, and stand for all that is beneath them too.
#[derive(Debug, Default)]
pub struct Selection {
    /// If there are any, only these.
    pub only: Vec<PathBuf>,
    /// Not these.
    pub except: Vec<PathBuf>,
    /// Whether to overwrite what was changed from outside.
    pub force: bool,
}

impl Selection {
    fn names(&self, path: &Path) -> bool {
        let is_within = |paths: &[PathBuf]| paths.iter().any(|it| path.starts_with(it));
        (self.only.is_empty() || is_within(&self.only)) && !is_within(&self.except)
    }

    /// The named changes with the new directories that they need, and without the removal of a
    /// directory in which something stays.
    fn choose<'a>(&self, changes: &'a [Change]) -> Result<Vec<&'a Change>> {
        for path in self.only.iter().chain(&self.except) {
            if !changes.iter().any(|it| it.path.starts_with(path)) {
                let message = format!("this review changes nothing at {}", plain(path));
                return Err(Error::refused(message).with_help("`ancho changes` lists the paths"));
            }
        }
        let (mut needed, mut kept) = (HashSet::new(), HashSet::new());
        for change in changes {
            let above = change.path.ancestors().skip(1);
            if !self.names(&change.path) {
                kept.extend(above);
            } else if change.held.is_some() {
                needed.extend(above);
            }
        }
        let is_chosen =
            |change: &&Change| match (change.was_directory(), change.becomes_directory()) {
                (false, true) if needed.contains(&*change.path) => true,
                (true, false) if kept.contains(&*change.path) => false,
                _ => self.names(&change.path),
            };
        Ok(changes.iter().filter(is_chosen).collect())
    }
}

struct Applier<'a> {
    review: &'a Review,
    journal: Journal,
    /// For a held file with several names, a real path that is the same as it.
    links: HashMap<(u64, u64), PathBuf>,
    flushes_each: bool,
}

impl Review {
    /// Applies the changes that `selection` names, or none of them if one is in conflict. Returns
    /// them, and how many are left. A review that has none left and no sandbox is removed.
    pub fn apply(&self, selection: &Selection) -> Result<(Vec<Change>, usize)> {
        let _lock = self.lock()?;
        if self.record.is_dry {
            return Err(Error::refused("a dry run's changes cannot be applied")
                .with_help("run the program with --review"));
        } else if self.has_ended() {
            return self.remove().map(|()| (Vec::new(), 0));
        }
        let (is_running, settled) = (self.is_running(), files::now());
        files::wait_until_past(settled);
        let bases = self.bases()?;
        self.recover(&bases)?;
        let mut scan = self.scan(&bases, settled, false)?;
        let chosen = selection.choose(&scan.changes)?;
        if !selection.force {
            self.refuse_conflicts(&chosen)?;
        }
        scan.times.retain(|(path, _)| selection.names(path));

        for change in &chosen {
            let base = Base {
                // What is being overwritten by force is no conflict for the next apply.
                real: Real::of(change.real.as_ref()),
                is_applying: true,
                ..change.base
            };
            scan.notes.push(Line(change.path.clone(), Note::Set(base)));
        }
        let changed: HashSet<&Path> = scan.changes.iter().map(|it| &*it.path).collect();
        for (path, held) in &scan.times {
            if !changed.contains(&**path) {
                let real = Info::beneath(&self.host, path);
                let base = Base {
                    is_applying: true,
                    ..Base::same(real.as_ref(), Some(held))
                };
                scan.notes.push(Line(path.clone(), Note::Set(base)));
            }
        }
        let mut applier = Applier {
            review: self,
            journal: self.journal()?,
            links: scan.applied_links,
            flushes_each: chosen.len() <= FLUSHED_ONE_BY_ONE,
        };
        let chosen_paths: HashSet<&Path> = chosen.iter().map(|it| &*it.path).collect();
        (scan.times).retain(|(it, _)| chosen_paths.contains(&**it) || !changed.contains(&**it));
        let noted = applier
            .journal
            .add(scan.notes)
            .cannot("write in", &self.path);
        noted
            .and_then(|()| applier.apply(&chosen, &scan.times))
            .map_err(|error| {
                let id = &self.id;
                error.with_help(format!(
                    "the changes are still kept; when that is mended, `ancho apply {id}` finishes"
                ))
            })?;
        let left = scan.changes.len() - chosen.len();
        if left == 0 && !is_running {
            self.remove()?;
        }
        Ok((chosen.into_iter().cloned().collect(), left))
    }

    fn refuse_conflicts(&self, chosen: &[&Change]) -> Result<()> {
        let conflicts: Vec<_> = chosen.iter().filter(|it| it.is_conflict).collect();
        if conflicts.is_empty() {
            return Ok(());
        }
        let mut message = "nothing was applied, since these were also changed outside:".to_owned();
        for change in conflicts.iter().take(NAMED_CONFLICTS) {
            message += &format!("\n  {}", self.shown(&change.path));
        }
        if conflicts.len() > NAMED_CONFLICTS {
            message += &format!("\n  and {} more", conflicts.len() - NAMED_CONFLICTS);
        }
        Err(Error::refused(message).with_help(format!(
            "`ancho apply {} --except PATH` leaves one out, and --force overwrites it",
            self.id
        )))
    }

    fn temporary_name(&self) -> String {
        format!(".ancho-apply-{}", self.id)
    }

    /// Clears away what an apply that was cut short has left among the real files.
    pub(crate) fn recover(&self, bases: &Bases) -> Result<()> {
        for path in bases.being_applied() {
            if let Ok(directory) = files::pin(&self.host, path)
                && Info::at(&directory, self.temporary_name()).is_ok_and(|it| it.is_some())
            {
                files::remove(directory, self.temporary_name()).cannot("clean", path)?;
            }
        }
        for (path, mode) in &bases.unlocked {
            if let Ok(directory) = files::pin(&self.host, path)
                && Info::of(&directory).is_ok_and(|it| it.mode == mode | 0o300)
            {
                files::chmod(directory, *mode).cannot("restore the mode of", path)?;
            }
            let noted = self.journal()?.note(path, Note::Unlocked(None));
            noted.cannot("write in", &self.path)?;
        }
        Ok(())
    }
}

impl Applier<'_> {
    /// Removals come last, so that a file which was renamed is never missing under both names.
    fn apply(&mut self, changes: &[&Change], times: &[(PathBuf, Info)]) -> Result<()> {
        let replaced = changes.iter().filter(|it| it.needs_room());
        let replaced: HashSet<&Path> = replaced.map(|it| &*it.path).collect();
        let is_in_the_way = |it: &Change| it.path.ancestors().any(|up| replaced.contains(up));
        for change in changes.iter().rev() {
            if change.real.is_some() && is_in_the_way(change) {
                self.remove(change).cannot("remove", &change.path)?;
            }
        }
        for change in changes {
            if let Some(held) = &change.held {
                self.write(change, held).cannot("write", &change.path)?;
            }
        }
        for change in changes.iter().rev() {
            if change.held.is_none() && !is_in_the_way(change) {
                self.remove(change).cannot("remove", &change.path)?;
            }
        }
        let changed = changes.iter().filter(|it| it.becomes_directory());
        let changed: HashMap<_, _> = changed
            .filter_map(|it| Some((&it.path, it.held?)))
            .collect();
        let mut directories: HashMap<_, _> = times.iter().map(|(path, it)| (path, *it)).collect();
        directories.extend(&changed);
        for path in BTreeSet::from_iter(directories.keys()).into_iter().rev() {
            let finished = self.finish(path, &directories[path], changed.contains_key(path));
            finished.cannot("change", path)?;
        }
        if !self.flushes_each {
            self.flush()?;
        }
        Ok(())
    }

    /// Runs `change` in the real directory that holds `path`, made writable if it is the user's.
    fn in_parent<T>(
        &self,
        path: &Path,
        change: impl FnOnce(&Unlocked) -> io::Result<T>,
    ) -> io::Result<T> {
        let parent = split(path).0;
        let directory = files::pin(&self.review.host, parent)?;
        let mode = Info::of(&directory)?.mode;
        if mode & 0o300 == 0o300 {
            return change(&Unlocked::new(directory, 0)?);
        }
        self.journal.note(parent, Note::Unlocked(Some(mode)))?;
        let changed = change(&Unlocked::new(directory, 0o300)?);
        self.journal.note(parent, Note::Unlocked(None))?;
        changed
    }

    fn remove(&self, change: &Change) -> io::Result<()> {
        self.in_parent(&change.path, |directory| {
            require_unchanged(directory, &change.path, change.real.as_ref())?;
            files::remove(directory, split(&change.path).1)
        })?;
        let base = Base {
            is_applying: change.held.is_some(),
            ..Base::same(None, None)
        };
        self.journal.note(&change.path, Note::Set(base))
    }

    fn write(&mut self, change: &Change, held: &Info) -> io::Result<()> {
        if held.is_dir() && change.was_directory() {
            return Ok(());
        }
        let (path, temporary) = (&change.path, self.review.temporary_name());
        let real = change.real.filter(|_| !change.needs_room());
        let can_overwrite = held.kind().is_file() && real.is_some_and(|it| it.kind().is_file());
        // A new file would belong to this user.
        let is_anothers =
            real.is_some_and(|it| !it.is_mine()) && !rustix::process::geteuid().is_root();
        let written = self.in_parent(path, |directory| {
            let name = split(path).1;
            if !(can_overwrite && is_anothers && self.overwrite(directory, change, held).is_ok()) {
                let replaced = self.stage(directory, path, held).and_then(|()| {
                    require_unchanged(directory, path, real.as_ref())?;
                    Ok(fs::renameat(directory, &temporary, directory, name)?)
                });
                // A rename onto another name of the same file leaves both.
                let _ = files::remove(directory, &temporary);
                match replaced {
                    // The directory is not the user's to write, or the file is a mount point.
                    Err(error) if can_overwrite && is_any(&error, &UNREPLACEABLE) => {
                        self.overwrite(directory, change, held)?;
                    }
                    replaced => replaced?,
                }
            }
            Info::at(directory, name)
        })?;
        let mut base = Base::same(written.as_ref(), Some(held));
        if held.is_dir() {
            (base.held, base.is_applying) = (None, true);
        } else if held.links > 1 {
            self.links.insert(held.identity, path.clone());
        }
        self.journal.note(path, Note::Set(base))
    }

    /// Makes a file like `held` under the temporary name. A directory is left open to its owner.
    fn stage(&self, directory: &Unlocked, path: &Path, held: &Info) -> io::Result<()> {
        let name = self.review.temporary_name();
        if held.is_dir() {
            fs::mkdirat(directory, &name, Mode::RWXU)?;
            return files::chmod(files::pin(directory, &name)?, held.mode | 0o700);
        }
        if let Some(other) = self.links.get(&held.identity) {
            let (parent, other) = split(other);
            let parent = files::pin(&self.review.host, parent)?;
            match fs::linkat(parent, other, directory, &name, AtFlags::empty()) {
                // A copy spans mounts, which a hard link cannot.
                Err(Errno::XDEV) => {}
                linked => return Ok(linked?),
            }
        }
        let (source, is_upper) = self.review.open_held(path, held)?;
        let directory = directory.as_fd();
        let file = attributes::duplicate(&source.file, held, is_upper, directory, name.as_ref())?;
        if self.flushes_each && held.kind() == FileType::RegularFile {
            file.sync_all()?;
        }
        Ok(())
    }

    /// Writes a regular file in place. It keeps its owner, who alone can set its mode and times.
    fn overwrite(&self, directory: &Unlocked, change: &Change, held: &Info) -> io::Result<()> {
        let path = &change.path;
        let (source, is_upper) = self.review.open_held(path, held)?;
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(files::open(directory, split(path).1, flags)?);
        let real = Info::of(&file)?;
        if !Real::of(change.real.as_ref()).matches(Some(&real)) {
            return Err(changed_just_now());
        } else if !real.is_mine() && real.permissions() != held.permissions() {
            return Err(Errno::PERM.into());
        }
        (self.journal).note(path, Note::Set(Base::new(Real::Overwritten, None)))?;
        file.set_len(0)?;
        files::copy_content(&source.file, &file, held)?;
        if real.is_mine() {
            attributes::imitate(&file, held, &attributes::read(&source.file, is_upper)?)?;
        }
        file.sync_all()
    }

    /// Gives a real directory its times, and if it `is_changed` its other metadata too.
    fn finish(&self, path: &Path, held: &Info, is_changed: bool) -> io::Result<()> {
        let directory = files::pin(&self.review.host, path)?;
        if is_changed {
            let (source, is_upper) = self.review.open_held(path, held)?;
            let attributes = attributes::read(&source.file, is_upper)?;
            // Only a directory that can be read and written takes attributes.
            files::chmod(&directory, held.mode | 0o700)?;
            let opened = files::open(&directory, ".", files::READ)?;
            attributes::imitate(&opened.into(), held, &attributes)?;
        } else {
            let (path, times) = (files::through_proc(&directory), attributes::times(held));
            match fs::utimensat(fs::CWD, path, &times, AtFlags::empty()) {
                // Only its owner can set them.
                Ok(()) | Err(Errno::PERM) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        let base = Base::same(Some(&Info::of(&directory)?), Some(held));
        self.journal.note(path, Note::Set(base))
    }

    /// Has the real files reach the disk before the held ones are dropped.
    fn flush(&self) -> Result<()> {
        for root in &self.review.record.roots {
            if let Ok(file) = files::open(&self.review.host, &root.path, files::READ) {
                fs::syncfs(file).cannot("write", &root.path)?;
            }
        }
        Ok(())
    }
}

/// Why a file may be open to writing and yet not to being replaced.
const UNREPLACEABLE: [Errno; 4] = [Errno::ACCESS, Errno::BUSY, Errno::PERM, Errno::ROFS];

/// Checks that the real `path` is still as the scan found it.
fn require_unchanged(directory: &Unlocked, path: &Path, found: Option<&Info>) -> io::Result<()> {
    if Real::of(found).matches(Info::at(directory, split(path).1)?.as_ref()) {
        Ok(())
    } else {
        Err(changed_just_now())
    }
}

fn changed_just_now() -> io::Error {
    io::Error::other("it was changed outside just now")
}
