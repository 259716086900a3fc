use std::collections::HashMap;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ancho_testkit::{Output, Scene};

pub const STORE: &str = "$H/.local/state/ancho/reviews";

/// Repeats a test with an overlay and with a copy.
macro_rules! each_layer {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        ancho_testkit::variants!($test: view = Variant::VIEW, agent = Variant::AGENT);
    };
}
pub(crate) use each_layer;

/// Skips a slow test, unless `make compat` runs it.
macro_rules! only_in_make_compat {
    () => {
        if std::env::var_os("ANCHO_TEST_COMPAT").is_none() {
            ancho_testkit::skip!("runs in `make compat`");
        }
    };
}
pub(crate) use only_in_make_compat;

/// Runs `script` with `$W` under review, and checks that nothing there has really changed.
#[track_caller]
pub fn review(t: &Scene, script: &str) -> Output {
    review_with(t, "--review -w $W", script)
}

#[track_caller]
pub fn review_with(t: &Scene, flags: &str, script: &str) -> Output {
    let before = tree(&t.w);
    let output = t.run_sh(flags, &format!("set -e; {script}")).exits(0);
    assert_eq!(tree(&t.w), before, "{output}");
    output
}

/// The lines of `ancho changes`, with single spaces.
#[track_caller]
pub fn changes(t: &Scene) -> Vec<String> {
    let listing = t.ancho("changes").succeeds();
    let tidy = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    listing.lines().map(tidy).collect()
}

pub fn json(t: &Scene) -> serde_json::Value {
    serde_json::from_str(&t.ancho("changes --json").succeeds()).unwrap()
}

/// Applies all, and checks that nothing of the review is left.
#[track_caller]
pub fn apply(t: &Scene) {
    t.ancho("apply").succeeds();
    assert!(!t.exists(STORE));
}

/// Runs `script` bare in a copy of `$W`, and under review in `$W`, and compares output and trees.
#[track_caller]
pub fn same_as_bare(t: &Scene, script: &str) {
    t.command("cp -a $W $O/bare").succeeds();
    let bare = t.sh(&format!("set -e; cd $O/bare; {script}")).succeeds();
    assert_eq!(review(t, script).stdout, bare);
    apply(t);
    assert_same_trees(&t.w, &t.path("$O/bare"));
}

#[track_caller]
pub fn assert_same_trees(ours: &Path, theirs: &Path) {
    let (ours, theirs) = (tree(ours), tree(theirs));
    let only = |one: &str, other: &str| {
        Vec::from_iter(
            one.lines()
                .filter(|it| !other.lines().any(|line| line == *it)),
        )
        .join("\n")
    };
    let (extra, missing) = (only(&ours, &theirs), only(&theirs, &ours));
    assert!(ours == theirs, "unexpected:\n{extra}\nmissing:\n{missing}");
}

/// Every name, type, mode, content, hard link and attribute beneath `top`, and each time that was
/// set to before 2020.
pub fn tree(top: &Path) -> String {
    let (mut text, mut first_names) = (String::new(), HashMap::new());
    let mut rest = vec![PathBuf::new()];
    while let Some(name) = rest.pop() {
        let path = top.join(&name);
        let found = path.symlink_metadata().unwrap();
        write!(text, "{name:?} {:o}", found.mode()).unwrap();
        if found.mtime() < 1_577_836_800 {
            write!(text, " at {}.{}", found.mtime(), found.mtime_nsec()).unwrap();
        }
        if found.is_dir() {
            let entries = path.read_dir().into_iter().flatten();
            let mut names = Vec::from_iter(entries.map(|it| name.join(it.unwrap().file_name())));
            names.sort();
            rest.extend(names);
        } else {
            let first = first_names.entry(found.ino()).or_insert(name.clone());
            write!(text, " is {first:?}").unwrap();
        }
        if found.is_file() {
            let content = std::fs::read(&path).unwrap_or_default();
            write!(text, " {}", content.escape_ascii()).unwrap();
        } else if found.is_symlink() {
            write!(text, " -> {:?}", path.read_link().unwrap()).unwrap();
        }
        let (mut names, mut value) = ([0; 1024], [0; 1024]);
        let size = rustix::fs::llistxattr(&path, &mut names).unwrap_or(0);
        let mut names = Vec::from_iter(names[..size].split(|it| *it == 0));
        names.sort();
        for name in names {
            if let Ok(size) = rustix::fs::lgetxattr(&path, name, &mut value) {
                write!(
                    text,
                    " {}={}",
                    name.escape_ascii(),
                    value[..size].escape_ascii()
                )
                .unwrap();
            }
        }
        text.push('\n');
    }
    text
}

/// Defines `$RENAME`, which calls `rename` and, unlike `mv`, has nothing to fall back on.
pub fn define_rename(t: &Scene) {
    t.define("RENAME", "perl -e 'rename shift, shift or die $!'");
}
