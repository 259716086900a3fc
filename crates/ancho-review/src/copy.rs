//! Fills a layer with copies of the real files that it lacks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::bases::{Base, Bases, Line, Note, Real};
use crate::files::{self, Context, Info, Unlocked, is_any, split};
use crate::{Result, Review, attributes};

/// How long a copy may take before a terminal is shown its progress.
const PATIENCE: Duration = Duration::from_millis(500);

struct Copier<'a> {
    review: &'a Review,
    root: &'a Path,
    bases: &'a Bases,
    notes: Vec<Line>,
    uncopied: Vec<PathBuf>,
    /// The real files with several names that have been copied, each with those names so far.
    links: HashMap<(u64, u64), Vec<(PathBuf, Info)>>,
    started: Instant,
    count: u64,
    bar: Option<ProgressBar>,
}

/// Copies what the layer of the root at `index` lacks and the sandbox has not removed. Returns the
/// paths that could not be copied.
pub(crate) fn fill(review: &Review, index: usize, bases: &Bases) -> Result<Vec<PathBuf>> {
    let root = &review.record.roots[index].path;
    let mut copier = Copier {
        review,
        root,
        bases,
        notes: Vec::new(),
        uncopied: Vec::new(),
        links: HashMap::new(),
        started: Instant::now(),
        count: 0,
        bar: None,
    };
    let held = files::pin(&review.directory, index.to_string()).cannot("open", &review.path)?;
    let real = files::pin(&review.host, split(root).0).cannot("copy", root)?;
    let copied = copier.complete(root, real.as_fd(), held.as_fd());
    let noted = review.journal()?.add(copier.notes);
    copied?;
    noted.cannot("write in", &review.path)?;
    Ok(copier.uncopied)
}

