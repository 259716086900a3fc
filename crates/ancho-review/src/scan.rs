//! Finds the changes, by comparing the layers with their bases and with the real files.
//!
//! A copy is walked whole. Of an overlay only the upper directory is, and what it removes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::bases::{Base, Bases, Line, Note, Real, Stamp};
use crate::files::{self, Context, Info, Opened, Unlocked, is_any, nanoseconds, split};
use crate::record::Layer;
use crate::{Change, Result, Review, attributes, marks};

/// What a comparison has found.
#[derive(Default)]
pub(crate) struct Scan {
    /// Parents first.
    pub(crate) changes: Vec<Change>,
    /// The bases that are not yet in the journal.
    pub(crate) notes: Vec<Line>,
    /// For a held file with several names, a real path that is the same as it already.
    pub(crate) applied_links: HashMap<(u64, u64), PathBuf>,
    /// The held directories whose times are to be applied, children first.
    pub(crate) times: Vec<(PathBuf, Info)>,
    /// What is no change, and yet differs from the real file: that was changed from outside.
    /// Children first.
    pub(crate) stale: Vec<PathBuf>,
}

struct Scanner<'a> {
    review: &'a Review,
    bases: &'a Bases,
    layer: Layer,
    /// Whether [`Scan::stale`] is wanted, which takes a look at every real file.
    finds_stale: bool,
    /// A held file that was changed after this may be changed again without a new `ctime`.
    settled: i64,
    /// Files that are like the real ones, and have several names on one side or both.
    linked: Vec<Change>,
    scan: Scan,
}

/// The two directories in which a name is compared. One is missing if it is no directory there.
#[derive(Clone, Copy)]
struct Around<'a> {
    held: Option<BorrowedFd<'a>>,
    real: Option<BorrowedFd<'a>>,
    /// Whether the real names that the held directory lacks are removed.
    is_opaque: bool,
    /// Whether the real directory may have been moved here from outside. Its files keep their `ctime`.
    is_moved: bool,
}

fn look(directory: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<Option<Info>> {
    directory.map_or(Ok(None), |it| Info::at(it, split(path).1))
}

/// What an overlay's real file was when the run began at `started`, going by what it is now.
pub(crate) fn real_at_start(real: &Info, started: i64) -> Real {
    // Adding or removing an entry sets both of a directory's times, and is judged at that entry.
    let only_has_new_entries = real.is_dir() && real.ctime == real.mtime;
    if nanoseconds(real.ctime) > started && !only_has_new_entries {
        Real::Changed
    } else {
        Real::of(Some(real))
    }
}

impl Review {
    /// What would change if the review were applied now, parents first.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let _lock = self.lock()?;
        Ok(self.scan(&self.bases_unless_ended()?, 0, false)?.changes)
    }

    pub(crate) fn bases_unless_ended(&self) -> Result<Bases> {
        if self.has_ended() {
            return Ok(Bases::default());
        }
        self.bases()
    }

    /// Compares. No sandbox can give a held file a `ctime` of `settled` or less any more.
    pub(crate) fn scan(&self, bases: &Bases, settled: i64, finds_stale: bool) -> Result<Scan> {
        if self.has_ended() {
            return Ok(Scan::default());
        }
        let mut scanner = Scanner {
            review: self,
            bases,
            layer: Layer::Copy,
            finds_stale,
            settled,
            linked: Vec::new(),
            scan: Scan::default(),
        };
        for (index, root) in self.record.roots.iter().enumerate() {
            let held = files::pin(&self.directory, index.to_string());
            let held = held.cannot("read the changes to", &root.path)?;
            let real = match files::pin(&self.host, split(&root.path).0) {
                Err(error) if is_any(&error, &[Errno::NOENT]) => None,
                real => Some(real.cannot("open the directory that holds", &root.path)?),
            };
            scanner.layer = root.layer;
            let around = Around {
                held: Some(held.as_fd()),
                real: real.as_ref().map(AsFd::as_fd),
                is_opaque: false,
                is_moved: false,
            };
            scanner.visit(&root.path, around)?;
        }
        scanner.compare_links();
        let mut scan = scanner.scan;
        scan.changes.sort_by(|one, other| one.path.cmp(&other.path));
        for change in &mut scan.changes {
            change.marks = marks::of(self, change);
        }
        Ok(scan)
    }
}

