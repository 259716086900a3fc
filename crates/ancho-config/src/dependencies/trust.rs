//! Decides whether a file that a program names may be granted to it.
//!
//! A `#!` line or an ELF header can name any file. An installed program is believed. Any other may
//! have been written by a sandbox, and gets only public files, what the policy grants, what the
//! user's own settings lead to, and its neighbours.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ancho_plan::maps::on_host;
use ancho_plan::{Environment, Resolved, Resolver};
use ancho_policy::{Map, Policy, Rights};

use crate::folders::is_kept;
use crate::paths::{holds_home, real};
use crate::reach::{Reach, allow_change};

/// Where package managers install. Root owns these and its own files alike, so for root the owner
/// of a file says nothing.
#[rustfmt::skip]
const SOFTWARE: [&str; 11] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/snap", "/nix/store",
    "/gnu/store", "/home/linuxbrew/.linuxbrew",
];
/// The folders of an installation that hold its programs.
const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", "libexec"];

/// Who may have written a file, and so chosen the paths in it. The first is trusted most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    /// The user, or what the user installed.
    User,
    /// Anyone: the file is in the project, or nothing shows that it was installed.
    Unknown,
    /// The sandbox, under this very policy.
    Sandbox,
}

/// A file that may be granted.
pub(super) struct Admitted {
    /// Who chose it, counting whoever could have made a link on the way.
    pub(super) chosen_by: Author,
    pub(super) written_by: Author,
}

/// The resolved path of a file that may not be granted.
#[derive(Debug)]
pub(super) struct Private(pub(super) PathBuf);

pub(super) struct Trust<'a> {
    /// `None` if every file is admitted.
    policy: Option<&'a Policy>,
    /// Worked out for the first file that needs it.
    reach: OnceCell<Reach>,
    /// The writable grants and the project, each with who writes there.
    zones: Vec<(PathBuf, Author)>,
    /// The values of `PATH` and `LD_LIBRARY_PATH`, both the user's and the sandbox's.
    search_paths: Vec<OsString>,
    /// The folders in which a program of an unknown author has its own files.
    neighbourhoods: Vec<PathBuf>,
}

