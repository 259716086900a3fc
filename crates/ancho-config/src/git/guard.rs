//! Protects what git would run outside the sandbox, in the repositories that a policy can write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy};

use super::index::submodules;
use super::repository::{HOOKS, Repository, hooks_in};
use super::settings::{Settings, with_home};
use crate::paths::real;
use crate::protect::protect;
use crate::reach::{Reach, allow_change};

/// What in a `$GIT_DIR` holds hooks or configuration, or says where they are.
const SETTINGS: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];
/// The same for other checkouts of the repository. These matter only where they exist.
const OTHER_CHECKOUTS: [&str; 3] = ["gitdir", "modules", "worktrees"];

pub(super) struct Guard<'a> {
    policy: &'a mut Policy,
    reach: &'a Reach,
    /// The checkouts that have been dealt with.
    visited: BTreeSet<PathBuf>,
    /// The resolved paths that are protected. What lies beneath one needs nothing more.
    pub(super) protected: BTreeSet<PathBuf>,
}

impl<'a> Guard<'a> {
    pub(super) fn new(policy: &'a mut Policy, reach: &'a Reach) -> Guard<'a> {
        Guard {
            policy,
            reach,
            visited: BTreeSet::new(),
            protected: BTreeSet::new(),
        }
    }

    /// Protects all of `repository`, and what its settings name in the working tree.
    pub(super) fn close(&mut self, repository: &Repository) {
        if !self.visited.insert(repository.checkout.clone()) {
            return;
        }
        let entry = repository.checkout.join(".git");
        if self.reach.writable.contains(&repository.checkout) && !entry.is_symlink() {
            // The planner protects the `.git` at the top of a grant.
            self.protected.insert(entry);
        } else {
            self.protect(&entry);
        }
        self.protect(&repository.common_dir);
        self.protect(&repository.git_dir);
        self.protect_what_is_run(repository);
    }

    /// Lets git write `repository` as far as its checkout is writable, but for its hooks and
    /// configuration.
    pub(super) fn open(&mut self, repository: &Repository) {
        if !self.visited.insert(repository.checkout.clone()) {
            return;
        }
        let entry = repository.checkout.join(".git");
        if entry == repository.git_dir {
            self.grant_by_name(&entry);
        } else {
            self.protect(&entry);
        }
        for name in SETTINGS {
            self.protect(&repository.git_dir.join(name));
            self.protect(&repository.common_dir.join(name));
        }
        for name in OTHER_CHECKOUTS {
            let path = repository.git_dir.join(name);
            if path.exists() {
                self.protect(&path);
            }
        }
        self.protect_what_is_run(repository);
    }

    /// Repeats, in grants that name `folder`, the privileges that it gets from above.
    fn grant_by_name(&mut self, folder: &Path) {
        for name in self.reach.names(folder) {
            let place = self.reach.authority.at(&name);
            if allow_change(place.rights()) {
                for held in place.held() {
                    self.policy.grants.push(Grant::new(&name, held.clone()));
                }
            }
        }
    }

    fn protect_what_is_run(&mut self, repository: &Repository) {
        let settings = Settings::read(Some(repository));
        // These may be links into the working tree.
        self.protect(&repository.common_dir.join("config"));
        self.protect_hooks(&repository.common_dir.join("hooks"), repository);
        // A condition that does not hold now may hold later, so every setting counts.
        for setting in &settings.all {
            if setting.is("core.hooksPath") && !setting.value.is_empty() {
                self.protect_hooks(&repository.checkout.join(setting.path()), repository);
            }
            if let Some(file) = setting.included() {
                self.protect(&file);
            }
            // A command may name its script as the program, or as an interpreter's argument. An
            // alias runs only when it is asked for, as a makefile does.
            let words = setting.command().filter(|_| !setting.is("alias.*"));
            for (position, word) in words.iter().flatten().enumerate() {
                let file = repository.checkout.join(with_home(word));
                let is_script = match position {
                    0 => word.as_encoded_bytes().contains(&b'/'),
                    _ => file.is_file(),
                };
                if is_script {
                    self.protect(&file);
                }
            }
        }
        for folder in submodules(repository, &settings) {
            self.protect_submodule(&folder);
        }
    }

    fn protect_hooks(&mut self, folder: &Path, repository: &Repository) {
        if repository.checkout.starts_with(real(folder)) {
            // The folder is the working tree itself.
            for hook in HOOKS {
                self.protect(&folder.join(hook));
            }
            return;
        }
        // husky's hooks are in `.husky/_`, and each runs the script of its name in `.husky`.
        match folder.parent() {
            Some(scripts) if folder.ends_with("_") && scripts != repository.checkout => {
                self.protect(scripts);
            }
            _ => self.protect(folder),
        }
        for hook in hooks_in(folder) {
            if hook.is_symlink() {
                self.protect(&hook);
            }
        }
    }

    fn protect_submodule(&mut self, folder: &Path) {
        if let Some(submodule) = Repository::at(&real(folder)) {
            self.close(&submodule);
        } else if folder.read_dir().is_ok_and(|mut it| it.next().is_none()) {
            // It is not checked out. A read-only folder keeps `.git` out without a denial.
            self.protect(folder);
        } else {
            self.protect(&folder.join(".git"));
        }
    }

    /// Protects `path`, unless a folder above it is protected: a grant that names that folder then
    /// opens all that it holds.
    pub(super) fn protect(&mut self, path: &Path) {
        let is_link = path.is_symlink();
        let folder = path.parent().unwrap_or(path);
        // The protected paths are resolved, so one that is found among them needs no resolving.
        if !is_link
            && path.file_name().is_some()
            && (self.protected.contains(path) || self.protected.contains(folder))
        {
            return;
        }
        let is_covered = |path: &Path| path.ancestors().any(|up| self.protected.contains(up));
        let target = real(path);
        if !is_covered(&target) || is_link && !is_covered(&real(folder)) {
            protect(self.policy, self.reach, path);
            self.protected.insert(target);
        }
    }
}
