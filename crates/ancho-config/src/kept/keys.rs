//! What the keys about homes and caches do with their values.

use std::path::{Component, PathBuf};

use super::Home;
use super::downloads::Downloads;
use super::seed::Seed;
use super::store::is_name;
use crate::LoadError;
use crate::entry::Entry;
use crate::keys::Table;
use crate::layers::Draft;
use crate::values::{self, Applied, push, set};

pub(crate) fn home(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let text = entry.expand(entry.text()?)?.unwrap_or_default();
    let home = match Home::parse(text)? {
        Home::Folder(path) => Home::Folder(entry.source.admit_path(entry.folder(), &path)?),
        named => named,
    };
    set(&mut draft.options.home, home)
}

pub(crate) fn project_home(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let name = entry.text()?;
    if !is_name(name) {
        return Err(super::not_a_name(name));
    }
    set(&mut draft.options.home, Home::OfProject(name.to_owned()))
}

pub(crate) fn directory(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    set(&mut draft.loaded.policy.directory, values::path(entry)?)
}

pub(crate) fn seed(draft: &mut Draft, entry: &Entry<'_>, is_copy: bool) -> Applied {
    let (name, source) = entry.text()?.split_once('=').ok_or_else(|| {
        LoadError::new("this entry has no `=`").with_help("write \"NAME-IN-CACHE=PATH\"")
    })?;
    let name = inner_path(name)?;
    let seed = entry.path(source)?.map(|source| Seed {
        name,
        source,
        is_copy,
    });
    draft.wanted.seeds.extend(seed);
    Ok(())
}

pub(crate) fn home_file(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let (name, text) = entry.text()?.split_once('=').ok_or_else(|| {
        LoadError::new("this entry has no `=`").with_help("write \"NAME-IN-HOME=TEXT\"")
    })?;
    push(
        &mut draft.wanted.home_files,
        (inner_path(name)?, text.to_owned()),
    )
}

pub(crate) fn downloads(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    entry.source.budget.questions.spend(1)?;
    let mut table = Draft::default();
    entry.read_table(Table::Downloads, &mut table)?;
    table.loaded.policy.env.reverse();
    let downloads = Downloads {
        env: table.loaded.policy.env,
        overriding: draft.wanted.overriding,
        ..table.wanted.table
    };
    push(&mut draft.wanted.downloads, downloads)
}

pub(crate) fn shared(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    draft.wanted.table.shared.extend(entry.path(entry.text()?)?);
    Ok(())
}

pub(crate) fn fetched(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    push(&mut draft.wanted.table.fetched, inner_path(entry.text()?)?)
}

pub(crate) fn registry(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    push(&mut draft.wanted.table.registry, entry.word()?)
}

pub(crate) fn settings(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    (draft.wanted.table.settings).extend(entry.path(entry.text()?)?);
    Ok(())
}

/// `name` as a path from the top of a home or a cache.
pub(crate) fn inner_path(name: &str) -> Result<PathBuf, LoadError> {
    let path = PathBuf::from(name);
    let is_plain = |part| matches!(part, Component::Normal(_));
    if name.is_empty() || !path.components().all(is_plain) {
        let message = format!("`{name}` does not name something within a kept directory");
        return Err(LoadError::new(message).with_help("write a relative path, without `..`"));
    }
    Ok(path)
}
