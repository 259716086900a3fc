//! The keys `http`, `secret` and `[[secrets]]`.

use ancho_http::{Rule, Usage};
use ancho_policy::{Pattern, Policy, SecretSource};

use crate::LoadError;
use crate::entry::Entry;
use crate::keys::Table;
use crate::layers::Draft;
use crate::paths::Resolved;
use crate::reach::Reach;
use crate::values::{self, Applied, parsed, push};

/// What a `[[secrets]]` table has said so far.
#[derive(Default)]
pub(crate) struct Declared {
    name: String,
    hosts: Vec<String>,
    sources: Vec<SecretSource>,
}

pub(crate) fn rule(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    parsed::<Rule>(entry)?.add_to(&mut draft.loaded.policy.network);
    Ok(())
}

/// The error does not repeat `text`, in which someone may have written the value.
fn usage(text: &str) -> Result<Usage, LoadError> {
    text.parse()
        .map_err(|error| LoadError::new("cannot use this secret").with_help(error))
}

pub(crate) fn secret(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let Some(text) = entry.expand(entry.text()?)? else {
        return Ok(());
    };
    let usage = usage(&text.to_string_lossy())?;
    if entry.is_optional() && std::env::var_os(&usage.name).is_none_or(|it| it.is_empty()) {
        return Ok(());
    }
    let secret = usage.with_source(SecretSource::Variable);
    push(&mut draft.loaded.policy.network.secrets, secret)
}

pub(crate) fn declare(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let mut table = Draft::default();
    entry.read_table(Table::Secrets, &mut table)?;
    let Declared {
        name,
        mut hosts,
        sources,
    } = table.secret;
    hosts.reverse();
    let source = <[_; 1]>::try_from(sources).ok();
    let Some([source]) = source.filter(|_| !name.is_empty() && !hosts.is_empty()) else {
        return Err(
            LoadError::new("[[secrets]] takes a name, hosts, and a file or a command")
                .with_help("for one of ancho's own variables, write secret = \"NAME@HOST\""),
        );
    };
    let secret = usage(&format!("{name}@{}", hosts.join(",")))?.with_source(source);
    push(&mut draft.loaded.policy.network.secrets, secret)
}

pub(crate) fn name(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    table.secret.name = entry.text()?.to_owned();
    Ok(())
}

pub(crate) fn host(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    push(&mut table.secret.hosts, entry.word()?)
}

pub(crate) fn file(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let source = SecretSource::File(values::path(entry)?);
    push(&mut table.secret.sources, source)
}

pub(crate) fn command(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    // Its variables are the shell's to fill in.
    let source = SecretSource::Command(entry.text()?.to_owned());
    push(&mut table.secret.sources, source)
}

/// Denies each secret's file that the sandbox could read, or aim at another file for the next run.
pub(crate) fn hide_secret_files(policy: &mut Policy, reach: &Reach) {
    for secret in &policy.network.secrets {
        if let SecretSource::File(path) = &secret.source {
            let file = Resolved::new(path);
            if reach.can_read(&file.path) || reach.can_change(&file) {
                policy.denials.push(Pattern::literal(path));
            }
        }
    }
}
