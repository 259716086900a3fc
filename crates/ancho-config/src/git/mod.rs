//! git, which runs what a repository's hooks and settings name, later and outside the sandbox.
//!
//! Nothing here starts git, since that would run those very things.

mod around;
mod copies;
mod document;
mod drafts;
mod editable;
mod editor;
mod files;
mod guard;
mod harmless;
mod hooks;
mod ignored;
pub(crate) mod index;
mod inherit;
mod layout;
mod nested;
mod notice;
mod planted;
mod pointers;
mod repository;
mod save;
mod settings;
mod stamp;
pub(crate) mod syntax;
mod tokens;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ancho_policy::{Map, Pattern, Policy, Rights};

use self::drafts::Drafts;
use self::editable::Editable;
use self::editor::GitEditor;
use self::guard::Guard;
pub(crate) use self::inherit::parameters;
use self::layout::Layout;
use self::nested::Search;
pub use self::notice::Notice;
pub use self::planted::{GitCommand, Repositories};
use self::repository::{Repository, folders_in};
use self::save::DRAFT;
use self::settings::{Scope, Settings};
use crate::LoadError;
use crate::paths::real;
use crate::reach::{Reach, allow_change};

/// Protects what git would run in the checkouts that `policy` can write, but opens their
/// repositories for work, and hands over the user's settings. This is the `git` profile.
pub(crate) fn open(
    policy: &mut Policy,
    reach: &Reach,
    has_own_home: bool,
) -> Result<Repositories, LoadError> {
    let mut tops = writable_folders(reach);
    let start = real(policy.directory.as_deref().unwrap_or(Path::new(".")));
    let here = Repository::around(&start);
    let mut borrowed = None;
    if let Some(here) = &here {
        if here.git_dir != here.common_dir && !allow_change(reach.rights(&here.common_dir)) {
            borrowed = Some(&here.common_dir);
        }
        around::grant(policy, reach, here, &start);
    }
    let reach = &Reach::of(policy);
    let mut editor = GitEditor::default();
    files::grant(policy, reach, here.as_ref())?;
    inherit::hand_over(
        policy,
        reach,
        here.as_ref(),
        has_own_home,
        &mut editor.copies,
    )?;

    let mut guard = Guard::new(policy, reach);
    // The user's settings decide what the profile grants.
    for file in settings::user_files() {
        guard.protect(&file);
    }
    let users_settings = Settings::read(None);
    for file in users_settings
        .all
        .iter()
        .filter_map(|setting| setting.included())
    {
        guard.protect(&file);
    }
    if let Some(here) = here
        .as_ref()
        .filter(|it| allow_change(reach.rights(&it.git_dir)))
    {
        guard.here = Some(here.checkout.clone());
        borrowed.inspect(|common_dir| guard.close_main_checkout(common_dir));
        if allow_change(reach.rights(&here.checkout)) {
            tops.insert(here.checkout.clone());
        }
        guard.open(here);
    }
    let (mut repositories, mut found) = open_all(&mut guard, tops);
    found.extend(here.clone());
    editor.drafts = Arc::new(Drafts::new(layout(&guard), &users_settings));

    for path in guard.removable.iter().filter(|path| !guard.covers(path)) {
        if !reach.named.contains(path) && allow_change(reach.rights(path)) {
            editor.removable.extend(reach.names(path));
        }
    }
    let mut editable = std::mem::take(&mut guard.editable);
    editable.retain(|file, _| !guard.covers(file) && allow_change(reach.rights(file)));
    for file in configuration_files(found).union(&editable.keys().cloned().collect()) {
        // A grant that names the file shows it as it is.
        if !reach.named.contains(file) && reach.rights(file).contains(Rights::READ) {
            add_file(policy, reach, &mut editor, file, &editable)?;
        }
    }
    let editor = Arc::new(editor);
    repositories.editor = Some(editor.clone());
    policy.editor = Some(editor);
    Ok(repositories)
}

