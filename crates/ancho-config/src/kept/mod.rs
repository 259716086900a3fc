//! Homes and caches that are kept between runs. Each is an ordinary writable grant, of a folder
//! that only sandboxes use, and variables that point to it.

mod downloads;
pub(crate) mod keys;
mod project;
mod seed;
mod store;

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_policy::{Grant, Policy};

use self::downloads::Downloads;
use self::project::Project;
use self::seed::Seed;
pub use self::store::{Kind, Stored};
use crate::environment::suggest;
use crate::layers::Draft;
use crate::paths::{Resolved, holds_home, real};
use crate::protect::protect;
use crate::reach::Reach;
use crate::{LoadError, folders};

/// Stands for the cache's path in a variable, until the project is known. No path holds it.
pub(crate) const CACHE_MARK: u8 = 0;
/// Where a cache and a home are that are thrown away.
const PASSING_CACHE: &str = "/tmp/cache";
const PASSING_HOME: &str = "/tmp";

/// Which home a sandbox gets in place of the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Home {
    /// The one of this name, in every project.
    Named(String),
    /// The project's own of this name.
    OfProject(String),
    /// This folder.
    Folder(PathBuf),
}

impl Home {
    /// A value of `--home`: a name, or a path if it has a slash.
    pub fn parse(text: OsString) -> Result<Home, LoadError> {
        if text.as_bytes().contains(&b'/') || text == "." || text == ".." {
            return Ok(Home::Folder(text.into()));
        }
        match text.to_str().filter(|name| store::is_name(name)) {
            Some(name) => Ok(Home::Named(name.to_owned())),
            None => Err(not_a_name(&text.to_string_lossy())),
        }
    }
}

fn not_a_name(name: &str) -> LoadError {
    LoadError::new(format_args!("`{name}` cannot name a home"))
        .with_help("write up to 100 letters, digits, `-`, `_` and `.`, or ./NAME for a directory")
}

/// The folders that a policy keeps between runs. None can be removed while this exists.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Kept {
    /// The sandbox's `HOME`.
    pub home: Option<PathBuf>,
    /// The project's caches.
    pub cache: Option<PathBuf>,
    /// Those of the two that are in ancho's own folders, which `ancho kept` lists.
    pub stored: Vec<PathBuf>,
    /// Whether the cache has only now been made.
    pub is_new_cache: bool,
    locks: Vec<Arc<File>>,
    /// What the folder of `--home DIR` is still to get, in a run whose changes are held back.
    held_home: Option<HomeContents>,
}

impl Kept {
    /// Makes and fills the folder of `--home DIR` once its changes are being held back, so that this
    /// is held back too. `policy` says where the held files are.
    pub fn make_held_home(&self, policy: &Policy) -> Result<(), LoadError> {
        let (Some(home), Some(contents)) = (&self.home, &self.held_home) else {
            return Ok(());
        };
        let held = ancho_plan::maps::on_host(&policy.copies, home);
        make_home(&held).map_err(|cause| unusable_home(home, &cause))?;
        contents.place(&held);
        Ok(())
    }
}

/// What ancho puts in a home.
#[derive(Clone, Debug)]
struct HomeContents {
    /// The name and target of each link.
    links: Vec<(PathBuf, PathBuf)>,
    /// The name and text of each file.
    files: Vec<(PathBuf, String)>,
}

impl HomeContents {
    /// Errors are ignored: the home has that name already, or is the sandbox's to mend.
    fn place(&self, home: &Path) {
        for (name, target) in &self.links {
            let _ = seed::link(home, name, target);
        }
        for (name, text) in &self.files {
            let _ = seed::write(home, name, text);
        }
    }
}

