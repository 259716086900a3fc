//! The folder of kept reviews, and one review in it.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ancho_explain::watch::text::plain;
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::bases::{self, Bases, Journal};
use crate::files::{self, Context, Info, Opened, is_any, split};
use crate::record::{Layer, Record, VERSION};
use crate::{Error, Result};

const RECORD: &str = "review.json";
const DRAFT: &str = "review.json.new";
/// Locked for as long as a sandbox may change the layers.
const RUNNING: &str = "running";
/// Is there once the review has been applied or discarded, while its layers are being removed.
const ENDED: &str = "ended";

/// The folder of kept reviews.
#[derive(Debug)]
pub struct Store {
    path: PathBuf,
}

/// The changes of one or more runs.
#[derive(Debug)]
pub struct Review {
    pub(crate) id: String,
    pub(crate) record: Record,
    /// Its directory, without symbolic links.
    pub(crate) path: PathBuf,
    pub(crate) directory: OwnedFd,
    /// The root directory from before any overlay was mounted, where the real files are.
    pub(crate) host: OwnedFd,
}

impl Store {
    /// The store at `path`, which is made when it is first needed.
    pub fn at(path: PathBuf) -> Store {
        Store { path }
    }

    /// Makes an empty review of `command` in `directory`, and locks it for a run.
    pub(crate) fn create(&self, record: Record) -> Result<(Review, File)> {
        self.sweep();
        let create = || {
            let id = files::random_name()?;
            let mut builder = DirBuilder::new();
            builder.mode(0o700).recursive(true).create(&self.path)?;
            builder.recursive(false).create(self.path.join(&id))?;
            let review = self.open_with(&id, record.clone())?;
            let running = review.lock_for_run()?;
            Journal::open(&review.directory)?;
            review.save()?;
            Ok((review, running))
        };
        // Another ancho may have just removed the empty store, or have this ID.
        let is_race = |error: &io::Error| is_any(error, &[Errno::NOENT, Errno::EXIST]);
        let mut created: io::Result<_> = create();
        for _ in 0..5 {
            if created.as_ref().is_err_and(is_race) {
                created = create();
            }
        }
        let help = "set XDG_STATE_HOME to a directory that you can write";
        (created.cannot("keep changes in", &self.path)).map_err(|error| error.with_help(help))
    }

    fn open_with(&self, id: &str, record: Record) -> io::Result<Review> {
        let path = self.path.canonicalize()?.join(id);
        let host = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let directory = files::pin(&host, &path)?;
        if !Info::of(&directory)?.is_mine() {
            return Err(io::Error::other("it is another user's"));
        }
        Ok(Review {
            id: id.to_owned(),
            record,
            path,
            directory,
            host,
        })
    }

    /// The review `id`.
    pub fn open(&self, id: &str) -> Result<Review> {
        let file = self.path.join(id).join(RECORD);
        let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_id || !file.exists() {
            return Err(Error::refused(format!("there is no review {}", plain(id)))
                .with_help("`ancho changes --list` shows those that are kept"));
        }
        let text = std::fs::read(&file).cannot("read", &file)?;
        let record = parse(&text, &file)?;
        self.open_with(id, record).cannot("open", &file)
    }

    /// The newest review that was started in `directory`.
    pub fn newest_in(&self, directory: &Path) -> Result<Review> {
        let mut all = self.all()?.into_iter();
        all.find(|it| it.record.directory == directory && it.is_kept())
            .ok_or_else(|| {
                Error::refused(format!("no review was started in {}", plain(directory))).with_help(
                    "name one by its ID; `ancho changes --list` shows those that are kept",
                )
            })
    }

    /// Every review, the newest first. One that cannot be read is an error, since it could be the
    /// one that the user means.
    pub fn all(&self) -> Result<Vec<Review>> {
        let mut all = Vec::new();
        for id in self.ids().cannot("list", &self.path)? {
            match self.open(&id) {
                Ok(review) => all.push(review),
                Err(_) if !self.path.join(id).join(RECORD).exists() => {}
                Err(error) => return Err(error),
            }
        }
        all.sort_by_key(|review| std::cmp::Reverse(review.record.started));
        Ok(all)
    }

    fn ids(&self) -> io::Result<Vec<String>> {
        let entries = match std::fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect()
    }

    /// Removes what killed runs have left that holds nothing to keep.
    fn sweep(&self) {
        for id in self.ids().unwrap_or_default() {
            match self.open(&id) {
                Ok(review) if !review.is_kept() => {
                    let lock = files::open(&review.directory, ".", files::READ);
                    if let Ok(lock) = lock
                        && fs::flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok()
                        && !review.is_running()
                        && self.open(&id).is_ok_and(|it| !it.is_kept())
                    {
                        let _ = review.remove();
                    }
                }
                Ok(_) => {}
                Err(_) => _ = remove_remains(&self.path.join(id)),
            }
        }
    }
}

/// Removes the directory of a review that was about to get its record, or had just lost it.
fn remove_remains(directory: &Path) -> io::Result<()> {
    const BEING_MADE: Duration = Duration::from_secs(60);
    let age = directory.metadata()?.modified()?.elapsed();
    let names = files::list(File::open(directory)?)?;
    let is_remnant = |name: &OsString| {
        [RUNNING, ENDED, DRAFT, bases::NAME]
            .iter()
            .any(|it| name == it)
    };
    if age.is_ok_and(|it| it > BEING_MADE) && names.iter().all(is_remnant) {
        std::fs::remove_dir_all(directory)?;
    }
    Ok(())
}