/// The writable folders, and the repositories that `guard` has found, by the sandbox's paths.
fn layout(guard: &Guard<'_>) -> Layout {
    let reach = guard.reach;
    let mut layout = Layout::default();
    for path in &reach.writable {
        if path.is_dir() {
            layout.trees.extend(reach.names(path));
        }
        layout.named.extend(reach.names(path));
    }
    for (checkout, git_dir) in &guard.visited {
        let common_dir = Repository::new(checkout, git_dir.clone()).common_dir;
        layout.checkouts.extend(reach.names(checkout));
        layout.git_dirs.extend(reach.names(git_dir));
        layout.git_dirs.extend(reach.names(&common_dir));
    }
    for (common_dir, scripts) in &guard.scripts {
        let names = reach.names(common_dir).into_iter();
        layout
            .scripts
            .extend(names.map(|name| (name, scripts.clone())));
    }
    layout
}

/// The configuration files of the `pending` repositories, their worktrees and their submodules.
fn configuration_files(mut pending: Vec<Repository>) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    let mut included = BTreeSet::new();
    while let Some(repository) = pending.pop() {
        if files.insert(repository.git_dir.join("config.worktree")) {
            pending.extend(repository.modules());
            included.extend(untracked_includes(&repository));
        }
        if files.insert(repository.common_dir.join("config")) {
            let common_dir = &repository.common_dir;
            pending.push(Repository::new(common_dir, common_dir.clone()));
            pending.extend(repository.worktrees());
        }
    }
    &files | &included
}

/// The files that the settings of `repository` include. A tracked one is left out: its text is in
/// the history too, and git would take a copy in its place for a change, and commit it.
fn untracked_includes(repository: &Repository) -> Vec<PathBuf> {
    let settings = Settings::read(Some(repository));
    let own = (settings.all.iter()).filter(|it| it.scope == Scope::Repository);
    let mut files = Vec::from_iter(own.filter_map(|it| Some(real(&it.included()?))));
    if !files.is_empty() {
        let tracked = index::select(repository, &settings, |entry| {
            Some(repository.checkout.join(entry.path)).filter(|file| files.contains(file))
        });
        files.retain(|file| !tracked.contains(file));
    }
    files
}

/// Covers the configuration `file` with a copy if it holds a credential, and has `editor` save
/// changes to it if it is `editable`.
fn add_file(
    policy: &mut Policy,
    reach: &Reach,
    editor: &mut GitEditor,
    file: &Path,
    editable: &BTreeMap<PathBuf, Option<PathBuf>>,
) -> Result<(), LoadError> {
    let text = repository::read(file);
    let names = syntax::parse(&text).into_iter().map(|(name, _)| name);
    let remotes = names.filter(|name| name.starts_with("remote."));
    let remotes: BTreeSet<_> = remotes
        .map(|it| document::split(&it).0.to_owned())
        .collect();
    let shown = tokens::without_credentials(&text);
    // git follows a link in the file's place.
    let file = &real(file);
    for inside in reach.names(file) {
        let mut copy = None;
        if let Some(settings) = &shown
            && policy.maps.iter().all(|map| map.inside != inside)
        {
            let (outside, opened) = editor.copies.add(&document::render(settings))?;
            copy = Some(Mutex::new((opened, settings.clone())));
            policy
                .denials
                .push(Pattern::literal(inside.with_file_name(DRAFT)));
            let inside = inside.clone();
            policy.maps.push(Map { inside, outside });
        }
        if let Some(superproject) = editable.get(file) {
            let editable = Editable {
                path: file.clone(),
                superproject: superproject.clone(),
                remotes: remotes.clone(),
                copy,
                is_new: false,
            };
            editor.files.insert(inside, editable);
        }
    }
    Ok(())
}

/// The nearest repository at or above each of `folders`.
fn enclosing(folders: &BTreeSet<PathBuf>) -> Vec<Repository> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for folder in folders {
        let mut unseen = folder.ancestors().take_while(|up| seen.insert(*up));
        found.extend(unseen.find_map(Repository::at));
    }
    found
}

fn writable_folders(reach: &Reach) -> BTreeSet<PathBuf> {
    let folders = reach.writable.iter().filter(|path| path.is_dir());
    folders.cloned().collect()
}