impl Scanner<'_> {
    fn visit(&mut self, path: &Path, around: Around<'_>) -> Result<()> {
        files::require_shallow(path)?;
        match look(around.held, path).cannot("read the held", path)? {
            None => self.absent(path, around, false),
            Some(held) if held.is_whiteout => self.absent(path, around, true),
            Some(held) if held.is_dir() => self.directory(path, around, held),
            Some(held) => self.file(path, around, held),
        }
    }

    /// The stored base of `path`, or else the one that the files themselves give.
    fn base(&self, path: &Path, around: Around<'_>, real: Option<&Info>) -> Base {
        self.bases.get(path).unwrap_or_else(|| {
            let real = match (self.layer, real) {
                (Layer::Copy, _) | (_, None) => Real::Absent,
                _ if around.is_moved => Real::Changed,
                (Layer::Overlay, Some(real)) => real_at_start(real, self.review.record.started),
            };
            Base::new(real, None)
        })
    }

    fn change(
        &self,
        path: &Path,
        around: Around<'_>,
        real: Option<Info>,
        held: Option<Info>,
    ) -> Change {
        let base = self.base(path, around, real.as_ref());
        Change {
            path: path.to_owned(),
            marks: Vec::new(),
            is_conflict: is_conflict(&base, real.as_ref(), held.as_ref()),
            real,
            held,
            base,
            keeps_content: false,
        }
    }

    fn push(&mut self, change: Change) {
        self.note(&change.path, change.base);
        self.scan.changes.push(change);
    }

    fn note(&mut self, path: &Path, base: Base) {
        if self.bases.get(path) != Some(base) {
            self.scan.notes.push(Line(path.into(), Note::Set(base)));
        }
    }

    fn note_same(&mut self, path: &Path, real: &Info, held: &Info) {
        let mut held = Stamp::of(held);
        if held.ctime > self.settled {
            held.ctime = 0;
        }
        self.note(path, Base::new(Real::of(Some(real)), Some(held)));
    }

    fn absent(&mut self, path: &Path, around: Around<'_>, is_whiteout: bool) -> Result<()> {
        let base = self.bases.get(path);
        // An overlay makes no whiteout for a name that was applied after it had been looked up.
        let is_gone = self.layer == Layer::Copy
            || is_whiteout
            || around.is_opaque
            || base.is_some_and(|it| it.held.is_some());
        // What the sandbox never had, it has not removed, unless the whole directory is to go.
        let is_removed =
            around.held.is_none() || is_gone && base.is_none_or(|it| it.real != Real::Absent);
        match look(around.real, path).cannot("read", path)? {
            Some(real) if is_removed => {
                self.push(self.change(path, around, Some(real), None));
                self.descend(path, around, Some(&real), None)
            }
            real => {
                if real.is_none() && is_gone {
                    self.note(path, Base::same(None, None));
                }
                if !around.is_opaque {
                    self.scan.stale.push(path.to_owned());
                }
                Ok(())
            }
        }
    }

    fn file(&mut self, path: &Path, around: Around<'_>, held: Info) -> Result<()> {
        let base = self.bases.get(path);
        if let Some(base) = base.filter(|it| it.held == Some(Stamp::of(&held))) {
            if self.finds_stale || held.links > 1 {
                let real = look(around.real, path).unwrap_or_default();
                // Giving it another name, as an apply that was cut short may have, changes its `ctime`.
                let real = real.map(|it| Info {
                    links: it.links.max(held.links),
                    ..it
                });
                if base.real.matches(real.as_ref()) {
                    self.scan.applied_links.insert(held.identity, path.into());
                } else if !around.is_opaque {
                    self.scan.stale.push(path.to_owned());
                }
            }
            return Ok(());
        }
        let real = look(around.real, path).cannot("read", path)?;
        let mut change = self.change(path, around, real, Some(held));
        let Some(real) = real.filter(|real| real.kind() == held.kind()) else {
            self.push(change);
            return self.descend(path, around, real.as_ref(), None);
        };
        let (same_content, same_attributes) = match self.compare(path, around, &real, &held) {
            Err(error) if is_any(&error, &[Errno::ACCESS]) => (false, false),
            compared => compared.cannot("compare", path)?,
        };
        change.keeps_content = same_content;
        if !(same_content && same_attributes && same_mode(&real, &held) && real.mtime == held.mtime)
        {
            self.push(change);
        } else if real.links > 1 || held.links > 1 {
            self.linked.push(change);
        } else {
            self.note_same(path, &real, &held);
        }
        Ok(())
    }

    /// Whether two files of one type have the same content, and the same extended attributes.
    fn compare(
        &self,
        path: &Path,
        around: Around<'_>,
        real: &Info,
        held: &Info,
    ) -> io::Result<(bool, bool)> {
        if real.size != held.size && !held.is_dir() {
            return Ok((false, false));
        }
        let (real_directory, held_directory) = around.real.zip(around.held).ok_or(Errno::NOENT)?;
        let theirs = Opened::new(real_directory, split(path).1, real)?;
        let ours = Opened::forced(held_directory, split(path).1, held)?;
        let (theirs, ours) = (&theirs.file, &ours.file);
        let same_content = match held.kind() {
            FileType::RegularFile => files::same_content(theirs, ours)?,
            FileType::Directory => true,
            FileType::Symlink => {
                let text = |link| files::link_text(link).map(PathBuf::into_os_string);
                return Ok((text(theirs)? == text(ours)?, true));
            }
            _ => return Ok((true, true)),
        };
        let attributes = attributes::read(ours, self.layer == Layer::Overlay)?;
        Ok((same_content, attributes::read(theirs, false)? == attributes))
    }

    /// Of the files that are like the real ones, finds those that share an inode on one side alone.
    fn compare_links(&mut self) {
        let (mut real_of, mut held_of) = (HashMap::new(), HashMap::new());
        for change in std::mem::take(&mut self.linked) {
            let Some((real, held)) = change.real.zip(change.held) else {
                continue;
            };
            let is_same = real_of
                .get(&held.identity)
                .is_none_or(|it| *it == real.identity)
                && held_of
                    .get(&real.identity)
                    .is_none_or(|it| *it == held.identity);
            if is_same {
                real_of.insert(held.identity, real.identity);
                held_of.insert(real.identity, held.identity);
                self.note_same(&change.path, &real, &held);
                self.scan.applied_links.insert(held.identity, change.path);
            } else {
                self.push(change);
            }
        }
    }

    fn directory(&mut self, path: &Path, around: Around<'_>, held: Info) -> Result<()> {
        if self.bases.uncopied.iter().any(|it| it == path) {
            return Ok(());
        }
        let before = self.bases.get(path).and_then(|it| it.held);
        let is_untouched = before == Some(Stamp::of(&held));
        let keeps_mode = before.is_some_and(|it| (it.mode, it.group) == (held.mode, held.group));
        let real = match look(around.real, path) {
            Err(_) if is_untouched => None,
            real => real.cannot("read", path)?,
        };
        let first = self.scan.changes.len();
        self.descend(path, around, real.as_ref(), Some(&held))?;
        let within = &self.scan.changes[first..];
        let mut change = self.change(path, around, real, Some(held));

        let Some(real) = real.filter(Info::is_dir) else {
            if keeps_mode && within.iter().all(|it| it.held.is_none()) {
                if !around.is_opaque {
                    self.scan.stale.push(path.to_owned());
                }
            } else {
                self.push(change);
                self.scan.times.push((path.to_owned(), held));
            }
            return Ok(());
        };
        let has_changed_entries = within.iter().any(|it| it.path.parent() == Some(path));
        let has_new_time =
            held.mtime != real.mtime && before.is_none_or(|it| it.mtime != nanoseconds(held.mtime));
        let is_busy_outside = nanoseconds(real.mtime) > self.review.record.started;
        if change.base.is_applying || (has_changed_entries || has_new_time) && !is_busy_outside {
            self.scan.times.push((path.to_owned(), held));
        }
        if is_untouched {
            return Ok(());
        }
        let same_attributes = match self.compare(path, around, &real, &held) {
            Err(error) if is_any(&error, &[Errno::ACCESS]) => true,
            compared => compared.cannot("compare", path)?.1,
        };
        if !same_attributes || !keeps_mode && !same_mode(&real, &held) {
            change.keeps_content = true;
            self.push(change);
        } else if before.is_none() && !change.base.is_applying {
            // The held time is not yet applied.
            let mtime = real.mtime;
            self.note_same(path, &real, &Info { mtime, ..held });
        }
        Ok(())
    }

    /// Visits what is in the directories at `path`, if either side has one.
    fn descend(
        &mut self,
        path: &Path,
        around: Around<'_>,
        real: Option<&Info>,
        held: Option<&Info>,
    ) -> Result<()> {
        let name = split(path).1;
        let real_directory = match around.real.filter(|_| real.is_some_and(Info::is_dir)) {
            Some(parent) => Some(files::pin(parent, name).cannot("open", path)?),
            None if held.is_none() => return Ok(()),
            None => None,
        };
        let mut names: BTreeSet<OsString> = self.bases.names(path).cloned().collect();
        let (mut held_directory, mut is_opaque) = (None, around.is_opaque);
        if let Some(parent) = around.held.filter(|_| held.is_some()) {
            let mut enter = || {
                let directory = Unlocked::new(files::pin(parent, name)?, 0o500)?;
                names.extend(files::list(&directory)?);
                is_opaque |= self.layer == Layer::Overlay && attributes::is_opaque(&directory)?;
                io::Result::Ok(directory)
            };
            held_directory = Some(enter().cannot("list the held", path)?);
        }
        if let Some(directory) = &real_directory
            && (is_opaque || held.is_none())
        {
            names.extend(files::list(directory).cannot("list", path)?);
        }
        let is_moved = match (self.base(path, around, real).real, real) {
            (Real::Was(stamp), Some(real)) => stamp.inode != real.identity.1,
            (base, _) => base == Real::Changed,
        };
        let within = Around {
            held: held_directory.as_ref().map(AsFd::as_fd),
            real: real_directory.as_ref().map(AsFd::as_fd),
            is_opaque,
            is_moved: is_moved || around.is_moved,
        };
        for name in names {
            self.visit(&path.join(name), within)?;
        }
        Ok(())
    }
}

/// Whether the permissions are the same, and the groups too unless the copy is of another's file.
fn same_mode(real: &Info, held: &Info) -> bool {
    real.permissions() == held.permissions()
        && (real.group == held.group || real.owner != held.owner)
}

/// Whether someone other than an apply has changed the real file.
fn is_conflict(base: &Base, real: Option<&Info>, held: Option<&Info>) -> bool {
    if base.real.matches(real) {
        return false;
    } else if !base.is_applying {
        return true;
    }
    match (real, held) {
        // The apply was cut short after it had made room, or before it could note its step.
        (None, _) => false,
        (Some(real), Some(held)) if real.is_dir() => real.mode | 0o700 != held.mode | 0o700,
        (Some(real), Some(held)) => {
            (real.kind(), real.size, real.mtime) != (held.kind(), held.size, held.mtime)
        }
        (Some(real), None) => !real.is_dir(),
    }
}
