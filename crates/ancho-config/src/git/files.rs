//! Grants the files and programs that the user's git settings name.

use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy};

use super::repository::{Repository, hooks_in};
use super::settings::{Scope, Settings, in_config_home, is_among, with_home};
use crate::LoadError;
use crate::host::program;
use crate::paths::Resolved;
use crate::reach::{Reach, allow_change};

/// The settings that name a file or a folder which git does without if it cannot be read.
const FILES: &[&str] = &[
    "commit.template",
    "core.attributesFile",
    "core.excludesFile",
    "core.hooksPath",
    "init.templateDir",
    "mailmap.file",
];
/// The settings that name a file which git otherwise looks for in the user's configuration folder.
pub(super) const DEFAULT_FILES: [(&str, &str); 2] = [
    ("core.attributesFile", "attributes"),
    ("core.excludesFile", "ignore"),
];
/// The settings that name a file which git needs only for some commands, and then fails without.
const OCCASIONAL_FILES: &[&str] = &[
    "blame.ignoreRevsFile",
    "gpg.ssh.allowedSignersFile",
    "http.sslCAInfo",
    "http.sslCAPath",
    "http.*.sslCAInfo",
];
/// The commands whose programs are granted.
const PROGRAMS: &[&str] = &[
    "alias.*",
    "core.editor",
    "core.pager",
    "diff.*.textconv",
    "diff.external",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "interactive.diffFilter",
    "merge.*.driver",
    "pager.*",
    "sequence.editor",
];

/// Grants the files that the user's settings name for `repository`. Fails if git would do without
/// a file that only the repository names: granting it would let a repository choose what is read.
pub(super) fn grant(
    policy: &mut Policy,
    reach: &Reach,
    repository: Option<&Repository>,
) -> Result<(), LoadError> {
    let can_commit = repository.is_some_and(|it| allow_change(reach.rights(&it.git_dir)));
    for (path, scope) in files_in_use(repository) {
        let resolved = Resolved::new(&path);
        if !path.is_file() && !path.is_dir() {
            continue;
        }
        if scope == Scope::User && !reach.can_redirect(&resolved) {
            policy.grants.push(Grant::read(path).optional().additive());
        } else if can_commit && !reach.can_read(&resolved.path) {
            let target = resolved.path.display();
            let message = format!(
                "git would do without {}, which is not granted",
                path.display()
            );
            return Err(LoadError::new(message).with_help(format_args!(
                "the repository's hooks or settings name it; if you trust that, add -r {target}"
            )));
        }
    }
    Ok(())
}

/// The files and folders that git reads because of its settings, each with who named it.
fn files_in_use(repository: Option<&Repository>) -> Vec<(PathBuf, Scope)> {
    let settings = Settings::read(repository);
    let checkout = repository.map(|repository| repository.checkout.as_path());
    let mut files = Vec::new();
    let mut hooks = repository.map(|it| (it.common_dir.join("hooks"), Scope::Repository));
    for &name in FILES {
        let Some(setting) = settings.get(name) else {
            continue;
        };
        let file = match checkout {
            _ if setting.path().is_absolute() => Some((setting.path(), setting.scope)),
            Some(checkout) if !setting.value.is_empty() => {
                Some((checkout.join(setting.path()), Scope::Repository))
            }
            _ => None,
        };
        if name == "core.hooksPath" {
            hooks = file;
        } else {
            files.extend(file);
        }
    }
    for (_, name) in DEFAULT_FILES {
        files.push((in_config_home(name), Scope::User));
    }
    let mut hooks = Vec::from_iter(hooks);
    // The sandbox may make a repository, or switch to a branch, for which other settings hold.
    for setting in settings.all.iter().filter(|it| it.scope == Scope::User) {
        let (name, path) = (&setting.name, setting.path());
        if setting.is("core.hooksPath") && path.is_absolute() {
            hooks.push((path, Scope::User));
        } else if is_among(name, FILES) || is_among(name, OCCASIONAL_FILES) {
            files.extend(path.is_absolute().then_some((path, Scope::User)));
        } else if is_among(name, PROGRAMS) {
            let first = setting.command().and_then(|words| words.into_iter().next());
            let path = first.and_then(|word| find_program(&with_home(&word)));
            files.extend(path.map(|path| (path, Scope::User)));
        }
    }
    for (folder, scope) in hooks {
        let links = hooks_in(&folder).into_iter().filter(|it| it.is_symlink());
        files.extend(links.map(|link| (link, scope)));
        files.push((folder, scope));
    }
    for setting in settings
        .holding()
        .filter(|it| it.scope == Scope::Repository)
    {
        files.extend(setting.included().map(|file| (file, Scope::Repository)));
    }
    files
}

/// The program that a shell would run for `word`, unless that depends on the working directory.
fn find_program(word: &Path) -> Option<PathBuf> {
    match word.components().count() {
        // Every sandbox has the system's programs.
        1 => program(word.as_os_str()).filter(|path| !path.starts_with("/usr/bin")),
        _ => Some(word.to_owned()).filter(|path| path.is_absolute() && path.is_file()),
    }
}
