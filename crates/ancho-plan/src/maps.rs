//! Translating between the host's paths and those of a sandbox with maps.

use std::path::{Path, PathBuf};

use ancho_policy::Map;

/// The map that decides what the sandbox finds at `path`.
pub fn map_over<'a>(maps: &'a [Map], path: &Path) -> Option<&'a Map> {
    let over = maps.iter().filter(|map| path.starts_with(&map.inside));
    over.max_by_key(|map| map.inside.as_os_str().len())
}

/// The host's path for what the sandbox finds at `path`.
pub fn on_host(maps: &[Map], path: &Path) -> PathBuf {
    match map_over(maps, path) {
        Some(map) => rebased(path, &map.inside, &map.outside),
        None => path.to_owned(),
    }
}

/// `path`, which is beneath `from`, as the same path beneath `to`.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter()
        .chain(path.iter().skip(from.iter().count()))
        .collect()
}

/// Every path at which the sandbox would find the host's `path`.
pub fn names_of<'a>(maps: &'a [Map], path: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let holders = maps.iter().filter(|map| path.starts_with(&map.outside));
    let names = holders.map(|map| rebased(path, &map.outside, &map.inside));
    names
        .chain([path.to_owned()])
        .filter(move |name| on_host(maps, name) == path)
}
