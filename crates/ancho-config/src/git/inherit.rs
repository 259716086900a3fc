//! Hands a sandbox some of the user's git settings in a file of their own. The user's files stay
//! hidden, since they may hold credentials.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use ancho_policy::{Grant, Policy, Rights};

use super::copies::Copies;
use super::document::{self, Pair};
use super::files::DEFAULT_FILES;
use super::repository::Repository;
use super::settings::{Scope, Setting, Settings, in_config_home, is_among, with_home};
use super::tokens;
use crate::LoadError;
use crate::host::may_hold_credential;
use crate::paths::real;
use crate::reach::Reach;

/// The settings that come in. Those about credentials, mail and other tools do not.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "add.*", "advice.*", "alias.*", "am.*", "apply.*", "author.*", "blame.*", "branch.*",
    "checkout.*", "clean.*", "clone.*", "color.*", "column.*", "commit.*", "committer.*",
    "delta.*", "diff.*", "feature.*", "fetch.*", "filter.*", "format.*", "fsck.*", "gc.*", "gpg.*",
    "grep.*", "help.autoCorrect", "hook.*", "i18n.*", "index.*", "init.*", "interactive.*",
    "log.*", "mailmap.*", "merge.*", "notes.*", "pack.*", "pager.*", "pretty.*", "protocol.*",
    "pull.*", "push.*", "rebase.*", "receive.deny*", "receive.fsck*", "remote.pushDefault",
    "rerere.*", "revert.*", "safe.*", "sequence.editor", "stash.*", "status.*", "submodule.*",
    "tag.*", "trailer.*", "transfer.*", "url.*", "user.*", "versionsort.*", "worktree.*",
    "core.abbrev", "core.attributesFile", "core.autocrlf", "core.checkRoundtripEncoding",
    "core.commentChar", "core.commentString", "core.editor", "core.eol", "core.excludesFile",
    "core.fileMode", "core.hooksPath", "core.ignoreCase", "core.notesRef", "core.pager",
    "core.protectHFS", "core.protectNTFS", "core.quotePath", "core.safecrlf",
    "core.sharedRepository", "core.symlinks", "core.untrackedCache", "core.useReplaceRefs",
    "core.whitespace", "http.postBuffer", "http.version", "http.sslCAInfo", "http.sslCAPath",
    "http.*.sslCAInfo",
];
/// The commands that make what git stores or checks out, which is how secrets are kept out of it.
const CONVERTERS: &[&str] = &["filter.*", "merge.*.driver", "diff.*.textconv"];
const COMPLAINT: &str = "echo 'ancho: a command in your git settings is withheld, as it may hold \
    a secret; put it in a script, and name that there' >&2; false";

/// Writes the user's settings to `copies`, and has git read them there.
pub(super) fn hand_over(
    policy: &mut Policy,
    reach: &Reach,
    repository: Option<&Repository>,
    has_own_home: bool,
    copies: &mut Copies,
) -> Result<(), LoadError> {
    let mut pairs = Vec::new();
    for (name, file) in DEFAULT_FILES {
        // The sandbox may have another home, and does not get `XDG_CONFIG_HOME`.
        let file = in_config_home(file);
        if file.exists() {
            pairs.push((name.to_owned(), file.into()));
        }
    }
    let mut settings = Settings::read(repository).all;
    require_filters(policy, &settings);
    settings.retain(|it| it.scope == Scope::User && !it.is_from_environment());
    for group in settings.chunk_by(|a, b| a.conditions == b.conditions) {
        let mut own: Vec<Pair> = group.iter().filter_map(passed).collect();
        // git decides each condition again, for whichever repository it is in.
        for condition in group[0].conditions.iter().rev() {
            if !own.is_empty() {
                let (file, _) = copies.add(&document::render(&own))?;
                let include = (format!("includeIf.{condition}.path"), file.into());
                own = Vec::from_iter(tokens::shown(&include));
            }
        }
        pairs.extend(own);
    }
    if pairs.is_empty() {
        return Ok(());
    }
    let (file, _) = copies.add(&document::render(&pairs))?;
    let folder = copies.folder().map(|folder| Grant::read(folder).additive());
    policy.grants.extend(folder);
    // A global file of the sandbox's own must go on working, and take precedence.
    let is_own = has_own_home || has_own_global_file(policy, reach);
    let reads_system = policy.env.iter().all(|it| it.0 != "GIT_CONFIG_NOSYSTEM");
    let variable = if is_own && reads_system {
        "GIT_CONFIG_SYSTEM"
    } else {
        "GIT_CONFIG_GLOBAL"
    };
    // The last entry for a name decides.
    policy.env.insert(0, (variable.into(), Some(file.into())));
    Ok(())
}

