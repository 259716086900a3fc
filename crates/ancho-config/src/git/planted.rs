//! Tells, when a run has ended, what git will run that it would not have run before.
//!
//! Some files cannot be protected, since git itself must write them in the sandbox: the list of a
//! rebase, the index, and tracked files that look like a repository. Without the `git` profile, nor
//! is anything in a new repository.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::editor::GitEditor;
use super::guard::Guard;
use super::harmless::URLS;
use super::index::{self, Submodules};
use super::nested::Search;
use super::notice::Notice;
use super::repository::{LARGEST_TEXT, Repository, hooks_in, read};
use super::settings::{Scope, Settings, is_among};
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
    /// The working trees that are searched for repositories.
    searches: Vec<Search>,
    submodules: Submodules,
    /// The resolved paths that are protected because git runs what they hold.
    protected: BTreeSet<PathBuf>,
    /// The host's paths of the writable grants.
    writable: BTreeSet<PathBuf>,
    before: BTreeSet<GitCommand>,
    pub(super) editor: Option<Arc<GitEditor>>,
}

impl Repositories {
    /// `found` are the repositories in `tops` and `trees` now.
    pub(super) fn new(
        tops: Vec<PathBuf>,
        searches: Vec<Search>,
        guard: &Guard<'_>,
        found: Vec<Repository>,
    ) -> Repositories {
        let mut repositories = Repositories {
            tops,
            searches,
            submodules: guard.submodules.clone(),
            protected: guard.protected.clone(),
            writable: guard.reach.writable.clone(),
            ..Repositories::default()
        };
        repositories.before = repositories.commands(found);
        repositories
    }

    /// Saves what the sandbox wrote last, once it has ended. Returns the changes to git's settings
    /// that were refused, and those that deserve a look.
    pub fn finish(&self) -> Vec<Notice> {
        self.editor.iter().flat_map(|it| it.finish()).collect()
    }

    /// What git will run in these repositories that it would not when the policy was loaded.
    pub fn new_commands(&self) -> Vec<GitCommand> {
        let mut found: Vec<_> = self
            .tops
            .iter()
            .filter_map(|top| Repository::at(top))
            .collect();
        // A new repository that could run something takes a new file, and the editor sees each.
        let is_untouched = self
            .editor
            .as_ref()
            .is_some_and(|it| !it.drafts.has_changed_trees());
        let search = if is_untouched {
            Search::repositories
        } else {
            Search::repeat
        };
        found.extend(self.searches.iter().flat_map(search));
        let now = self.commands(found);
        let is_users_own = |command: &&GitCommand| {
            let mut editor = self.editor.iter();
            matches!(command.action, Action::Hook(..))
                && editor.any(|it| it.drafts.hooks.include(&command.file))
        };
        let new = now.difference(&self.before);
        new.filter(|it| !is_users_own(it)).cloned().collect()
    }

    /// What git would run in the `pending` repositories, and in those that it enters from them.
    fn commands(&self, mut pending: Vec<Repository>) -> BTreeSet<GitCommand> {
        let mut commands = BTreeSet::new();
        let mut visited = BTreeSet::new();
        while let Some(repository) = pending.pop() {
            if !visited.insert((repository.checkout.clone(), repository.git_dir.clone())) {
                continue;
            }
            let settings = Settings::read(Some(&repository));
            commands.extend(of_settings(&repository, &settings));
            commands.extend(settings.cut_short_at.as_deref().map(too_long));
            commands.extend(staged(&repository, &settings, &self.protected));
            commands.extend(of_pending_operations(&repository.git_dir));
            let folders = self.submodules.of(&repository, &settings);
            pending.extend(folders.iter().filter_map(|it| Repository::at(&real(it))));
            let others = [
                repository.worktrees(),
                repository.modules(),
                repository.remotes_at(&self.urls(&repository, &settings)),
            ];
            pending.extend(
                others
                    .into_iter()
                    .flatten()
                    .filter(|it| self.can_write(&it.git_dir)),
            );
        }
        commands
    }

