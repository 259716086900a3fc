//! The file `bases`: for each path, the real file that the held one started from.
//!
//! It holds one JSON array on each line and is only added to, so a writer that is killed spoils at
//! most its last line. A later line overrides an earlier one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

use crate::files::{self, Info, nanoseconds, split};

pub(crate) const NAME: &str = "bases";

/// Enough of a file's metadata to tell whether it has been changed. No program can set `ctime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) mode: u32,
    pub(crate) group: u32,
    links: u64,
    size: u64,
    pub(crate) mtime: i64,
    pub(crate) ctime: i64,
}

/// A [`Stamp`] as it is stored: a copy has two for each file.
type Fields = (u64, u32, u32, u64, u64, i64, i64);

#[rustfmt::skip]
impl From<Fields> for Stamp {
    fn from((inode, mode, group, links, size, mtime, ctime): Fields) -> Stamp {
        Stamp { inode, mode, group, links, size, mtime, ctime }
    }
}

#[rustfmt::skip]
impl From<Stamp> for Fields {
    fn from(it: Stamp) -> Fields {
        (it.inode, it.mode, it.group, it.links, it.size, it.mtime, it.ctime)
    }
}

impl Stamp {
    pub(crate) fn of(info: &Info) -> Stamp {
        Stamp {
            inode: info.identity.1,
            mode: info.mode,
            group: info.group,
            links: info.links,
            size: info.size,
            mtime: nanoseconds(info.mtime),
            ctime: nanoseconds(info.ctime),
        }
    }

    /// Whether the real file `info` is as it was. A directory's entries are judged one by one, and
    /// a file that gains or loses another name stays the same file.
    pub(crate) fn matches(&self, info: &Info) -> bool {
        let mut now = Stamp::of(info);
        if FileType::from_raw_mode(self.mode).is_dir() {
            return self.mode == now.mode;
        }
        if self.links > 1 || now.links > 1 {
            (now.links, now.ctime) = (self.links, self.ctime);
        }
        *self == now
    }
}

/// What the real file was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Real {
    Absent,
    Was(Stamp),
    /// It was changed from outside while the sandbox could see it.
    Changed,
    /// An apply has begun to overwrite it in place.
    Overwritten,
}

impl Real {
    pub(crate) fn of(info: Option<&Info>) -> Real {
        info.map_or(Real::Absent, |info| Real::Was(Stamp::of(info)))
    }

    pub(crate) fn matches(&self, info: Option<&Info>) -> bool {
        match (self, info) {
            (Real::Absent, None) | (Real::Overwritten, _) => true,
            (Real::Was(stamp), Some(info)) => stamp.matches(info),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Base {
    pub(crate) real: Real,
    /// The held file when it was last the same as the real one. While it has this stamp it is no
    /// change, whatever becomes of the real file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) held: Option<Stamp>,
    /// Whether an apply may have been cut short at this path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_applying: bool,
}

impl Base {
    pub(crate) fn new(real: Real, held: Option<Stamp>) -> Base {
        Base {
            real,
            held,
            is_applying: false,
        }
    }

    /// That these two are the same.
    pub(crate) fn same(real: Option<&Info>, held: Option<&Info>) -> Base {
        Base::new(Real::of(real), held.map(Stamp::of))
    }
}

/// What one line says of its path.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Note {
    Set(Base),
    /// The real file when the sandbox first tried to change it. An earlier base stays.
    First(Real),
    /// The path, and all beneath it, has no base.
    Forget,
    /// The real file is one that cannot be copied, and the held one only takes its place.
    Uncopied(Base),
    /// An apply has made this real directory writable, and must give it this mode again.
    Unlocked(Option<u32>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Line(
    #[serde(with = "crate::record::bytes")] pub(crate) PathBuf,
    pub(crate) Note,
);

/// All that the lines add up to.
#[derive(Default)]
pub(crate) struct Bases {
    by_directory: HashMap<OsString, BTreeMap<OsString, Base>>,
    pub(crate) uncopied: Vec<PathBuf>,
    pub(crate) unlocked: BTreeMap<PathBuf, u32>,
}

impl Bases {
    pub(crate) fn read(review: impl AsFd) -> io::Result<Bases> {
        let mut text = Vec::new();
        File::from(files::open(review, NAME, files::READ)?).read_to_end(&mut text)?;
        let mut bases = Bases::default();
        for line in text.split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(line) => bases.add(line),
                Err(error) if error.is_eof() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(bases)
    }

    fn add(&mut self, Line(path, note): Line) {
        let (directory, name) = split(&path);
        let entries = self.by_directory.entry(directory.into()).or_default();
        match note {
            Note::Set(base) => _ = entries.insert(name.into(), base),
            Note::First(real) => _ = entries.entry(name.into()).or_insert(Base::new(real, None)),
            Note::Forget => {
                entries.remove(name);
                self.uncopied.retain(|it| !it.starts_with(&path));
                self.forget_beneath(&path);
            }
            Note::Uncopied(base) => {
                entries.insert(name.into(), base);
                self.uncopied.push(path);
            }
            Note::Unlocked(Some(mode)) => _ = self.unlocked.insert(path, mode),
            Note::Unlocked(None) => _ = self.unlocked.remove(&path),
        }
    }

    fn forget_beneath(&mut self, directory: &Path) {
        let entries = self.by_directory.remove(directory.as_os_str());
        for name in entries.unwrap_or_default().into_keys() {
            self.forget_beneath(&directory.join(name));
        }
    }

    pub(crate) fn get(&self, path: &Path) -> Option<Base> {
        let (directory, name) = split(path);
        let entries = self.by_directory.get(directory.as_os_str())?;
        entries.get(name).copied()
    }

    /// The names in `directory` that have a base.
    pub(crate) fn names(&self, directory: &Path) -> impl Iterator<Item = &OsString> {
        let entries = self.by_directory.get(directory.as_os_str());
        entries.into_iter().flat_map(BTreeMap::keys)
    }

    /// The real directories in which an apply may have been cut short.
    pub(crate) fn being_applied(&self) -> impl Iterator<Item = &Path> {
        let all = self.by_directory.iter();
        all.filter(|(_, entries)| entries.values().any(|base| base.is_applying))
            .map(|(directory, _)| Path::new(directory))
    }
}

/// The file, open for adding to it.
#[derive(Debug)]
pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn open(review: impl AsFd) -> io::Result<Journal> {
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE;
        Ok(Journal(files::open(review, NAME, flags)?.into()))
    }

    /// Adds `lines` in one write, so that they do not mix with another writer's.
    pub(crate) fn add(&self, lines: impl IntoIterator<Item = Line>) -> io::Result<()> {
        let mut text = Vec::new();
        for line in lines {
            text.push(b'\n');
            serde_json::to_writer(&mut text, &line)?;
        }
        (&self.0).write_all(&text)
    }

    pub(crate) fn note(&self, path: &Path, note: Note) -> io::Result<()> {
        self.add([Line(path.to_owned(), note)])
    }
}
