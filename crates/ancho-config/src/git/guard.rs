//! Protects what git would run outside the sandbox, in the repositories that a policy can write.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use ancho_policy::{Grant, Policy};

use super::index::Submodules;
use super::repository::{HOOKS, Repository, hooks_in};
use super::save::DRAFT;
use super::settings::{Settings, with_home};
use super::worktrees::Scripts;
use crate::paths::real;
use crate::protect::protect;
use crate::reach::{Reach, allow_change};

/// What in a `$GIT_DIR` holds hooks or configuration, or says where they are.
const SETTINGS: [&str; 5] = ["commondir", "config", "config.worktree", "hooks", DRAFT];
/// What in a `$GIT_COMMON_DIR` all of its checkouts write. The rest belongs to the main one.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "branches", "config.lock", "gc.log", "gc.pid", "info", "lfs", "logs", "lost-found", "objects",
    "packed-refs", "packed-refs.lock", "packed-refs.new", "refs", "reftable", "remotes", "rr-cache",
    "shallow", "shallow.lock", "svn", "worktrees",
];
/// What the main checkout's next command would act on, and must not be made for it.
#[rustfmt::skip]
const PENDING: &[&str] = &["MERGE_HEAD", "index", "modules", "rebase-apply", "rebase-merge", "sequencer"];

pub(super) struct Guard<'a> {
    policy: &'a mut Policy,
    pub(super) reach: &'a Reach,
    /// Each checkout that has been dealt with, and its `$GIT_DIR`.
    pub(super) visited: BTreeSet<(PathBuf, PathBuf)>,
    /// The hooks and scripts in the working tree, for each `$GIT_COMMON_DIR` that has any.
    pub(super) scripts: BTreeMap<PathBuf, Scripts>,
    pub(super) submodules: Submodules,
    /// The checkout in which the sandbox starts. It may have only a subfolder of that.
    pub(super) here: Option<PathBuf>,
    /// The configuration files whose harmless settings may be changed. That of a submodule comes
    /// with the checkout around it.
    pub(super) editable: BTreeMap<PathBuf, Option<PathBuf>>,
    /// The protected paths that go when a worktree is removed.
    pub(super) removable: BTreeSet<PathBuf>,
    /// The resolved paths that are protected. What lies beneath one needs nothing more.
    pub(super) protected: BTreeSet<PathBuf>,
}

