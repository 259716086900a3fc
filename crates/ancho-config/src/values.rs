//! What each key does with its value.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ancho_policy::{
    Engine, Grant, Intercept, Map, Pattern, PrivilegeError, Privileges, Rights, Target,
};

use crate::entry::Entry;
use crate::error::unknown_privilege;
use crate::expand::Expander;
use crate::folders::named_policy;
use crate::keys::{ENGINES, INTERCEPTS, Table};
use crate::layers::{Conditional, Draft};
use crate::paths::real;
use crate::{LoadError, Profile, host};

/// The most folders that a last `/*/` stands for under `[tools]`.
const MOST_SUBFOLDERS: usize = 256;

pub(crate) type Applied = Result<(), LoadError>;

/// The value as its flag would parse it.
pub(crate) fn parsed<T: FromStr<Err: Display>>(entry: &Entry<'_>) -> Result<T, LoadError> {
    let word = entry.word()?;
    word.parse().map_err(|error: T::Err| {
        let text = error.to_string();
        let (cause, help) = match text.split_once("write ") {
            Some((cause, help)) => (cause.trim_end_matches([';', ' ']), format!("write {help}")),
            None => (text.as_str(), "write it as its flag takes it".to_owned()),
        };
        match cause {
            "" => LoadError::new(format_args!("cannot use `{word}`")),
            _ => LoadError::new(format_args!("cannot use `{word}`: {cause}")),
        }
        .with_help(help)
    })
}

pub(crate) fn push<T>(list: &mut Vec<T>, item: T) -> Applied {
    list.push(item);
    Ok(())
}

/// Sets `slot`, unless a flag has set it.
pub(crate) fn set<T>(slot: &mut Option<T>, value: T) -> Applied {
    slot.get_or_insert(value);
    Ok(())
}

pub(crate) fn turn_on(slot: &mut bool, entry: &Entry<'_>) -> Applied {
    *slot |= entry.switch()?;
    Ok(())
}

pub(crate) fn version(_: &mut Draft, entry: &Entry<'_>) -> Applied {
    match entry.word()?.as_str() {
        "1" => Ok(()),
        other => Err(LoadError::new(format_args!("unknown version {other}"))
            .with_help("this ancho reads version = 1")),
    }
}

pub(crate) fn include(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let expander = Expander::new(entry.source).for_input();
    let Some(name) = entry.expand_with(expander, entry.text()?)? else {
        return Ok(());
    };
    let named = named_policy(name.as_ref());
    let is_found = name.to_str().and_then(Profile::named).is_some()
        || named.as_ref().is_some_and(|file| file.exists());
    let file = entry.folder().join(&name);
    if entry.is_optional() && !is_found && !file.exists() {
        entry.source.inputs.borrow_mut().extend(named);
        entry.source.add_input(file);
    } else {
        draft.includes.push((name.into(), entry.location()));
    }
    Ok(())
}

/// Notes the `grant` of `entry` for the checks that wait for the whole policy.
fn note_for_checks(draft: &mut Draft, entry: &Entry<'_>, grant: &Grant, is_spelled_out: bool) {
    if !is_spelled_out {
        draft.relative.push((grant.clone(), entry.location()));
    }
    if entry.table == Table::Optional {
        draft.optional.push((grant.clone(), entry.location()));
    }
}

pub(crate) fn give(
    draft: &mut Draft,
    entry: &Entry<'_>,
    path: &str,
    privileges: Privileges,
) -> Applied {
    let Some(named) = entry.named_path(path)? else {
        return Ok(());
    };
    if entry.table == Table::Tools && path.ends_with("/*/") {
        let folder = named.path.parent().unwrap_or(&named.path);
        for folder in host::subfolders(folder, MOST_SUBFOLDERS) {
            let grant = Grant::new(folder, privileges.clone());
            note_for_checks(draft, entry, &grant, named.is_spelled_out);
            draft.loaded.policy.grants.push(grant.optional().additive());
        }
        return entry.source.budget.questions.spend(1);
    }
    if entry.table == Table::Tools && !named.path.exists() {
        return Ok(());
    }
    let grant = Grant::new(named.path, privileges);
    note_for_checks(draft, entry, &grant, named.is_spelled_out);
    let grants = &mut draft.loaded.policy.grants;
    match entry.table {
        Table::Optional => grants.push(grant.optional()),
        Table::Tools => grants.push(grant.optional().additive()),
        _ => draft.require(grant, entry.location()),
    }
    Ok(())
}

pub(crate) fn grant(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let malformed =
        |message: String| LoadError::new(message).with_help("write \"PATH=+read,+stat\"");
    // A path may hold `=`, and privileges never do.
    let sides = entry.text()?.rsplit_once('=');
    let (path, privileges) = sides.ok_or_else(|| malformed("this grant has no `=`".into()))?;
    let privileges = privileges.parse().map_err(|error| match error {
        PrivilegeError::Unknown(name) => unknown_privilege(&name),
        error => malformed(error.to_string()),
    })?;
    give(draft, entry, path, privileges)
}