    /// What git takes for the URLs of the remotes of `repository`.
    fn urls(&self, repository: &Repository, settings: &Settings<'_>) -> Vec<String> {
        let set = settings.all.iter().filter(|it| is_among(&it.name, URLS));
        let mut urls = Vec::from_iter(set.map(|it| it.value.to_string_lossy().into_owned()));
        // The name of a remote that has lost its URL is taken for a path.
        let files = self.editor.iter().flat_map(|it| it.files.values());
        let own = files.filter(|it| it.path.parent() == Some(&repository.common_dir));
        for section in own.flat_map(|it| &it.remotes) {
            if settings
                .holding()
                .all(|it| it.name != format!("{section}.url"))
            {
                urls.extend(section.strip_prefix("remote.").map(str::to_owned));
            }
        }
        // These folders are the older ways to define a remote, which git still reads.
        for folder in ["branches", "remotes"] {
            let entries = repository.common_dir.join(folder).read_dir();
            for entry in entries.into_iter().flatten().flatten() {
                let text = read(&entry.path());
                let text = String::from_utf8_lossy(&text);
                let named = text.lines().filter_map(|line| match folder {
                    "remotes" => line.strip_prefix("URL:"),
                    _ => line.split('#').next(),
                });
                urls.extend(named.map(|url| url.trim().to_owned()));
            }
        }
        urls
    }

    fn can_write(&self, path: &Path) -> bool {
        path.ancestors().any(|up| self.writable.contains(up))
            && !path.ancestors().any(|up| self.protected.contains(up))
    }
}

/// The hooks of `repository`, and the commands in its own settings.
fn of_settings(repository: &Repository, settings: &Settings<'_>) -> Vec<GitCommand> {
    let mut commands = Vec::new();
    let mut hook_folders = vec![repository.common_dir.join("hooks")];
    for setting in &settings.all {
        if setting.is("core.hooksPath") && !setting.value.is_empty() {
            hook_folders.push(repository.checkout.join(setting.path()));
        }
        // git may resolve a path differently, as through `/proc/self`, so these count too.
        let names_code = setting.is("core.hooksPath") || setting.included().is_some();
        // A checkout to another folder could write hooks.
        let leads_away = setting.is("core.worktree")
            && repository.git_dir == repository.common_dir
            && real(&repository.git_dir.join(&setting.value)) != repository.checkout;
        if setting.scope == Scope::Repository
            && (names_code || leads_away || setting.command().is_some())
        {
            let text = format!("{} = {}", setting.name, setting.value.display());
            commands.push(line(&setting.file, text));
        }
    }
    for file in hook_folders.iter().flat_map(|folder| hooks_in(folder)) {
        if let Ok(hook) = file.metadata()
            && hook.mode() & 0o111 != 0
        {
            let action = Action::Hook(hook.ino(), hook.ctime(), hook.ctime_nsec());
            commands.push(GitCommand { file, action });
        }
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::super::editable::Editable;
    use super::*;

    #[test]
    fn the_hooks_of_a_remote_that_no_setting_names_are_found() {
        let folder = tempfile::tempdir().unwrap();
        let top = real(folder.path());
        let put = |name: &str, text: &str| {
            let file = top.join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).unwrap();
            fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
        };
        put(".git/remotes/a", "URL: one\n");
        put(".git/branches/b", "two#main\n");
        let config = Editable {
            path: top.join(".git/config"),
            remotes: ["remote.origin".to_owned()].into(),
            ..Editable::default()
        };
        let mut editor = GitEditor::default();
        editor.files.insert(config.path.clone(), config);
        let repositories = Repositories {
            tops: vec![top.clone()],
            writable: [top.clone()].into(),
            editor: Some(Arc::new(editor)),
            ..Repositories::default()
        };
        for name in ["one", "two", "origin"] {
            let hook = format!("{name}/hooks/pre-receive");
            put(&format!("{name}/HEAD"), "");
            put(&hook, "");
            let found = repositories.new_commands();
            assert!(found.iter().any(|it| it.file == top.join(&hook)), "{name}");
        }
    }
}