impl Copier<'_> {
    /// Copies `path` if the layer lacks it, or else what the layer lacks beneath it.
    fn complete(&mut self, path: &Path, real: BorrowedFd<'_>, held: BorrowedFd<'_>) -> Result<()> {
        let name = split(path).1;
        let Some(present) = Info::at(held, name).cannot("read the held", path)? else {
            if self
                .bases
                .get(path)
                .is_none_or(|it| it.real == Real::Absent)
            {
                self.copy(path, real, held)?;
            }
            return Ok(());
        };
        if !present.is_dir() || self.bases.uncopied.iter().any(|it| it == path) {
            return Ok(());
        }
        let Ok(real) = files::open(real, name, files::READ | OFlags::DIRECTORY) else {
            return Ok(());
        };
        let held = files::pin(held, name).and_then(|it| Unlocked::new(it, 0o300));
        let held = held.cannot("open the held", path)?;
        for name in files::list(&real).unwrap_or_default() {
            self.complete(&path.join(name), real.as_fd(), held.as_fd())?;
        }
        Ok(())
    }

    fn copy(&mut self, path: &Path, real: BorrowedFd<'_>, held: BorrowedFd<'_>) -> Result<()> {
        let name = split(path).1;
        let Some(info) = Info::at(real, name).cannot("copy", path)? else {
            return Ok(());
        };
        self.advance();
        let flags = match info.kind() {
            FileType::Directory if self.review.path.parent() == Some(path) => None,
            FileType::RegularFile | FileType::Directory => Some(files::READ),
            FileType::Symlink | FileType::Fifo | FileType::Socket => Some(OFlags::PATH),
            _ => None,
        };
        let source = match flags.map(|flags| files::open(real, name, flags)) {
            Some(Err(error)) if is_any(&error, &[Errno::NOENT]) => return Ok(()),
            Some(Err(error)) if is_any(&error, &[Errno::ACCESS]) => None,
            source => source.transpose().cannot("copy", path)?.map(File::from),
        };
        match source {
            None => self.leave_out(path, &info, held).cannot("copy", path),
            Some(source) if info.is_dir() => self.directory(path, &info, &source, held),
            Some(source) => {
                let copied = self.file(path, &info, &source, held);
                if copied.is_err() {
                    // A part of the file would read as a change.
                    let _ = files::remove(held, name);
                }
                copied.cannot("copy", path)
            }
        }
    }

    fn directory(
        &mut self,
        path: &Path,
        info: &Info,
        source: &File,
        held: BorrowedFd<'_>,
    ) -> Result<()> {
        files::require_shallow(path)?;
        let names = match files::list(source) {
            Err(error) if is_any(&error, &[Errno::ACCESS]) => {
                return self.leave_out(path, info, held).cannot("copy", path);
            }
            names => names.cannot("copy", path)?,
        };
        let name = split(path).1;
        fs::mkdirat(held, name, Mode::RWXU).cannot("copy", path)?;
        let copy = File::from(files::open(held, name, files::READ).cannot("copy", path)?);
        let mut paths = names.iter().map(|name| path.join(name));
        let copied = paths.try_for_each(|path| self.copy(&path, source.as_fd(), copy.as_fd()));
        let attributes = attributes::read(source, false).cannot("copy", path)?;
        attributes::imitate(&copy, info, &attributes).cannot("copy", path)?;
        self.note(path, info, &Info::of(&copy).cannot("copy", path)?);
        copied
    }

    fn file(
        &mut self,
        path: &Path,
        info: &Info,
        source: &File,
        held: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let name = split(path).1;
        if info.links == 1 {
            let copy = attributes::duplicate(source, info, false, held, name)?;
            self.note(path, info, &Info::of(copy)?);
            return Ok(());
        }
        let mut names = self.links.remove(&info.identity).unwrap_or_default();
        if let Some((first, _)) = names.first() {
            let (_, first) = self.review.record.locate(first).ok_or(Errno::NOENT)?;
            fs::linkat(&self.review.directory, first, held, name, AtFlags::empty())?;
        } else {
            attributes::duplicate(source, info, false, held, name)?;
        }
        names.push((path.to_owned(), *info));
        // A new name changes the stamp of the earlier ones. Only a few are worth noting again: the
        // rest are found to be unchanged by their content.
        let copy = Info::at(held, name)?.ok_or(Errno::NOENT)?;
        for (path, info) in names.iter().rev().take(8) {
            self.note(path, info, &copy);
        }
        self.links.insert(info.identity, names);
        Ok(())
    }

    /// Puts a file that nobody can read in the place of one that this user cannot, or of a device.
    fn leave_out(&mut self, path: &Path, info: &Info, held: BorrowedFd<'_>) -> io::Result<()> {
        let name = split(path).1;
        if info.is_dir() {
            fs::mkdirat(held, name, Mode::empty())?;
        } else {
            fs::fchmod(files::create(held, name)?, Mode::empty())?;
        }
        let base = Base::same(Some(info), Info::at(held, name)?.as_ref());
        self.notes.push(Line(path.to_owned(), Note::Uncopied(base)));
        self.uncopied.push(path.to_owned());
        Ok(())
    }

    fn note(&mut self, path: &Path, real: &Info, copy: &Info) {
        let base = Base::same(Some(real), Some(copy));
        self.notes.push(Line(path.to_owned(), Note::Set(base)));
    }

    /// Counts one more file, and shows the count once the copy has turned out to be long.
    fn advance(&mut self) {
        self.count += 1;
        if let Some(bar) = &self.bar {
            bar.set_position(self.count);
        } else if self.started.elapsed() > PATIENCE {
            self.bar = Some(progress_bar(self.root));
        }
    }
}

fn progress_bar(root: &Path) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let total = walkdir::WalkDir::new(root).into_iter().count();
    let template = "copying for review {wide_bar} {human_pos}/{human_len} files";
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = ProgressBar::new(total as u64).with_style(style);
    bar.with_finish(ProgressFinish::AndClear)
}
