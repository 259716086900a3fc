//! Real trees to work on. Each is the `$W` of a scene, and is made when a table first asks for it.

use std::cell::OnceCell;
use std::time::Duration;

use ancho_testkit::{Scene, User, Variant};

use crate::BINARY;

/// Where `make bench` puts Debian's source packages.
const SOURCES: &str = "target/bench/sources";

#[derive(Default)]
pub struct Inputs {
    small: OnceCell<Scene>,
    large: OnceCell<Scene>,
}

impl Inputs {
    /// A checkout with the sources of `bzip2` and `lua`.
    pub fn small(&self) -> &Scene {
        self.small.get_or_init(|| {
            let sources = std::path::absolute(SOURCES).expect("a working directory");
            assert!(sources.exists(), "{SOURCES} is missing: run make bench");
            let sources = sources.display();
            checkout(&format!(
                "mkdir bzip2 lua &&
                tar xf '{sources}'/bzip2_*.orig.tar.gz --strip-components=1 -C bzip2 &&
                tar xf '{sources}'/lua5.4_*.orig.tar.gz --strip-components=1 -C lua"
            ))
        })
    }

    /// A checkout with this machine's C headers in `include`, and the standard libraries of its
    /// `python` and `go`.
    pub fn large(&self) -> &Scene {
        self.large.get_or_init(|| {
            checkout(
                r#"cp -r /usr/include include && cp -rH "$(go env GOROOT)/src" go &&
                cp -r "$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')" python"#,
            )
        })
    }
}

/// A scene with nothing in it.
pub fn empty() -> Scene {
    Scene::with(Variant::AUTO, Some(BINARY))
}

/// How many files there are in `folder`, to two figures, as in `21,000`.
pub fn count_files(t: &Scene, folder: &str) -> String {
    let listing = t.command(&format!(
        "find {folder} -name .git -prune -o -type f -print"
    ));
    let count = listing.succeeds().lines().count();
    let unit = 10usize.pow(count.ilog10().saturating_sub(1));
    match (count + unit / 2) / unit * unit {
        rounded @ ..1000 => rounded.to_string(),
        rounded => format!("{},{:03}", rounded / 1000, rounded % 1000),
    }
}

/// A git checkout of what the script `copy` puts there, in which one file has changed.
fn checkout(copy: &str) -> Scene {
    let t = empty();
    let (patience, User { uid, gid }) = (Duration::from_secs(300), t.user);
    t.sh(&format!(
        "{copy} && chmod -R u+w . && chown -R {uid}:{gid} ."
    ))
    .user(User::current())
    .env("PATH", std::env::var_os("PATH").unwrap_or_default())
    .env("HOME", "/nonexistent")
    .timeout(patience)
    .succeeds();
    t.put("NEWS", "");
    // git reads a file again unless it is older than the index. `tar` and `sync` keep the disk
    // out of the first samples.
    let commit = "find . -exec touch -h -d yesterday {} + && git init -q &&
        git -c core.compression=0 -c core.bigFileThreshold=1 add . &&
        git -c gc.auto=0 -c user.name=Test -c user.email=test@example.org commit -qm First &&
        echo changed >NEWS && tar c . | wc -c && sync -f .";
    t.sh(commit).timeout(patience).succeeds();
    t
}
