//! From the files that a run used to a few grants.
//!
//! Files are named one by one while they are few, so that their neighbours stay hidden.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Grant, Rights};
use ancho_sandbox::watch::secret_at;

use super::record::Record;
use crate::policy_text::PolicyText;

/// More grants than these are merged into folders, as far as that is safe.
const MOST_GRANTS: usize = 10;
/// More grants than these in one folder become the folder.
const MOST_SIBLINGS: usize = 6;

const CREATING: Rights = Rights::CREATE_FILE
    .union(Rights::CREATE_DIR)
    .union(Rights::ADD_SYMLINK)
    .union(Rights::ADD_LINK);
const MOVING: Rights = Rights::LINK
    .union(Rights::UNLINK)
    .union(Rights::RENAME)
    .union(Rights::RENAME_TO);
/// What the grant of one file allows, whether it exists or not.
const OF_ONE_FILE: Rights = Rights::FILE
    .difference(Rights::LINK)
    .difference(Rights::RENAME)
    .union(Rights::CREATE_FILE)
    .union(Rights::UNLINK_FILE);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// A folder, and nothing in it.
    Enter,
    /// A folder and the names in it.
    List,
    Append,
    Read,
    Write,
}

impl Level {
    fn rights(self) -> Rights {
        match self {
            Level::Enter => Rights::STAT | Rights::CHDIR,
            Level::List => Rights::STAT | Rights::CHDIR | Rights::CONTENTS,
            Level::Append => Rights::APPEND_ONLY,
            Level::Read => Rights::READ_ONLY,
            Level::Write => Rights::READ_WRITE,
        }
    }

    /// The level of a folder's grant that allows this too.
    fn of_folder(self) -> Level {
        match self {
            Level::Append | Level::Write => Level::Write,
            _ => Level::Read,
        }
    }
}

pub(super) struct Grants(BTreeMap<PathBuf, Level>);

