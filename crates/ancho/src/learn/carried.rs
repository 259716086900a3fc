//! The flags that `ancho learn` was given, which its policy repeats so as to stand alone.

use std::ffi::OsStr;
use std::path::Path;

use ancho_config::{Home, Profile, named_policy};
use ancho_policy::Target;
use clap::parser::ValueSource;
use clap::{ArgAction, Args, CommandFactory};

use crate::options::Options;
use crate::policy_text::{PolicyText, quoted};

/// Adds each flag as the key of the same name.
pub(super) fn add_flags(policy: &mut PolicyText) {
    let matches = crate::Arguments::command().get_matches();
    let Some((_, matches)) = matches.subcommand() else {
        return;
    };
    let options = Options::augment_args(clap::Command::new("options"));
    for flag in options.get_arguments() {
        let (id, key) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
        // How a policy is enforced is for each host to choose.
        let is_of_host = matches!(key, "engine" | "intercept");
        if is_of_host || matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            match flag.get_action() {
                ArgAction::SetTrue => policy.set(key, "true".to_owned()),
                ArgAction::Append => {
                    let item = item(policy, key, value);
                    let key = if key == "policy" { "include" } else { key };
                    if let Some(item) = &item {
                        policy.add(key, item);
                    }
                }
                _ if key == "cwd"
                    || key == "home"
                        && matches!(Home::parse(value.into()), Ok(Home::Folder(_))) =>
                {
                    let folder = std::path::absolute(value).ok();
                    if let Some(folder) = folder.and_then(|it| policy.path(&it)) {
                        // Without a slash it would be the name of a home.
                        policy.set(key, quoted(&format!("{folder}/")));
                    }
                }
                _ => policy.set(key, quoted(&value.to_string_lossy())),
            }
        }
    }
}

/// A flag's value as the file must say it, since its relative paths start elsewhere.
fn item(policy: &mut PolicyText, key: &str, value: &OsStr) -> Option<String> {
    let Some(text) = value.to_str() else {
        return policy.literal(value);
    };
    let mut path = |path: &str| policy.path(&std::path::absolute(Path::new(path)).ok()?);
    match key {
        "policy" if Profile::named(text).is_some() => Some(text.to_owned()),
        "policy" if named_policy(text.as_ref()).is_some_and(|it| it.exists()) => {
            Some(text.to_owned())
        }
        "unmask" => Some(text.to_owned()),
        "deny" | "mask" if text.starts_with("**") => policy.literal(value),
        "policy" | "read" | "write" | "append" | "deny" | "mask" => path(text),
        "grant" => {
            let (file, privileges) = text.rsplit_once('=')?;
            Some(format!("{}={privileges}", path(file)?))
        }
        // A plug-in's argument is not expanded, so its `$` is not doubled.
        "rule" => {
            let (file, argument) = text.split_at(text.find('=').unwrap_or(text.len()));
            Some(path(file)? + argument)
        }
        "connect" => match text.parse() {
            Ok(Target::Unix(socket)) => {
                let target = Target::Unix(std::path::absolute(socket).ok()?);
                policy.literal(target.to_string().as_ref())
            }
            // A URL may hold a password.
            Ok(target) if text.contains("://") => policy.literal(target.to_string().as_ref()),
            _ => policy.literal(value),
        },
        "map" => {
            let (inside, outside) = text.split_once('=')?;
            Some(format!("{}={}", path(inside)?, path(outside)?))
        }
        _ => policy.literal(value),
    }
}