/// Protects the repositories of the checkouts that `policy` can write, and what git would run there.
pub(crate) fn close(policy: &mut Policy, reach: &Reach) -> Repositories {
    let mut tops = writable_folders(reach);
    let mut guard = Guard::new(policy, reach);
    let mut open = Vec::new();
    for repository in enclosing(&tops) {
        let entry = repository.checkout.join(".git");
        let is_open = if tops.contains(&repository.checkout) {
            reach.writable.contains(&entry)
        } else {
            allow_change(reach.rights(&entry))
        };
        if is_open {
            tops.insert(repository.checkout.clone());
            open.push(repository);
        } else {
            tops.remove(&repository.checkout);
            guard.close(&repository);
        }
    }
    Repositories::new(Vec::from_iter(tops), Vec::new(), &guard, open)
}

/// Returns the repositories that were found too.
fn open_all(guard: &mut Guard<'_>, tops: BTreeSet<PathBuf>) -> (Repositories, Vec<Repository>) {
    let mut found = enclosing(&tops);
    let mut trees: Vec<PathBuf> = Vec::new();
    for top in &tops {
        let is_in_checkout = found.iter().any(|it| top.starts_with(&it.checkout));
        let is_in_repository = found.iter().any(|it| top.starts_with(&it.common_dir));
        if is_in_checkout && !is_in_repository && !trees.iter().any(|it| top.starts_with(it)) {
            trees.push(top.clone());
        }
    }
    // A folder of projects may be as large as a home, so only those right in it are looked for.
    let is_plain = |top: &&PathBuf| {
        found
            .iter()
            .all(|it| !top.starts_with(&it.checkout) && !top.starts_with(&it.common_dir))
    };
    let projects = tops.iter().filter(is_plain).flat_map(|top| folders_in(top));
    let projects = Vec::from_iter(projects.filter_map(|folder| Repository::at(&folder)));
    found.extend(projects);
    let mut tops = Vec::from_iter(tops);
    tops.extend(found.iter().map(|repository| repository.checkout.clone()));
    let searches = Vec::from_iter(trees.iter().map(|tree| Search::of(tree)));
    found.extend(searches.iter().flat_map(Search::repositories));
    // A bare repository in a working tree is tracked data as a rule, which git must be able to
    // check out. Changes to it are reported.
    for repository in found.iter().filter(|it| it.checkout != it.git_dir) {
        guard.open(repository);
    }
    // A push runs the hooks of a remote that is a folder.
    let mut remotes = Vec::from_iter(found.iter().flat_map(Repository::local_remotes));
    remotes.extend(tops.iter().filter_map(|top| Repository::bare(top)));
    for remote in remotes {
        let mut opened = guard.visited.iter();
        let is_new = opened.all(|(_, git_dir)| !git_dir.starts_with(&remote.git_dir));
        if is_new && allow_change(guard.reach.rights(&remote.git_dir)) {
            guard.open(&remote);
        }
    }
    (
        Repositories::new(tops, searches, guard, found.clone()),
        found,
    )
}

/// The value of `${git:PART}`.
pub(crate) fn find(part: &str) -> Option<OsString> {
    let repository = Repository::here();
    if part == "excludes" {
        // The repository's own settings could name any file.
        let settings = Settings::read(repository.as_ref());
        let mut of_user = settings.holding().filter(|it| it.scope == Scope::User);
        let path = of_user.rfind(|it| it.is("core.excludesFile"))?.path();
        return Some(path).filter(|path| path.is_absolute()).map(Into::into);
    }
    let repository = repository?;
    if let Some((side @ ("inner" | "outer"), name)) = part.split_once('/') {
        // A link that leads out may have been planted, so it must not earn its target a grant.
        let path = repository.git_dir.join(name);
        let is_within = |real: &Path| {
            real.starts_with(&repository.git_dir) || real.starts_with(&repository.checkout)
        };
        let is_inner = path.canonicalize().is_ok_and(|real| is_within(&real));
        let is_wanted = is_inner == (side == "inner");
        return is_wanted.then(|| path.into());
    }
    let path = match part {
        "checkout" => repository.checkout,
        "outside-dir" if repository.is_outside() => repository.git_dir,
        "outside-common" if repository.is_outside() => repository.common_dir,
        "link" if repository.is_outside() => repository.checkout.join(".git"),
        _ => return None,
    };
    Some(path.into())
}