/// Python makes its cache if it can, and runs the same if it cannot.
pub(super) fn is_dispensable(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

/// Whether `folder` holds too much to be granted for the sake of something in it.
fn is_too_broad(folder: &Path) -> bool {
    let shared = ["/etc", "/home", "/run", "/tmp", "/usr", "/var", "/var/tmp"];
    let personal = [".cache", ".config", ".local", ".local/share"];
    let home = ancho_nss::home().unwrap_or_default();
    folder.parent().is_none()
        || shared.map(Path::new).contains(&folder)
        || personal.iter().any(|name| home.join(name) == folder)
        || secret_at(folder).is_some() && secret_at(&folder.join("any")).is_none()
}

/// Whether a sandbox has `used` at `path` with no grant of the policy's.
fn is_given(base: &Authority, path: &Path, used: Rights) -> bool {
    let place = base.at(path);
    let is_host_temporary = path.starts_with("/tmp") && path != Path::new("/tmp");
    path.starts_with("/proc")
        || path.starts_with("/dev")
        || !is_host_temporary
            && (place.rights().contains(used) || Rights::LOOK.contains(used) && place.is_visible())
}

impl Grants {
    /// What `record` needs besides `base`.
    pub(super) fn of(record: &Record, base: &Authority) -> Grants {
        let mut grants = Grants(BTreeMap::new());
        let mut through_links = Vec::new();
        for (path, &used) in &record.files {
            if is_dispensable(path) || is_scratch(record, path) {
                continue;
            }
            if Rights::LOOK.contains(used) && path.ancestors().any(Path::is_symlink) {
                through_links.push(path);
            } else if !is_given(base, path, used)
                && let Some((path, level)) = needed(path, used)
            {
                grants.add(path, level);
            }
        }
        grants.drop_covered();
        while let Some((folder, level)) = grants.next_merge() {
            grants.add(folder, level);
            grants.drop_covered();
        }
        for path in through_links {
            grants.add_way_through(path, base);
        }
        grants
    }

    fn add(&mut self, path: PathBuf, level: Level) {
        let held = self.0.entry(path).or_insert(level);
        *held = level.max(*held);
    }

    /// The widest grant of a folder above `path`.
    fn above(&self, path: &Path) -> Option<Level> {
        let levels = path.ancestors().skip(1).filter_map(|up| self.0.get(up));
        levels.copied().filter(|level| *level >= Level::Read).max()
    }

    fn drop_covered(&mut self) {
        let directory = std::env::current_dir().unwrap_or_default();
        let mut paths = self.0.iter().peekable();
        let mut kept = BTreeMap::new();
        while let Some((path, &level)) = paths.next() {
            let is_on_the_way = directory.starts_with(path)
                || paths.peek().is_some_and(|(next, _)| next.starts_with(path));
            match (level, self.above(path)) {
                (Level::Enter, _) if is_on_the_way => {}
                (_, Some(above)) if above >= level.of_folder() => {}
                // It would take away the reading that comes from above.
                (Level::Append, Some(_)) => drop(kept.insert(path.clone(), Level::Write)),
                _ => drop(kept.insert(path.clone(), level)),
            }
        }
        self.0 = kept;
    }

    /// The folder to grant next in place of several grants beneath it, if any should be.
    fn next_merge(&self) -> Option<(PathBuf, Level)> {
        // For each folder and level, the grants directly in it and those at any depth.
        let mut counts = BTreeMap::<(&Path, Level), (usize, usize)>::new();
        for (path, &level) in &self.0 {
            for (depth, folder) in path.ancestors().enumerate() {
                if depth > 0 || level < Level::Append {
                    let count = counts.entry((folder, level.of_folder())).or_default();
                    *count = (count.0 + usize::from(depth == 1), count.1 + 1);
                }
            }
        }
        let is_long = self.0.len() > MOST_GRANTS;
        let mut candidates: Vec<_> = counts
            .into_iter()
            .filter(|(_, (direct, all))| *direct > MOST_SIBLINGS || is_long && *all > 1)
            .collect();
        // The deepest gives away least, and reading less than writing.
        candidates.sort_by_key(|((folder, level), (direct, all))| {
            let depth = folder.iter().count();
            std::cmp::Reverse((*direct > MOST_SIBLINGS, depth, *level == Level::Read, *all))
        });
        let mut folders = candidates.into_iter().map(|(key, _)| key);
        let (folder, level) = folders.find(|(folder, _)| !is_too_broad(folder))?;
        Some((folder.to_owned(), level))
    }

    /// Makes the links in `path` visible, by granting what it leads to under that name.
    fn add_way_through(&mut self, path: &Path, base: &Authority) {
        let is_hidden = |link: &Path| {
            let folder = link.parent().and_then(|folder| folder.canonicalize().ok());
            let real = folder
                .unwrap_or_default()
                .join(link.file_name().unwrap_or_default());
            link.is_symlink()
                && !is_given(base, &real, Rights::STAT)
                && self.above(&real).is_none()
                && !self.0.keys().any(|granted| granted.starts_with(link))
        };
        let (true, Ok(real)) = (path.ancestors().any(is_hidden), path.canonicalize()) else {
            return;
        };
        let held = base.at(&real).rights();
        let given = [Level::Write, Level::Read].into_iter().find(|level| {
            held.contains(level.rights() & (Rights::READ | Rights::WRITE))
                && is_given(base, &real, Rights::READ)
        });
        let level = self.0.get(&real).copied().max(self.above(&real)).max(given);
        self.add(path.to_owned(), level.unwrap_or(Level::Enter));
    }

    pub(super) fn grants(&self) -> impl Iterator<Item = Grant> {
        let all = self.0.iter();
        all.map(|(path, level)| Grant::new(path, level.rights()))
    }

    pub(super) fn add_to(&self, policy: &mut PolicyText) {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, level)| std::cmp::Reverse(**level));
        for (path, level) in all {
            match level {
                Level::Write => policy.grant("write", path, ""),
                Level::Read => policy.grant("read", path, ""),
                Level::Append => policy.grant("append", path, ""),
                _ => policy.grant("grant", path, &format!("={}", level.rights())),
            }
        }
    }
}

fn was(record: &Record, path: &Path, rights: Rights) -> bool {
    (record.files.get(path)).is_some_and(|used| used.intersects(rights))
}

/// Whether the run made `path` in `/tmp` and removed it again, as a private `/tmp` allows.
fn is_scratch(record: &Record, path: &Path) -> bool {
    let mut line = path.ancestors();
    let top = line.find(|up| up.parent() == Some(Path::new("/tmp")));
    top.is_some_and(|top| was(record, top, CREATING) && !top.exists())
}

/// The narrowest grant that allows `used` at `path`, whether the run's work is there yet or not.
fn needed(path: &Path, used: Rights) -> Option<(PathBuf, Level)> {
    if Rights::READ_ONLY.contains(used) {
        let level = match path.metadata().ok()?.file_type() {
            // It is granted as something to connect to.
            kind if kind.is_socket() => return None,
            kind if !kind.is_dir() => Level::Read,
            _ if used.contains(Rights::CONTENTS) => Level::List,
            _ => Level::Enter,
        };
        return Some((path.to_owned(), level));
    }
    let is_one_file = path.is_file() && !path.is_symlink() && OF_ONE_FILE.contains(used);
    if is_one_file && used - Rights::CREATE_FILE - Rights::STAT == Rights::APPEND {
        return Some((path.to_owned(), Level::Append));
    }
    // A file that has gone may have another name next time, and only a file can be granted early.
    let is_alone = is_one_file || path.exists() && !used.intersects(CREATING | MOVING);
    let folder = path.ancestors().skip(1).find(|up| up.is_dir())?;
    let granted = if !is_alone && !is_too_broad(folder) {
        folder
    } else if path.parent() == Some(folder) {
        path
    } else {
        return None;
    };
    Some((granted.to_owned(), Level::Write))
}
