//! Tells, when a run has ended, what git will run that it would not have run before.
//!
//! Some files cannot be protected, since git itself must write them in the sandbox: the list of a
//! rebase, and everything in a new repository.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::index::{self, submodules};
use super::nested;
use super::repository::{LARGEST_TEXT, Repository, hooks_in, read};
use super::settings::{Scope, Settings};
use super::syntax;
use crate::error::printable;
use crate::paths::real;

/// The merge strategies that are part of git. For any other it runs `git-merge-NAME`.
const STRATEGIES: [&str; 6] = ["octopus", "ort", "ours", "recursive", "resolve", "subtree"];

/// Something that git will run outside the sandbox. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitCommand {
    /// The hook, or the file that holds the command.
    file: PathBuf,
    action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    /// The inode and the `ctime`, by which a hook that was changed differs from what it was.
    Hook(u64, i64, i64),
    Line(String),
    /// The object that the index has for a file which is protected in the working tree.
    Staged(Vec<u8>),
    /// The file is too long to be read to its end.
    Unknown,
}

impl fmt::Display for GitCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = printable(self.file.display());
        match &self.action {
            Action::Hook(..) => write!(f, "git will run the hook {file}"),
            Action::Staged(_) => write!(
                f,
                "git has staged another version of the read-only {file}, and will run it once it is checked out"
            ),
            Action::Unknown => write!(
                f,
                "git will run what {file} says, which is too long to check"
            ),
            Action::Line(line) => write!(f, "git will run `{}`, from {file}", printable(line)),
        }
    }
}

/// The places where a sandbox can write a repository, and what git would run there at the start.
#[derive(Clone, Debug, Default)]
pub struct Repositories {
    /// The folders whose own `.git` is looked at.
    tops: Vec<PathBuf>,
    /// The folders that are searched for repositories.
    trees: Vec<PathBuf>,
    /// The resolved paths that are protected because git runs what they hold.
    protected: BTreeSet<PathBuf>,
    before: BTreeSet<GitCommand>,
}

impl Repositories {
    /// `found` are the repositories in `tops` and `trees` now.
    pub(super) fn new(
        tops: Vec<PathBuf>,
        trees: Vec<PathBuf>,
        protected: BTreeSet<PathBuf>,
        found: Vec<Repository>,
    ) -> Repositories {
        Repositories {
            before: commands(found, &protected),
            tops,
            trees,
            protected,
        }
    }

    /// What git will run in these repositories that it would not when the policy was loaded.
    pub fn new_commands(&self) -> Vec<GitCommand> {
        let mut found: Vec<_> = self
            .tops
            .iter()
            .filter_map(|top| Repository::at(top))
            .collect();
        for tree in &self.trees {
            found.extend(nested::repositories(tree));
        }
        let now = commands(found, &self.protected);
        now.difference(&self.before).cloned().collect()
    }
}

/// What git would run in the `pending` repositories and their submodules.
fn commands(mut pending: Vec<Repository>, protected: &BTreeSet<PathBuf>) -> BTreeSet<GitCommand> {
    let mut commands = BTreeSet::new();
    let mut visited = BTreeSet::new();
    while let Some(repository) = pending.pop() {
        if !visited.insert((repository.checkout.clone(), repository.git_dir.clone())) {
            continue;
        }
        let settings = Settings::read(Some(&repository));
        let mut hook_folders = vec![repository.common_dir.join("hooks")];
        for setting in &settings.all {
            if setting.is("core.hooksPath") && !setting.value.is_empty() {
                hook_folders.push(repository.checkout.join(setting.path()));
            }
            // git may resolve a path differently, as through `/proc/self`, so these count too.
            let names_code = setting.is("core.hooksPath") || setting.included().is_some();
            if setting.scope == Scope::Repository && (names_code || setting.command().is_some()) {
                let text = format!("{} = {}", setting.name, setting.value.display());
                commands.insert(line(&setting.file, text));
            }
        }
        for file in hook_folders.iter().flat_map(|folder| hooks_in(folder)) {
            if let Ok(hook) = file.metadata()
                && hook.mode() & 0o111 != 0
            {
                let action = Action::Hook(hook.ino(), hook.ctime(), hook.ctime_nsec());
                commands.insert(GitCommand { file, action });
            }
        }
        commands.extend(settings.cut_short_at.as_deref().map(too_long));
        commands.extend(staged(&repository, &settings, protected));
        commands.extend(of_pending_operations(&repository.git_dir));
        let folders = submodules(&repository, &settings);
        pending.extend(folders.iter().filter_map(|it| Repository::at(&real(it))));
    }
    commands
}

fn line(file: &Path, text: String) -> GitCommand {
    GitCommand {
        file: file.to_owned(),
        action: Action::Line(text),
    }
}

/// What the index of `repository` has for the `protected` files of its working tree.
fn staged(
    repository: &Repository,
    settings: &Settings<'_>,
    protected: &BTreeSet<PathBuf>,
) -> Vec<GitCommand> {
    let within = protected
        .iter()
        .map(|it| it.strip_prefix(&repository.checkout));
    let mut tracked: Vec<&Path> = within.flatten().collect();
    // git tracks nothing in a `.git`.
    tracked.retain(|path| !path.iter().any(|name| name == ".git"));
    if tracked.is_empty() {
        return Vec::new();
    }
    index::select(repository, settings, |entry| {
        if entry.is_submodule() || !tracked.iter().any(|it| entry.path.starts_with(it)) {
            return None;
        }
        Some(GitCommand {
            file: repository.checkout.join(entry.path),
            action: Action::Staged(entry.object.to_vec()),
        })
    })
}

fn too_long(file: &Path) -> GitCommand {
    GitCommand {
        file: file.to_owned(),
        action: Action::Unknown,
    }
}

/// What `git rebase --continue` or `git cherry-pick --continue` would run.
fn of_pending_operations(git_dir: &Path) -> Vec<GitCommand> {
    let text_of = |file: &Path| String::from_utf8_lossy(&read(file)).into_owned();
    let mut commands = Vec::new();
    let list = git_dir.join("rebase-merge/git-rebase-todo");
    for step in text_of(&list).lines() {
        if let Some(("exec" | "x", command)) = step.trim().split_once([' ', '\t']) {
            commands.push(line(&list, command.trim().to_owned()));
        }
    }
    let of_rebase = git_dir.join("rebase-merge/strategy");
    let mut strategies = vec![(text_of(&of_rebase).trim().to_owned(), &of_rebase)];
    let of_sequence = git_dir.join("sequencer/opts");
    for (name, value) in syntax::parse(&read(&of_sequence)) {
        if name == "options.strategy" {
            strategies.push((value.display().to_string(), &of_sequence));
        }
    }
    for file in [&list, &of_rebase, &of_sequence] {
        if file
            .metadata()
            .is_ok_and(|it| it.len() > LARGEST_TEXT as u64)
        {
            commands.push(too_long(file));
        }
    }
    for (strategy, file) in strategies {
        if !strategy.is_empty() && !STRATEGIES.contains(&strategy.as_str()) {
            commands.push(line(file, format!("git-merge-{strategy}")));
        }
    }
    commands
}