fn make_home(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn unusable_home(path: &Path, cause: &dyn std::fmt::Display) -> LoadError {
    let path = path.display();
    LoadError::new(format_args!("cannot use {path} as a home: {cause}"))
}

/// What a policy's files ask of the home and the cache.
#[derive(Default)]
pub(crate) struct Wanted {
    seeds: Vec<Seed>,
    /// The name and text of each file that a home starts with.
    home_files: Vec<(PathBuf, String)>,
    downloads: Vec<Downloads>,
    /// The `[[downloads]]` table that is being read.
    table: Downloads,
    /// How many variables the layers above the file being read have set.
    pub(crate) overriding: usize,
}

impl Draft {
    /// Grants the folder of `--home DIR`, which counts as any other writable grant from here on.
    pub(crate) fn grant_home_folder(&mut self) -> Result<(), LoadError> {
        let Some(Home::Folder(path)) = &self.options.home else {
            return Ok(());
        };
        let cannot = |cause: &dyn std::fmt::Display| unusable_home(path, cause);
        let is_held = self.is_held_back() && !self.options.is_dry;
        let policy = &mut self.loaded.policy;
        let resolved = Resolved::new(path);
        let folder = &resolved.path;
        if holds_home(folder) {
            return Err(cannot(&"it holds your own home directory")
                .with_help("write a name such as `work`, or grant your home with -w ~"));
        }
        if Reach::of(policy).can_redirect(&resolved) {
            return Err(cannot(&"a sandbox could have made a link on the way to it")
                .with_help(format_args!("if you mean {}, name it so", folder.display())));
        }
        if is_held && !folder.parent().is_some_and(Path::is_dir) {
            return Err(cannot(&"the directory above it does not exist")
                .with_help("make that first: a run whose changes are held back does not"));
        } else if !is_held && !self.options.is_dry {
            let help = "name a directory that you can make or write";
            make_home(folder).map_err(|cause| cannot(&cause).with_help(help))?;
        }
        if is_held || folder.exists() {
            policy.grants.push(Grant::write(folder));
        }
        self.loaded.kept.home = Some(resolved.path);
        Ok(())
    }

    /// Grants the kept home and cache, once every other grant is in `reach`.
    pub(crate) fn keep(&mut self, reach: &Reach) -> Result<(), LoadError> {
        let start = self.loaded.policy.directory.as_deref();
        let start = start.unwrap_or(Path::new(".")).to_owned();
        let project = std::cell::LazyCell::new(|| Project::around(&start, reach));
        if self.uses_cache() {
            let project = project.as_ref().filter(|_| !self.options.no_cache);
            self.keep_cache(project, reach);
        }
        match self.options.home.clone() {
            Some(Home::Named(name)) => self.keep_home(&name, None)?,
            Some(Home::OfProject(name)) => match &*project {
                Some(it) => self.keep_home(&format!("{name}-{}", self.key(it)), Some(it))?,
                None => suggest(&mut self.loaded.policy, "HOME", Some(PASSING_HOME.into())),
            },
            Some(Home::Folder(_)) | None => {}
        }
        let is_held = self.is_held_back() && matches!(self.options.home, Some(Home::Folder(_)));
        let policy = &mut self.loaded.policy;
        if let Some(home) = &self.loaded.kept.home {
            suggest(policy, "HOME", Some(home.into()));
            if !self.options.is_dry {
                let contents = HomeContents {
                    links: dotfile_links(policy, home),
                    files: std::mem::take(&mut self.wanted.home_files),
                };
                if is_held {
                    self.loaded.kept.held_home = Some(contents);
                } else {
                    contents.place(home);
                }
            }
        }
        protect_own_folders(policy, reach);
        Ok(())
    }

    /// What marks the folders of `project`. Runs whose changes are held back have their own, or one
    /// that is discarded could leave code there for a run whose changes are real.
    fn key(&self, project: &Project) -> String {
        if self.is_held_back() {
            return project.key() + "-review";
        }
        project.key()
    }

    fn is_held_back(&self) -> bool {
        let files = &self.loaded;
        self.options.is_reviewed || files.review || files.dry_run || files.resume.is_some()
    }

    fn uses_cache(&self) -> bool {
        let mut values = self.loaded.policy.env.iter().flat_map(|(_, value)| value);
        values.any(|value| value.as_bytes().contains(&CACHE_MARK))
            || !self.wanted.downloads.is_empty()
    }

    fn keep_home(&mut self, name: &str, project: Option<&Project>) -> Result<(), LoadError> {
        let home = self.hold(Kind::Home, name, project).map_err(|cause| {
            LoadError::new(format_args!("cannot keep the home {name}: {cause}")).with_help(
                "check that you can write ~/.local/share or XDG_DATA_HOME, or use --home ./DIR",
            )
        })?;
        self.loaded.kept.home = Some(home);
        Ok(())
    }

    /// A cache that cannot be kept, as where the user's home is read-only, is thrown away.
    fn keep_cache(&mut self, project: Option<&Project>, reach: &Reach) {
        let cache = project.and_then(|it| self.hold(Kind::Cache, &self.key(it), project).ok());
        let policy = &mut self.loaded.policy;
        // The lowest first, so that the places of the rest, counted from the end, stay right.
        for downloads in self.wanted.downloads.drain(..).rev() {
            if downloads.is_own(policy, cache.as_deref()) {
                let place = policy.env.len() - downloads.overriding;
                policy.env.splice(place..place, downloads.env);
            }
        }
        let path = cache.as_deref().unwrap_or(Path::new(PASSING_CACHE));
        for value in policy.env.iter_mut().flat_map(|(_, value)| value) {
            *value = with_cache(value, path);
        }
        if let Some(cache) = cache.as_ref().filter(|_| !self.options.is_dry) {
            for seed in &self.wanted.seeds {
                seed.place(cache, reach);
            }
        }
        self.loaded.kept.cache = cache;
    }

    /// Makes and grants the entry `name` of a store, and gives its folder.
    fn hold(&mut self, kind: Kind, name: &str, project: Option<&Project>) -> io::Result<PathBuf> {
        let store = kind.store().ok_or(io::Error::other("HOME is not set"))?;
        // The store itself is no link: its name is what marks a sandbox's files.
        let parent = real(store.parent().unwrap_or(&store));
        let folder = parent
            .join(store.file_name().unwrap_or_default())
            .join(name);
        let (policy, kept) = (&mut self.loaded.policy, &mut self.loaded.kept);
        if !self.options.is_dry {
            let mut held = store::hold(&folder, project)?;
            // `--keep-fd` of a descriptor that is not open must fail, and not pass this one.
            while policy.keep_fds.contains(&held.record.as_raw_fd()) {
                let next = held.record.as_raw_fd() + 1;
                held.record = rustix::io::fcntl_dupfd_cloexec(&held.record, next)?.into();
            }
            kept.is_new_cache |= held.is_new && kind == Kind::Cache;
            kept.locks.push(Arc::new(held.record));
        } else if !folder.exists() {
            return Ok(folder);
        }
        policy.grants.push(Grant::write(&folder));
        kept.stored.push(folder.clone());
        Ok(folder)
    }
}

fn with_cache(value: &OsStr, cache: &Path) -> OsString {
    let parts: Vec<_> = value.as_bytes().split(|it| *it == CACHE_MARK).collect();
    OsString::from_vec(parts.join(cache.as_os_str().as_bytes()))
}

/// Links that give each dotfile of the user's that the policy names, such as `~/.vimrc`, the same
/// name in `home`, where programs will look for it. A link grants nothing, and replaces nothing.
fn dotfile_links(policy: &Policy, home: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut links = Vec::new();
    let Some(own_home) = folders::home() else {
        return links;
    };
    let granted = policy.grants.iter().filter(|grant| !grant.additive);
    let mapped = policy.maps.iter().map(|map| &map.inside);
    let granted = granted.map(|grant| &grant.path).filter(|it| it.exists());
    let here = std::env::current_dir().unwrap_or_default();
    for path in granted.chain(mapped) {
        if let Ok(name) = path.strip_prefix(&own_home)
            && name.as_os_str().as_bytes().starts_with(b".")
            && ![home, &here].iter().any(|it| it.starts_with(path))
            && !folders::is_kept(path)
        {
            links.push((name.to_owned(), path.clone()));
        }
    }
    links
}

/// Keeps a wide grant, such as `-w ~/.cache`, from changing what other sandboxes get.
fn protect_own_folders(policy: &mut Policy, reach: &Reach) {
    if reach.writable.is_empty() {
        return;
    }
    let own = [
        folders::policies(),
        folders::homes(),
        folders::caches(),
        folders::excerpts(),
    ];
    for folder in own.iter().flatten() {
        if reach.can_change(&Resolved::new(folder)) {
            protect(policy, reach, folder);
        }
    }
}