impl<'a> Trust<'a> {
    pub(super) fn new(
        policy: Option<&'a Policy>,
        maps: &[Map],
        environment: &Environment,
        resolver: &mut Resolver,
    ) -> Trust<'a> {
        let mut zones = Vec::new();
        for grant in policy.iter().flat_map(|policy| &policy.grants) {
            if allow_change(grant.privileges.reach())
                && let Ok(found) = resolver.resolve_through(maps, &grant.path)
            {
                zones.push((on_host(maps, &found.path), Author::Sandbox));
            }
        }
        if !holds_home(resolver.directory()) {
            zones.push((resolver.directory().to_owned(), Author::Unknown));
        }
        let mut search_paths = Vec::new();
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            search_paths.extend(environment.get(name).map(OsString::from));
            search_paths.extend(std::env::var_os(name));
        }
        search_paths.dedup();
        Trust {
            policy,
            reach: OnceCell::new(),
            zones,
            search_paths,
            neighbourhoods: Vec::new(),
        }
    }

    /// Judges the program that the user named. `is_from_path` if a search of `PATH` found it.
    pub(super) fn admit_program(
        &mut self,
        path: &Path,
        is_from_path: bool,
        resolver: &mut Resolver,
    ) -> Result<Admitted, Private> {
        let Ok(found) = resolver.existing(path) else {
            return self.admit(path, Author::User, resolver);
        };
        let chosen_by = match self.author_of_links(&found) {
            Author::Sandbox => self.admit(path, Author::User, resolver)?.chosen_by,
            _ => Author::User,
        };
        let is_installed = self.author_of_links(&found) == Author::User
            && (is_from_path || self.is_in_search_path(&found.path, resolver));
        let mut written_by = self.author_at(&found.path);
        if !is_installed {
            written_by = written_by.max(Author::Unknown);
        }
        if written_by == Author::Unknown {
            let project = self.zones.iter().map(|(zone, _)| zone);
            let project = project.filter(|zone| found.path.starts_with(zone));
            self.neighbourhoods.extend(project.cloned());
            self.neighbourhoods.extend(installation_of(&found.path));
        }
        Ok(Admitted {
            chosen_by,
            written_by,
        })
    }

    /// Judges `path`, which `named_by` wrote.
    pub(super) fn admit(
        &mut self,
        path: &Path,
        named_by: Author,
        resolver: &mut Resolver,
    ) -> Result<Admitted, Private> {
        let Ok(found) = resolver.existing(path) else {
            return Err(Private(path.to_owned()));
        };
        let chosen_by = named_by.max(self.author_of_links(&found));
        let written_by = self.author_at(&found.path);
        if chosen_by == Author::User || self.has_folder_in_search_path(path, resolver) {
            return Ok(Admitted {
                chosen_by: Author::User,
                written_by,
            });
        }
        let file = found.path;
        if let Some(prefix) = python_prefix(&file).filter(|_| written_by == Author::User) {
            // Every virtual environment has a link to its Python, which is seldom in `PATH`.
            self.neighbourhoods.push(prefix.join("lib"));
        } else if !self.may_name(&file, chosen_by, resolver) {
            return Err(Private(file));
        }
        Ok(Admitted {
            chosen_by,
            written_by: written_by.max(Author::Unknown),
        })
    }

    fn is_granted(&self, file: &Path) -> bool {
        self.policy.is_none_or(|policy| {
            let reach = self.reach.get_or_init(|| Reach::of(policy));
            reach.rights(file).contains(Rights::READ)
        })
    }

    /// Whether `author`, who is not the user, may have the resolved `file` granted.
    fn may_name(&self, file: &Path, author: Author, resolver: &mut Resolver) -> bool {
        let is_neighbour = self.neighbourhoods.iter().any(|it| file.starts_with(it));
        is_public(file)
            || author == Author::Unknown && is_neighbour
            || self.is_in_search_path(file, resolver)
            || self.is_granted(file)
    }

    /// Who writes at the resolved `path`, going by its place alone.
    fn author_at(&self, path: &Path) -> Author {
        if is_kept(path) {
            return Author::Sandbox;
        }
        let zones = self.zones.iter().filter(|(zone, _)| path.starts_with(zone));
        let authors = zones.map(|(_, author)| *author);
        authors.max().unwrap_or(Author::User)
    }

    /// Who could have made a link that takes `found` out of the zone that holds the link.
    fn author_of_links(&self, found: &Resolved) -> Author {
        if found.links.iter().any(|(link, _)| is_kept(link)) {
            return Author::Sandbox;
        }
        let is_left = |zone: &Path| {
            !found.path.starts_with(zone)
                && found.links.iter().any(|(link, _)| link.starts_with(zone))
        };
        let zones = self.zones.iter().filter(|(zone, _)| is_left(zone));
        let authors = zones.map(|(_, author)| *author);
        authors.max().unwrap_or(Author::User)
    }

    /// Where `path` leads, if only the user's links lead there.
    fn resolve_trusted(&self, path: &Path, resolver: &mut Resolver) -> Option<PathBuf> {
        let found = resolver.existing(path).ok()?;
        if self.author_of_links(&found) != Author::User {
            return None;
        }
        Some(found.path)
    }

    /// The folders of the search paths. An active conda environment counts with its libraries,
    /// which its compilers put into every `RUNPATH`.
    fn search_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for folder in self.search_paths.iter().flat_map(std::env::split_paths) {
            if folder.ends_with("bin") && folder.with_file_name("conda-meta").is_dir() {
                folders.push(folder.with_file_name("lib"));
            }
            folders.push(folder);
        }
        folders
    }

    /// Whether `path` is an entry of one of the search folders, and only the user's link if any.
    fn has_folder_in_search_path(&self, path: &Path, resolver: &mut Resolver) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return false;
        };
        let Ok(Resolved { path: folder, .. }) = resolver.existing(folder) else {
            return false;
        };
        let is_folder = |it: &PathBuf| self.resolve_trusted(it, resolver).as_ref() == Some(&folder);
        self.search_folders().iter().any(is_folder)
            && self.resolve_trusted(&folder.join(name), resolver).is_some()
    }

    /// Whether one of the search folders has the resolved `file`, or a link to it, under its name.
    fn is_in_search_path(&self, file: &Path, resolver: &mut Resolver) -> bool {
        let name = file.file_name().unwrap_or_default();
        self.search_folders().iter().any(|folder| {
            self.resolve_trusted(&folder.join(name), resolver)
                .as_deref()
                == Some(file)
        })
    }
}

/// The folder that holds the files of the resolved `program`: the one above its `bin` or the like,
/// or else its own. A folder that holds the home folder is neither.
fn installation_of(program: &Path) -> Option<PathBuf> {
    let mut folders = program.ancestors().skip(1).take(3);
    let programs = folders.find(|it| PROGRAM_FOLDERS.iter().any(|name| it.ends_with(name)));
    let candidates = [programs.and_then(Path::parent), program.parent()];
    let folder = candidates.into_iter().flatten().find(|it| !holds_home(it));
    folder.map(Path::to_owned)
}

/// The prefix of the Python whose interpreter is the resolved `file`, if it is one.
pub(crate) fn python_prefix(file: &Path) -> Option<&Path> {
    let (prefix, name) = (file.ancestors().nth(2)?, file.file_name()?);
    let landmark = prefix.join("lib").join(name).join("os.py");
    Some(prefix).filter(|prefix| landmark.is_file() && !holds_home(prefix))
}

/// Whether the resolved `file` is one that anybody can read, and is not among the user's own.
pub(crate) fn is_public(file: &Path) -> bool {
    let allows_others = |path: &Path, bit| path.metadata().is_ok_and(|it| it.mode() & bit != 0);
    let home = ancho_nss::home().map(|home| real(&home));
    let is_at_home = home.is_some_and(|home| home.parent().is_some() && file.starts_with(home));
    let user = rustix::process::geteuid();
    let is_of_another = || file.metadata().is_ok_and(|it| it.uid() != user.as_raw());
    let is_software = SOFTWARE.iter().any(|folder| file.starts_with(folder));
    !is_at_home
        && (is_software || !user.is_root() && is_of_another())
        && allows_others(file, 0o004)
        && file.ancestors().skip(1).all(|up| allows_others(up, 0o001))
}
