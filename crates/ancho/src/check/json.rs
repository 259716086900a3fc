//! `ancho check --json`: a policy's authority, for other programs to read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use ancho_config::Loaded;
use ancho_policy::{Grant, Limits, Network, Pattern, Policy, Secret, SecretSource, Target};
use ancho_sandbox::watch::json::{printable, with_path};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::util::real;

/// Raised when a field is removed or changes its meaning.
const VERSION: u32 = 1;

/// The text of `document`, which describes something that is valid.
pub fn text(mut document: Value) -> String {
    document["valid"] = document.get("error").is_none().into();
    document["version"] = VERSION.into();
    printable(&format!("{document:#}\n"))
}

pub fn of_failure(failure: &Failure) -> Value {
    json!({ "error": failure.message, "help": failure.help })
}

pub fn of_policy(loaded: &Loaded) -> Value {
    let policy = &loaded.policy;
    let (held, skipped): (Vec<&Grant>, _) =
        (policy.grants.iter()).partition(|grant| !grant.optional || grant.path.exists());
    let maps = policy.maps.iter().map(|map| {
        let inside = std::path::absolute(&map.inside).unwrap_or_default();
        json!({ "inside": inside.to_string_lossy(), "outside": path(&map.outside) })
    });
    let (masks, denials): (Vec<&Pattern>, _) = policy.denials.iter().partition(|it| it.is_mask());
    let plugins = policy.rules.plugins.iter();
    json!({
        "sources": loaded.sources,
        "grants": Vec::from_iter(held.into_iter().map(grant)),
        "skipped": Vec::from_iter(skipped.iter().map(|grant| path(&grant.path))),
        "protected": Vec::from_iter(policy.protected.iter().map(|it| path(it))),
        "deny": patterns(denials),
        "mask": patterns(masks),
        "hidden": patterns(&loaded.hidden),
        "maps": Vec::from_iter(maps),
        "cwd": policy.directory.as_deref().map(path),
        "home": loaded.kept.home.as_deref().map(path),
        "cache": loaded.kept.cache.as_deref().map(path),
        "unmask": BTreeSet::from_iter(policy.denials.iter().flat_map(Pattern::spared).map(OsStr::to_string_lossy)),
        "network": network(&policy.network),
        "env": variables(policy),
        "keep_fd": policy.keep_fds,
        "rules": {
            "declared": policy.rules.declared.len(),
            "plugins": Vec::from_iter(plugins.map(|plugin| path(&plugin.path))),
        },
        "limits": limits(&policy.limits),
        "bare": policy.bare,
        "no-fast-path": policy.no_fast_path,
        "nest": policy.nest,
        "review": loaded.review,
        "dry_run": loaded.dry_run,
        "continue": loaded.resume,
        "engine": policy.engine.map(|engine| engine.to_string()),
    })
}

fn path(path: &Path) -> String {
    real(path).to_string_lossy().into_owned()
}

fn grant(grant: &Grant) -> Value {
    let rights: Vec<String> = grant.privileges.rights().privileges().collect();
    let record = json!({
        "rights": rights,
        "privileges": grant.privileges.to_string(),
        "additive": grant.additive,
    });
    with_path(record, real(&grant.path))
}

fn patterns<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Vec<String> {
    let mut texts: Vec<_> = patterns.into_iter().map(super::words::pattern).collect();
    texts.sort();
    texts.dedup();
    texts
}

fn network(network: &Network) -> Value {
    let connect = network.connect.iter().map(|target| match target {
        Target::Unix(socket) => format!("unix:{}", path(socket)),
        other => other.to_string(),
    });
    json!({
        "connect": Vec::from_iter(connect),
        "listen": Vec::from_iter(network.listen.iter().map(ToString::to_string)),
        "loopback": network.loopback,
        "http": network.http,
        "secrets": Vec::from_iter(network.secrets.iter().map(secret)),
        "socks": network.socks.as_ref().map(ToString::to_string),
        "socket_filter": network.filter.as_ref().map(ToString::to_string),
    })
}

fn secret(Secret { usage, source }: &Secret) -> Value {
    match source {
        SecretSource::Variable => json!({ "secret": usage }),
        SecretSource::File(file) => json!({ "secret": usage, "file": path(file) }),
        SecretSource::Command(line) => json!({ "secret": usage, "command": line }),
    }
}

/// A value that is passed on is `null`: it may be a secret.
fn variables(policy: &Policy) -> Value {
    let entries = policy.env.iter().map(|(name, value)| {
        let value = value.as_ref().map(|value| value.to_string_lossy());
        (name.to_string_lossy(), value)
    });
    json!(BTreeMap::from_iter(entries))
}

/// In seconds, bytes or as a count.
fn limits(limits: &Limits) -> Value {
    json!({
        "timeout": limits.timeout.map(|time| time.as_secs_f64()),
        "cpu": limits.cpu.map(|time| time.as_secs_f64()),
        "memory": limits.memory.map(|size| size.0),
        "processes": limits.processes.map(|count| count.get()),
        "file_size": limits.file_size.map(|size| size.0),
    })
}
