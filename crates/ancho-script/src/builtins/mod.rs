//! The names that every script starts with. Each file holds one table of them.

mod ambient;
mod clock;
mod contracts;
mod directories;
mod environment;
mod failures;
mod files;
mod general;
mod lists;
mod metadata;
mod native;
mod numbers;
mod parallel;
mod paths;
mod regexps;
mod sockets;
mod streams;
mod tables;
mod text;

use std::sync::LazyLock;

use crate::eval::Builtin;

const TABLES: &[&[Builtin]] = &[
    ambient::BUILTINS,
    general::BUILTINS,
    failures::BUILTINS,
    files::BUILTINS,
    streams::BUILTINS,
    clock::BUILTINS,
    environment::BUILTINS,
    directories::BUILTINS,
    metadata::BUILTINS,
    sockets::BUILTINS,
    crate::exec::BUILTINS,
    parallel::BUILTINS,
    contracts::BUILTINS,
    lists::BUILTINS,
    numbers::BUILTINS,
    text::BUILTINS,
    regexps::BUILTINS,
    paths::BUILTINS,
    tables::BUILTINS,
    native::BUILTINS,
];

/// Every builtin. A script's names and values refer to one by its index here.
pub static ALL: LazyLock<Vec<&Builtin>> =
    LazyLock::new(|| TABLES.iter().copied().flatten().collect());

/// A predicate that holds for the values that match a pattern.
macro_rules! predicate {
    ($name:literal, $pattern:pat $(if $guard:expr)?) => {
        $crate::eval::function($name, 1, 1, |call| Ok(matches!(call.get(0).examine_kind(), $pattern $(if $guard)?).into()))
    };
}
use predicate;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Audience;

    #[test]
    fn reference_lists_every_builtin() {
        let reference = include_str!("../../../../docs/language.md");
        let words: Vec<&str> = reference.split([' ', '`', '(', '\n']).collect();
        let public = ALL.iter().filter(|it| it.audience != Audience::Standard);
        let names = public.map(|it| it.name);
        let missing: Vec<&str> = names.filter(|name| !words.contains(name)).collect();
        assert_eq!(missing, [""; 0]);
    }
}