/// Adds to the `-c` values of `policy` what makes each filter of `settings` required.
fn require_filters(policy: &mut Policy, settings: &[Setting]) {
    let mut entries = policy.env.iter_mut();
    if let Some((_, Some(value))) = entries.rfind(|(name, _)| name == "GIT_CONFIG_PARAMETERS") {
        let mut parameters = Parameters(value.as_bytes().to_vec());
        parameters.require_filters(&Vec::from_iter(settings.iter().filter(|it| it.holds)));
        *value = OsString::from_vec(parameters.0);
    }
}

/// Whether the policy names a global file, or lets git read one.
fn has_own_global_file(policy: &Policy, reach: &Reach) -> bool {
    let entry = |variable: &str| policy.env.iter().rfind(|(name, _)| name == variable);
    let home = match entry("HOME") {
        Some((_, Some(home))) => PathBuf::from(home),
        _ => with_home("~".as_ref()),
    };
    let is_readable = |name| {
        let place = reach.authority.at(&real(&home.join(name)));
        place.rights().contains(Rights::READ)
    };
    entry("GIT_CONFIG_GLOBAL").is_some()
        || [".gitconfig", ".config/git/config"]
            .into_iter()
            .any(is_readable)
}

/// What the sandbox gets of one of the user's settings.
fn passed(setting: &Setting) -> Option<Pair> {
    if !is_among(&setting.name, PASSED) {
        return None;
    }
    let name = setting.name.clone();
    if is_withheld(setting) {
        let mark = if setting.is("alias.*") { "!" } else { "" };
        return Some((name, format!("{mark}{COMPLAINT}").into()));
    }
    if setting.value.as_bytes().starts_with(b"~") {
        return tokens::shown(&(name, setting.path().into()));
    }
    tokens::shown(&(name, setting.value.clone()))
}

/// The value of `${gitconfig:NAME NAME=VALUE...}`, in the form in which git hands `-c` to its
/// children. It has what outranks every file: the user's own `-c`, then these settings. A name
/// without a value gets those that git would find outside.
pub(crate) fn parameters(names: &str) -> OsString {
    let repository = Repository::here();
    let settings = Settings::read(repository.as_ref());
    let patterns = Vec::from_iter(names.split_whitespace().filter(|it| !it.contains('=')));
    let mut parameters = Parameters(Vec::new());
    for setting in settings.holding() {
        let pair = if is_among(&setting.name, &patterns) && !is_withheld(setting) {
            Some((setting.name.clone(), setting.value.clone()))
        } else if is_among(&setting.name, &patterns) || setting.is_from_environment() {
            passed(setting)
        } else {
            None
        };
        if let Some((name, value)) = pair {
            parameters.add(&name, value);
        }
    }
    let is_named = |setting: &&Setting| is_among(&setting.name, &patterns);
    parameters.require_filters(&Vec::from_iter(settings.holding().filter(is_named)));
    for (name, value) in names.split_whitespace().filter_map(|it| it.split_once('=')) {
        parameters.add(name, value);
    }
    OsString::from_vec(parameters.0)
}

/// Whether `setting` is a command that could hold a secret. That of a converter may have only plain
/// words and files as its arguments, unlike `sed s/hunter2/XXX/`.
fn is_withheld(setting: &Setting) -> bool {
    if !is_among(&setting.name, CONVERTERS) {
        return (setting.command().is_some() || setting.is("alias.*"))
            && looks_secret(&setting.value);
    }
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

/// Whether `command` speaks of a credential, or has a long word of letters and digits.
fn looks_secret(command: &OsStr) -> bool {
    let command = command.to_string_lossy();
    let is_random = |word: &str| word.len() >= 20 && word.contains(|c: char| c.is_ascii_digit());
    may_hold_credential(&command)
        || command
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(is_random)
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
