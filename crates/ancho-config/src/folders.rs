//! ancho's own folders in the user's home, as the XDG Base Directory Specification places them.

use std::path::{Path, PathBuf};

/// The folder of kept homes. No other folder is expected to have its name.
const HOMES: &str = "kept-homes";
/// The same for kept caches.
const CACHES: &str = "kept-caches";

/// The user's home folder, if `HOME` names one.
pub(crate) fn home() -> Option<PathBuf> {
    absolute("HOME")
}

/// Where `-p NAME` finds `NAME.toml`.
pub(crate) fn policies() -> Option<PathBuf> {
    Some(config_home()?.join("ancho"))
}

pub(crate) fn config_home() -> Option<PathBuf> {
    base("XDG_CONFIG_HOME", ".config")
}

pub(crate) fn homes() -> Option<PathBuf> {
    Some(
        base("XDG_DATA_HOME", ".local/share")?
            .join("ancho")
            .join(HOMES),
    )
}

pub(crate) fn caches() -> Option<PathBuf> {
    Some(base("XDG_CACHE_HOME", ".cache")?.join("ancho").join(CACHES))
}

/// Where the harmless parts of the user's settings are written, for sandboxes to read.
pub(crate) fn excerpts() -> Option<PathBuf> {
    Some(base("XDG_CACHE_HOME", ".cache")?.join("ancho/excerpts"))
}

/// Whether the resolved `path` is in a kept home or cache, and so may be any earlier sandbox's
/// work. This goes by name, so that it holds whatever `XDG_*` variables that sandbox's ancho had.
pub(crate) fn is_kept(path: &Path) -> bool {
    path.iter().any(|name| name == HOMES || name == CACHES)
}

/// The user's own policy that `name` would stand for, if it is a bare word. It may not exist.
pub fn named_policy(name: &Path) -> Option<PathBuf> {
    let name = name.to_str()?;
    if name.is_empty() || name.contains('/') || name.starts_with('.') || name.ends_with(".toml") {
        return None;
    }
    Some(policies()?.join(format!("{name}.toml")))
}

fn base(variable: &str, default: &str) -> Option<PathBuf> {
    absolute(variable).or_else(|| Some(home()?.join(default)))
}

/// The path in `variable`, if it is absolute.
pub(crate) fn absolute(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable)?);
    Some(path).filter(|path| path.is_absolute())
}
