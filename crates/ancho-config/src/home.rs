//! Refuses a grant that comes to the whole home folder only because of where ancho was started.

use std::path::{Component, Path};

use ancho_policy::{Grant, Rights};

use crate::LoadError;
use crate::paths::{holds_home, real};
use crate::reach::allow_change;

/// Whether `path` says in full what it names, without `..` or the working directory.
pub(crate) fn is_spelled_out(path: &Path) -> bool {
    path.is_absolute()
        && !path.starts_with("/proc")
        && !path.components().any(|part| part == Component::ParentDir)
}

/// Fails if `grant`, which is not spelled out, opens the files of the home folder or of `/`.
pub(crate) fn check_relative(grant: &Grant) -> Result<(), LoadError> {
    let rights = grant.privileges.reach();
    let opens_files = allow_change(rights) || rights.contains(Rights::READ);
    if !opens_files || grant.path.as_os_str().is_empty() {
        return Ok(());
    }
    let folder = real(&grant.path);
    if !holds_home(&folder) {
        return Ok(());
    }
    let whole = folder.display().to_string();
    let (what, name) = if folder == Path::new("/") {
        ("the whole file system", "/")
    } else if ancho_nss::home().is_some_and(|home| real(&home) == folder) {
        ("your whole home directory", "~")
    } else {
        ("a directory that holds your home directory", whole.as_str())
    };
    let flag = if allow_change(rights) { "-w" } else { "-r" };
    let message = format!("cannot grant {whole} by a relative path: it is {what}");
    Err(LoadError::new(message).with_help(format_args!(
        "start in the project's directory, or if you mean all of it, name it in full: {flag} {name}"
    )))
}