impl<'a> Guard<'a> {
    pub(super) fn new(policy: &'a mut Policy, reach: &'a Reach) -> Guard<'a> {
        Guard {
            policy,
            reach,
            visited: BTreeSet::new(),
            scripts: BTreeMap::new(),
            submodules: Submodules::default(),
            here: None,
            editable: BTreeMap::new(),
            removable: BTreeSet::new(),
            protected: BTreeSet::new(),
        }
    }

    /// Protects all of `repository`, and what its settings name in the working tree.
    pub(super) fn close(&mut self, repository: &Repository) {
        if !self.visit(repository) {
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
        let settings = Settings::read(Some(repository));
        self.protect_what_is_run(repository, &settings);
        for folder in self.submodules.remember(repository, &settings) {
            self.close_submodule(&folder);
        }
    }

    /// Lets git write `repository` as far as its checkout is writable, but for its hooks and
    /// configuration.
    pub(super) fn open(&mut self, repository: &Repository) {
        if !self.visit(repository) {
            return;
        }
        let entry = repository.checkout.join(".git");
        if entry == repository.git_dir {
            self.grant_by_name(&entry);
        } else if entry.symlink_metadata().is_ok() && !self.is_movable(repository) {
            self.protect(&entry);
        }
        // If the sandbox spoils `.git`, git takes a checkout that has a `HEAD` for the repository.
        if repository.checkout != repository.git_dir && !entry.is_file() {
            self.protect(&repository.checkout.join("HEAD"));
        }
        for name in SETTINGS {
            self.protect(&repository.git_dir.join(name));
            self.protect(&repository.common_dir.join(name));
        }
        let settings = Settings::read(Some(repository));
        self.protect_what_is_run(repository, &settings);
        if !self.is_in_use(&repository.checkout) {
            return;
        }
        self.editable
            .entry(repository.common_dir.join("config"))
            .or_default();
        self.editable
            .entry(repository.git_dir.join("config.worktree"))
            .or_default();
        for worktree in repository.worktrees() {
            self.open_worktree(&worktree);
        }
        for module in repository.modules() {
            self.open_module(&module, repository);
        }
        // The folder of a submodule that is not checked out stays open, for `git submodule update`.
        for folder in self.submodules.remember(repository, &settings) {
            if let Some(submodule) = Repository::at(&real(&folder)) {
                self.open(&submodule);
            }
        }
    }

    /// Keeps the main checkout's own state from a sandbox that is in a linked worktree.
    pub(super) fn close_main_checkout(&mut self, common_dir: &Path) {
        let entries = common_dir.read_dir().into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name());
        for name in names.chain(PENDING.iter().map(Into::into)) {
            if !SHARED.iter().any(|shared| name == *shared) {
                self.protect(&common_dir.join(name));
            }
        }
    }

    fn visit(&mut self, repository: &Repository) -> bool {
        let Repository {
            checkout, git_dir, ..
        } = repository.clone();
        self.visited.insert((checkout, git_dir))
    }

    /// Whether the sandbox works in `checkout`.
    fn is_in_use(&self, checkout: &Path) -> bool {
        allow_change(self.reach.rights(checkout)) || self.here.as_deref() == Some(checkout)
    }

    fn open_worktree(&mut self, worktree: &Repository) {
        let git_dir = &worktree.git_dir;
        if !self.is_in_use(&worktree.checkout) {
            // To the sandbox its checkout seems to have gone, so git would also prune it.
            return self.protect(git_dir);
        }
        self.open(worktree);
        if self.is_movable(worktree) {
            let names = ["commondir", "config.worktree"];
            self.removable.extend(names.map(|name| git_dir.join(name)));
            self.removable.insert(git_dir.clone());
        } else {
            self.protect(&git_dir.join("gitdir"));
        }
    }

    fn open_module(&mut self, module: &Repository, superproject: &Repository) {
        if !self.is_in_use(&module.checkout) {
            return self.protect(&module.git_dir);
        }
        self.open(module);
        let top = Some(superproject.checkout.clone());
        self.editable.insert(module.git_dir.join("config"), top);
    }

    /// Whether the checkout of a worktree or a submodule may be moved and removed. Its `.git` file is
    /// then judged as a new one is.
    fn is_movable(&self, repository: &Repository) -> bool {
        let checkout = &repository.checkout;
        let entry = checkout.join(".git");
        let is_writable = |folder| allow_change(self.reach.rights(folder));
        checkout.parent().is_some_and(is_writable)
            && !entry.is_dir()
            && !entry.is_symlink()
            && !self.reach.named.contains(checkout)
            && self.here.as_ref() != Some(checkout)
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

    fn protect_what_is_run(&mut self, repository: &Repository, settings: &Settings<'_>) {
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
                    self.protect_script(&file, repository);
                }
            }
        }
    }

    fn protect_hooks(&mut self, folder: &Path, repository: &Repository) {
        if repository.checkout.starts_with(real(folder)) {
            // The folder is the working tree itself.
            for hook in HOOKS {
                self.protect_script(&folder.join(hook), repository);
            }
            return;
        }
        // husky's hooks are in `.husky/_`, and each runs the script of its name in `.husky`.
        match folder.parent() {
            Some(scripts) if folder.ends_with("_") && scripts != repository.checkout => {
                self.protect_script(scripts, repository);
            }
            _ => self.protect_script(folder, repository),
        }
        for hook in hooks_in(folder) {
            if hook.is_symlink() {
                self.protect(&hook);
            }
        }
    }

    /// Protects the file or folder `path`, and notes it if each worktree has its own.
    fn protect_script(&mut self, path: &Path, repository: &Repository) {
        self.protect(path);
        let Ok(own) = path.strip_prefix(&repository.checkout) else {
            return;
        };
        if !own.starts_with(".git")
            && !own.starts_with("..")
            && !path.starts_with(&repository.common_dir)
        {
            let scripts = self.scripts.entry(repository.common_dir.clone());
            let scripts = scripts.or_insert_with(|| Scripts {
                checkout: repository.checkout.clone(),
                paths: Vec::new(),
            });
            scripts.paths.push(
                own.components()
                    .filter(|it| *it != Component::CurDir)
                    .collect(),
            );
        }
    }

    fn close_submodule(&mut self, folder: &Path) {
        if let Some(submodule) = Repository::at(&real(folder)) {
            self.close(&submodule);
        } else if folder.read_dir().is_ok_and(|mut it| it.next().is_none()) {
            // It is not checked out. A read-only folder keeps `.git` out without a denial.
            self.protect(folder);
        } else {
            self.protect(&folder.join(".git"));
        }
    }

    /// Whether `path` is beneath something that is protected.
    pub(super) fn covers(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .any(|up| self.protected.contains(up))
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
