//! Every key of a policy file. The reader and the JSON Schema both come from this table.
//!
//! To add a key, add a row, and describe it in `docs/policies.md`. A row for a single value uses
//! `get_or_insert`, so that a flag that is already set wins.

use std::ffi::OsString;
use std::time::Duration;

use super::LoadError;
use super::layers::{Conditional, Draft};
use super::section::{Entry, unknown_privilege};
use crate::{Engine, Grant, Map, Pattern, PrivilegeError, Privileges, Rights};

type Applied = Result<(), LoadError>;

pub(super) struct Key {
    pub(super) name: &'static str,
    /// The tables that it may stand in, the usual one first.
    pub(super) tables: &'static [Table],
    pub(super) shape: Shape,
    /// Takes the value, or each item of a list from the last to the first.
    pub(super) apply: fn(&mut Draft, &Entry<'_>) -> Applied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Table {
    Top,
    Limits,
    Optional,
    Tools,
    When,
}

impl Table {
    pub(super) fn place(self) -> &'static str {
        match self {
            Table::Top => "above the first [table]",
            Table::Limits => "under [limits]",
            Table::Optional => "under [optional]",
            Table::Tools => "under [tools]",
            Table::When => "under [[when]]",
        }
    }
}

#[derive(Clone, Copy)]
#[allow(dead_code)]
pub(super) enum Shape {
    Text,
    /// A number, or a string with a unit.
    Amount,
    Switch,
    Choice(&'static [&'static str]),
    /// Any number of these. One needs no brackets.
    List(&'static Shape),
    Table(Table),
}

const TEXTS: Shape = Shape::List(&Shape::Text);
const TOP: &[Table] = &[Table::Top];
const LIMIT: &[Table] = &[Table::Limits, Table::Top];
const OPTIONAL: &[Table] = &[Table::Top, Table::Optional];
const GRANT: &[Table] = &[Table::Top, Table::Optional, Table::Tools, Table::When];
const ENGINES: &[&str] = &["auto", "view", "agent", "lean"];

const fn key(
    name: &'static str,
    tables: &'static [Table],
    shape: Shape,
    apply: fn(&mut Draft, &Entry<'_>) -> Applied,
) -> Key {
    Key {
        name,
        tables,
        shape,
        apply,
    }
}

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    key("version", TOP, Shape::Amount, version),
    key("include", OPTIONAL, TEXTS, include),
    key("policy", OPTIONAL, TEXTS, include),
    key("read", GRANT, TEXTS, |draft, entry| give(draft, entry, entry.text()?, Rights::READ_ONLY.into())),
    key("write", GRANT, TEXTS, |draft, entry| give(draft, entry, entry.text()?, Rights::READ_WRITE.into())),
    key("append", GRANT, TEXTS, |draft, entry| give(draft, entry, entry.text()?, Rights::APPEND_ONLY.into())),
    key("grant", GRANT, TEXTS, grant),
    key("deny", &[Table::Top, Table::Optional, Table::When], TEXTS, deny),
    key("map", OPTIONAL, TEXTS, map),
    key("env", &[Table::Top, Table::Optional, Table::Tools], TEXTS, env),
    key("keep-fd", TOP, Shape::List(&Shape::Amount), keep_fd),
    key("bare", TOP, Shape::Switch, |draft, entry| turn_on(&mut draft.loaded.policy.bare, entry)),
    key("engine", TOP, Shape::Choice(ENGINES), engine),
    key("limits", TOP, Shape::Table(Table::Limits), |draft, entry| entry.read_table(Table::Limits, draft)),
    key("timeout", LIMIT, Shape::Amount, |draft, entry| set(&mut draft.loaded.policy.limits.timeout, duration(entry)?)),
    key("optional", TOP, Shape::Table(Table::Optional), |draft, entry| entry.read_table(Table::Optional, draft)),
    key("tools", TOP, Shape::Table(Table::Tools), |draft, entry| entry.read_table(Table::Tools, draft)),
    key("when", TOP, Shape::List(&Shape::Table(Table::When)), when),
    key("readable", &[Table::When], Shape::Text, |draft, entry| condition(draft, entry, Rights::READ)),
    key("writable", &[Table::When], Shape::Text, |draft, entry| condition(draft, entry, Rights::WRITE)),
];

fn set<T>(slot: &mut Option<T>, value: T) -> Applied {
    slot.get_or_insert(value);
    Ok(())
}

fn turn_on(slot: &mut bool, entry: &Entry<'_>) -> Applied {
    *slot |= entry.switch()?;
    Ok(())
}

