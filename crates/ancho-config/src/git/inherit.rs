//! Hands a sandbox some of the user's git settings, and the files that they name, without the
//! configuration files themselves, which may hold credentials.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy};

use super::repository::{Repository, hooks_in};
use super::settings::{Scope, Setting, Settings, in_config_home, with_home};
use crate::LoadError;
use crate::host::{is_public, may_hold_credential, program};
use crate::paths::Resolved;
use crate::reach::{Reach, allow_change};

/// The settings that name a file or a folder which git does without if it cannot be read.
const FILES: [&str; 6] = [
    "commit.template",
    "core.attributesFile",
    "core.excludesFile",
    "core.hooksPath",
    "init.templateDir",
    "mailmap.file",
];
/// The settings that name a file which git otherwise looks for in the user's configuration folder.
const DEFAULT_FILES: [(&str, &str); 2] = [
    ("core.attributesFile", "attributes"),
    ("core.excludesFile", "ignore"),
];
/// The commands that make what git stores or checks out.
const CONVERTERS: [&str; 4] = [
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "merge.*.driver",
];

/// The value of `${gitconfig:NAME NAME=VALUE...}`: those settings, in the form in which git hands
/// `-c` to its children. A name without a value gets those that git would find outside.
pub(crate) fn parameters(names: &str) -> OsString {
    let repository = Repository::here();
    let settings = Settings::read(repository.as_ref());
    let is_own_file_hidden = repository
        .as_ref()
        .is_some_and(|it| it.is_outside() && !is_public(&it.common_dir.join("config")));
    let is_hidden = |setting: &Setting| setting.scope == Scope::User || is_own_file_hidden;
    let patterns = || names.split_whitespace().filter(|name| !name.contains('='));
    let is_wanted = |setting: &&Setting| patterns().any(|pattern| setting.is(pattern));
    let wanted: Vec<_> = settings.holding().filter(is_wanted).collect();
    let hidden = wanted.iter().filter(|setting| is_hidden(setting));
    let hidden: BTreeSet<_> = hidden.map(|setting| &setting.name).collect();

    let mut parameters = Parameters(Vec::new());
    for (name, file) in DEFAULT_FILES {
        // The sandbox does not get `XDG_CONFIG_HOME`.
        let file = in_config_home(file);
        if patterns().any(|it| it == name) && settings.get(name).is_none() && file.exists() {
            parameters.add(name, &file);
        }
    }
    // These override every file, so the repository's value must follow the user's.
    for setting in wanted.iter().filter(|it| hidden.contains(&it.name)) {
        if is_hidden(setting) && is_withheld(setting) {
            let complaint = "echo 'ancho: a command in your git settings is withheld, as it may \
                hold a secret; put it in a script, and name that there' >&2; false";
            parameters.add(&setting.name, complaint);
        } else {
            parameters.add(&setting.name, &setting.value);
        }
    }
    parameters.require_filters(&wanted);
    for (name, value) in names.split_whitespace().filter_map(|it| it.split_once('=')) {
        parameters.add(name, value);
    }
    OsString::from_vec(parameters.0)
}

/// Whether `setting` is a command with an argument that could be a secret, as in
/// `sed s/hunter2/XXX/`: one that is neither a plain word nor a file.
fn is_withheld(setting: &Setting) -> bool {
    let is_plain = |word: &OsString| {
        let is_in_word = |byte: &u8| byte.is_ascii_alphabetic() || b"-_.%".contains(byte);
        with_home(word).is_file()
            || word.as_bytes().iter().all(is_in_word)
                && !may_hold_credential(&word.to_string_lossy())
    };
    let Some(words) = setting.command() else {
        return false;
    };
    let sets_variable = |word: &OsString| word.as_bytes().contains(&b'=');
    words.first().is_some_and(sets_variable) || !words.iter().skip(1).all(is_plain)
}

/// The text of `GIT_CONFIG_PARAMETERS`.
struct Parameters(Vec<u8>);

impl Parameters {
    fn add(&mut self, name: &str, value: impl AsRef<OsStr>) {
        if !self.0.is_empty() {
            self.0.push(b' ');
        }
        self.0.push(b'\'');
        for byte in [name.as_bytes(), b"=", value.as_ref().as_bytes()].concat() {
            match byte {
                b'\'' => self.0.extend(br"'\''"),
                byte => self.0.push(byte),
            }
        }
        self.0.push(b'\'');
    }

    /// git stores a file as it is when a filter fails, unless the filter is required. In a sandbox
    /// a filter may fail for want of a grant, so each is made required, and must then go both ways.
    fn require_filters(&mut self, settings: &[&Setting]) {
        let filters = settings.iter().filter(|setting| setting.is("filter.*"));
        let filters = filters.filter_map(|setting| Some(setting.name.rsplit_once('.')?.0));
        for filter in filters.collect::<BTreeSet<_>>() {
            let value = |key: &str| {
                let name = format!("{filter}.{key}");
                let last = settings.iter().rfind(|setting| setting.name == name);
                last.map_or(OsStr::new(""), |setting| &setting.value)
            };
            let has_command = ["clean", "smudge", "process"].map(|key| !value(key).is_empty());
            if value("required") == "true" || !has_command.contains(&true) {
                continue;
            }
            self.add(&format!("{filter}.required"), "true");
            for key in ["clean", "smudge"] {
                if value(key).is_empty() && value("process").is_empty() {
                    self.add(&format!("{filter}.{key}"), "cat");
                }
            }
        }
    }
}

/// Grants the files that the user's settings name for `repository`. Fails if git would do without
/// a file that only the repository names: granting it would let a repository choose what is read.
pub(super) fn grant_files(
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
    for name in FILES {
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
    if let Some((folder, scope)) = hooks {
        let links = hooks_in(&folder).into_iter().filter(|it| it.is_symlink());
        files.extend(links.map(|link| (link, scope)));
        files.push((folder, scope));
    }
    for setting in settings.holding() {
        if setting.scope == Scope::Repository {
            files.extend(setting.included().map(|file| (file, Scope::Repository)));
        } else if CONVERTERS.iter().any(|name| setting.is(name)) {
            let first = setting.command().and_then(|words| words.into_iter().next());
            let path = first.and_then(|word| find_program(&with_home(&word)));
            files.extend(path.map(|path| (path, Scope::User)));
        }
    }
    files
}

/// The program that a shell would run for `word`, unless that depends on the working directory.
fn find_program(word: &Path) -> Option<PathBuf> {
    match word.components().count() {
        1 => program(word.as_os_str()),
        _ => Some(word.to_owned()).filter(|path| path.is_absolute() && path.is_file()),
    }
}