/// Adds a pattern, which `kind` leaves a plain denial or makes a mask.
/// The value as a path or a glob, unless it is optional and lacks a variable.
fn pattern(entry: &Entry<'_>) -> Result<Option<Pattern>, LoadError> {
    let Some(text) = entry.expand(entry.text()?)? else {
        return Ok(None);
    };
    let pattern = Pattern::parse(text, entry.folder()).map_err(|error| {
        LoadError::new(error).with_help("write a path, or a glob such as \"**/*.pem\"")
    })?;
    entry.source.count(&pattern)?;
    Ok(Some(pattern))
}

pub(crate) fn deny(draft: &mut Draft, entry: &Entry<'_>, kind: fn(Pattern) -> Pattern) -> Applied {
    let denials = &mut draft.loaded.policy.denials;
    denials.extend(pattern(entry)?.map(kind));
    Ok(())
}

pub(crate) fn hidden(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    if let Some(pattern) = pattern(entry)? {
        // A denial has the path as far as the sandbox could resolve it.
        let resolved = pattern.with_prefix(real(pattern.prefix()));
        draft.loaded.hidden.extend([pattern, resolved]);
    }
    Ok(())
}

pub(crate) fn map(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let (inside, outside) = entry.text()?.split_once('=').ok_or_else(|| {
        LoadError::new("this map has no `=`").with_help("write \"INSIDE=OUTSIDE\"")
    })?;
    if let Some((inside, outside)) = entry.path(inside)?.zip(entry.named_path(outside)?)
        && (!entry.is_optional() || outside.path.exists())
        && draft.mapped.insert(inside.clone())
    {
        let shown = Grant::read(&outside.path);
        note_for_checks(draft, entry, &shown, outside.is_spelled_out);
        let outside = outside.path;
        draft.loaded.policy.maps.push(Map { inside, outside });
    }
    Ok(())
}

pub(crate) fn env(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let text = entry.text()?;
    let expander = Expander::new(entry.source).for_variable();
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => match entry.expand_with(expander, value)? {
            None => return Ok(()),
            value => (name, value),
        },
        None => (text, None),
    };
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        let message = format!("`{name}` cannot name a variable");
        return Err(LoadError::new(message).with_help("write \"NAME\" or \"NAME=VALUE\""));
    }
    push(&mut draft.loaded.policy.env, (name.into(), value))
}

pub(crate) fn keep_fd(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let word = entry.word()?;
    let number = word.parse().ok().filter(|number| *number >= 0);
    draft.loaded.policy.keep_fds.push(number.ok_or_else(|| {
        LoadError::new(format_args!("`{word}` is not a descriptor"))
            .with_help("write a number such as 3")
    })?);
    Ok(())
}

pub(crate) fn engine(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let values = [
        None,
        Some(Engine::View),
        Some(Engine::Agent),
        Some(Engine::Lean),
    ];
    let slot = &mut draft.loaded.policy.engine;
    *slot = slot.or(entry.choice("engine", ENGINES, &values)?);
    Ok(())
}

pub(crate) fn intercept(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let values = [None, Some(Intercept::Notify), Some(Intercept::Ptrace)];
    let slot = &mut draft.loaded.policy.intercept;
    *slot = slot.or(entry.choice("way to intercept", INTERCEPTS, &values)?);
    Ok(())
}

/// A time above zero. A bare number is seconds, as it is to timeout(1).
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    let seconds = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.map_or_else(|| humantime::parse_duration(text), Ok) {
        Ok(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        result => {
            result.map_err(|error| format!("{error}; write a time such as 500ms, 10s or 1m30s"))
        }
    }
}

pub(crate) fn duration(entry: &Entry<'_>) -> Result<Duration, LoadError> {
    let word = entry.word()?;
    parse_duration(&word).map_err(|_| {
        LoadError::new(format_args!("`{word}` is not a time"))
            .with_help("write a time such as \"500ms\", \"10s\" or \"1m30s\"")
    })
}

pub(crate) fn when(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    entry.source.budget.questions.spend(1)?;
    let mut then = Draft::default();
    entry.read_table(Table::When, &mut then)?;
    if then.settled.len() != 1 {
        return Err(LoadError::new("[[when]] takes one condition")
            .with_help("write readable = \"PATH\" or writable = \"PATH\""));
    }
    // There is no condition if its path lacks a variable.
    if let Some(condition) = then.conditionals.pop() {
        draft.conditionals.push(Conditional { then, ..condition });
    }
    Ok(())
}

pub(crate) fn condition(draft: &mut Draft, entry: &Entry<'_>, right: Rights) -> Applied {
    if let Some(path) = entry.path(entry.text()?)? {
        let then = Draft::default();
        draft.conditionals.push(Conditional { path, right, then });
    }
    Ok(())
}

pub(crate) fn count(entry: &Entry<'_>) -> Result<NonZeroU32, LoadError> {
    let word = entry.word()?;
    word.parse().map_err(|_| {
        LoadError::new(format_args!("`{word}` is not a count"))
            .with_help("write a whole number above zero, such as 64")
    })
}

pub(crate) fn target(entry: &Entry<'_>) -> Result<Target, LoadError> {
    Ok(match parsed(entry)? {
        Target::Unix(path) => Target::Unix(entry.folder().join(path)),
        other => other,
    })
}

pub(crate) fn path(entry: &Entry<'_>) -> Result<PathBuf, LoadError> {
    Ok(entry.path(entry.text()?)?.unwrap_or_default())
}