fn parse(text: &[u8], file: &Path) -> Result<Record> {
    let damaged = |error: serde_json::Error| {
        let folder = plain(split(file).0);
        Error::refused(format!("cannot read {}: {error}", plain(file)))
            .with_help(format!("copy what you need from {folder}, and remove it"))
    };
    let value: serde_json::Value = serde_json::from_slice(text).map_err(damaged)?;
    if let Some(version) = value["version"]
        .as_u64()
        .filter(|it| *it != u64::from(VERSION))
    {
        let file = plain(file);
        return Err(Error::refused(format!(
            "cannot read {file}: its format is {version}, and this ancho knows {VERSION}"
        ))
        .with_help("use the ancho that made it"));
    }
    serde_json::from_value(value).map_err(damaged)
}

impl Review {
    /// What names it on the command line.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Where it was started.
    pub fn started_in(&self) -> &Path {
        &self.record.directory
    }

    /// When its latest run began.
    pub fn started_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.record.started.unsigned_abs())
    }

    /// Its latest run's command, in printable characters.
    pub fn command(&self) -> &str {
        &self.record.command
    }

    /// Whether it may hold changes that are wanted. It has no root until its copies are complete.
    fn is_kept(&self) -> bool {
        !self.record.is_dry && !self.record.roots.is_empty()
    }

    /// Whether a sandbox may still add to it.
    pub fn is_running(&self) -> bool {
        let running = files::open(&self.directory, RUNNING, files::READ);
        running.is_ok_and(|it| fs::flock(it, FlockOperation::NonBlockingLockShared).is_err())
    }

    /// Drops the changes. What has been applied stays.
    pub fn discard(&self) -> Result<()> {
        let _lock = self.lock()?;
        if self.is_running() {
            return Err(self.in_use("discard"));
        }
        if !self.has_ended() {
            self.recover(&self.bases()?)?;
        }
        self.remove()
    }

    pub(crate) fn in_use(&self, verb: &str) -> Error {
        let id = &self.id;
        Error::refused(format!("cannot {verb} review {id}: its sandbox is running"))
            .with_help("let it end, or stop it")
    }

    pub(crate) fn lock_for_run(&self) -> io::Result<File> {
        let file = files::open(&self.directory, RUNNING, OFlags::RDWR | OFlags::CREATE)?;
        fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(file.into())
    }

    /// Waits until no other ancho reads or applies this review, and keeps them waiting in turn.
    pub(crate) fn lock(&self) -> Result<OwnedFd> {
        let lock = || {
            let directory = files::open(&self.directory, ".", files::READ)?;
            fs::flock(&directory, FlockOperation::LockExclusive)?;
            io::Result::Ok(directory)
        };
        let directory = lock().cannot("lock", &self.path)?;
        // The other may have removed the review, or have begun a run that holds more.
        let mut text = Vec::new();
        let file = files::open(&directory, RECORD, files::READ).map(File::from);
        let read = file.and_then(|mut file| file.read_to_end(&mut text));
        if read.is_err() || parse(&text, &self.path)?.started != self.record.started {
            let message = format!("review {} was changed by another ancho just now", self.id);
            return Err(Error::refused(message).with_help("try again"));
        }
        Ok(directory)
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        files::remove(&self.directory, DRAFT)?;
        let text = serde_json::to_vec_pretty(&self.record)?;
        files::create(&self.directory, DRAFT)?.write_all(&text)?;
        Ok(fs::renameat(
            &self.directory,
            DRAFT,
            &self.directory,
            RECORD,
        )?)
    }

    pub(crate) fn bases(&self) -> Result<Bases> {
        Bases::read(&self.directory).cannot("read the records in", &self.path)
    }

    pub(crate) fn journal(&self) -> Result<Journal> {
        Journal::open(&self.directory).cannot("write in", &self.path)
    }

    /// Opens the held file for the real `path`. Also says whether it is in an overlay's layer.
    pub(crate) fn open_held(&self, path: &Path, info: &Info) -> io::Result<(Opened, bool)> {
        let (layer, held) = self.record.locate(path).ok_or(Errno::NOENT)?;
        let opened = Opened::forced(&self.directory, held, info)?;
        Ok((opened, layer == Layer::Overlay))
    }

    /// Whether all that is left to do is to remove it.
    pub(crate) fn has_ended(&self) -> bool {
        Info::at(&self.directory, ENDED).is_ok_and(|it| it.is_some())
    }

    /// Removes the review. Half of a copy would read as the removal of real files, so the review is
    /// first marked as ended. Its record goes last, so that the same command finishes the removal.
    pub(crate) fn remove(&self) -> Result<()> {
        let remove = || {
            // Unlike making a file, this needs no room on the disk.
            if !self.has_ended() {
                fs::renameat(&self.directory, RUNNING, &self.directory, ENDED)?;
            }
            for name in files::list(&self.directory)? {
                if name != RECORD && name != ENDED {
                    files::remove_tree(&self.directory, name)?;
                }
            }
            let (store, id) = split(&self.path);
            files::remove(&self.directory, RECORD)?;
            files::remove_tree(files::pin(&self.host, store)?, id)?;
            // While the store exists, every sandbox that could read it pays for its being denied.
            let (state, name) = split(store);
            let _ = files::remove(files::pin(&self.host, state)?, name);
            io::Result::Ok(())
        };
        remove().cannot("remove", &self.path)
    }
}