fn version(_: &mut Draft, entry: &Entry<'_>) -> Applied {
    match entry.word()?.as_str() {
        "1" => Ok(()),
        other => Err(LoadError::new(format_args!("unknown version {other}"))
            .with_help("this ancho reads version = 1")),
    }
}

fn include(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let is_wanted = |name: &OsString| {
        let is_profile = name.to_str().and_then(super::Profile::named).is_some();
        !entry.is_optional() || is_profile || entry.folder().join(name).exists()
    };
    let name = entry.expand(entry.text()?)?.filter(is_wanted);
    let include = name.map(|name| (name.into(), entry.location()));
    draft.includes.extend(include);
    Ok(())
}

fn give(draft: &mut Draft, entry: &Entry<'_>, path: &str, privileges: Privileges) -> Applied {
    let Some(path) = entry.path(path)? else {
        return Ok(());
    };
    let grant = Grant::new(path, privileges);
    let grants = &mut draft.loaded.policy.grants;
    match entry.table {
        Table::Optional => grants.push(grant.optional()),
        Table::Tools => grants.push(grant.optional().additive()),
        _ => draft.require(grant, entry.location()),
    }
    Ok(())
}

fn grant(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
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

fn deny(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let parse = |text| Pattern::parse(text, entry.folder());
    let pattern = entry.expand(entry.text()?)?.map(parse).transpose();
    let pattern = pattern.map_err(|error| {
        LoadError::new(error).with_help("write a path, or a glob such as \"**/*.pem\"")
    })?;
    draft.loaded.policy.denials.extend(pattern);
    Ok(())
}

fn map(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let (inside, outside) = entry.text()?.split_once('=').ok_or_else(|| {
        LoadError::new("this map has no `=`").with_help("write \"INSIDE=OUTSIDE\"")
    })?;
    let maps = &mut draft.loaded.policy.maps;
    if let Some((inside, outside)) = entry.path(inside)?.zip(entry.path(outside)?)
        && maps.iter().all(|map| map.inside != inside)
        && (!entry.is_optional() || outside.exists())
    {
        maps.push(Map { inside, outside });
    }
    Ok(())
}

fn env(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let text = entry.text()?;
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => match entry.expand(value)? {
            None => return Ok(()),
            value => (name, value),
        },
        None => (text, None),
    };
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        let message = format!("`{name}` cannot name a variable");
        return Err(LoadError::new(message).with_help("write \"NAME\" or \"NAME=VALUE\""));
    }
    // The last entry for a name decides.
    draft.loaded.policy.env.insert(0, (name.into(), value));
    Ok(())
}

fn keep_fd(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let word = entry.word()?;
    let number = word.parse().ok().filter(|number| *number >= 0);
    draft.loaded.policy.keep_fds.push(number.ok_or_else(|| {
        LoadError::new(format_args!("`{word}` is not a descriptor"))
            .with_help("write a number such as 3")
    })?);
    Ok(())
}

fn engine(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let engine = match entry.text()? {
        "auto" => return Ok(()),
        "view" => Engine::View,
        "agent" => Engine::Agent,
        "lean" => Engine::Lean,
        other => {
            let error = LoadError::new(format_args!("unknown engine `{other}`"));
            return Err(error.suggesting(other, ENGINES));
        }
    };
    set(&mut draft.loaded.policy.engine, engine)
}

fn duration(entry: &Entry<'_>) -> Result<Duration, LoadError> {
    let word = entry.word()?;
    let seconds = word.parse().ok();
    let seconds = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&word).ok());
    time.filter(|time| !time.is_zero()).ok_or_else(|| {
        LoadError::new(format_args!("`{word}` is not a time"))
            .with_help("write a time such as \"500ms\", \"10s\" or \"1m30s\"")
    })
}

fn when(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let mut then = Draft::default();
    entry.read_table(Table::When, &mut then)?;
    if then.settled.len() != 1 {
        return Err(LoadError::new("[[when]] takes one condition")
            .with_help("write readable = \"PATH\" or writable = \"PATH\""));
    }
    let condition = then.conditionals.pop();
    let conditional = condition.map(|condition| Conditional { then, ..condition });
    draft.conditionals.extend(conditional);
    Ok(())
}

fn condition(draft: &mut Draft, entry: &Entry<'_>, right: Rights) -> Applied {
    let (path, then) = (entry.path(entry.text()?)?, Draft::default());
    let conditional = path.map(|path| Conditional { path, right, then });
    draft.conditionals.extend(conditional);
    Ok(())
}
