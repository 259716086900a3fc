//! The hooks that a new repository may get, since they are not the sandbox's own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::repository::{hooks_in, read};
use super::settings::{Scope, Settings};
use crate::host::program;
use crate::paths::real;

/// The hooks that Git LFS installs. Without them a push leaves its large files behind.
const OF_LFS: [&str; 4] = ["post-checkout", "post-commit", "post-merge", "pre-push"];

/// The hooks that `git init` copies from the user's template, by their names.
#[derive(Debug, Default)]
pub(super) struct KnownHooks(BTreeMap<OsString, Vec<u8>>);

impl KnownHooks {
    pub(super) fn of(layout: &Layout, settings: &Settings<'_>) -> KnownHooks {
        let named = settings.all.iter();
        let named = named.filter(|it| it.scope == Scope::User && it.is("init.templateDir"));
        let mut folders = Vec::from_iter(named.map(|it| it.path()));
        folders.extend(std::env::var_os("GIT_TEMPLATE_DIR").map(PathBuf::from));
        // An earlier sandbox may have written a template that lies in a writable grant.
        folders.retain(|it| it.is_absolute() && layout.tree_of(&real(it)).is_none());
        let hooks = folders.iter().flat_map(|it| hooks_in(&it.join("hooks")));
        let texts = hooks.filter_map(|hook| Some((hook.file_name()?.to_owned(), read(&hook))));
        KnownHooks(texts.collect())
    }

    /// The one text that a new hook of this name may have.
    pub(super) fn text(&self, name: &OsStr) -> Option<Vec<u8>> {
        let of_lfs = || {
            let call = lfs_call(name)?;
            program("git-lfs".as_ref()).map(|_| format!("#!/bin/sh{call}").into())
        };
        self.0.get(name).cloned().or_else(of_lfs)
    }

    pub(super) fn include(&self, file: &Path) -> bool {
        let text = file.file_name().and_then(|name| self.text(name));
        text.is_some_and(|text| !file.is_symlink() && read(file) == text)
    }
}

/// The last line of the hook `name` of Git LFS. The lines before it differ between versions.
fn lfs_call(name: &OsStr) -> Option<String> {
    let name = OF_LFS.iter().find(|it| name == **it)?;
    Some(format!("\ngit lfs {name} \"$@\"\n"))
}

/// Whether a hook `name` with the text `known` does what one with the text `wanted` would.
pub(super) fn does_the_same(name: &OsStr, known: &[u8], wanted: &[u8]) -> bool {
    let both_end_with = |call: String| {
        [known, wanted]
            .iter()
            .all(|it| it.ends_with(call.as_bytes()))
    };
    known == wanted || lfs_call(name).is_some_and(both_end_with)
}
