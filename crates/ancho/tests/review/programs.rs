//! Real jobs under review. `make compat` runs the slow ones.

use std::time::Duration;

use ancho_testkit::{SYSTEM_PATH, Scene, User, apply, skip};

use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

#[apply(each_layer)]
fn removing_everything_removes_nothing(t: &Scene) {
    let make = "cp -a /usr/include/linux .; mkdir -p a/b; ln -s $O a/link; touch $O/kept .hidden";
    t.sh(make).succeeds();
    let before = tree(&t.w);
    let output = review(t, "rm -rf ./*; ls -A");
    assert_eq!(output.complains("removed  linux/ (").stdout, ".hidden\n");
    t.ancho("discard").succeeds();
    assert_eq!(tree(&t.w), before);
    review(t, "rm -rf ./*");
    apply(t);
    assert!(t.list(".") == [".hidden"] && t.exists("$O/kept"));
}

#[apply(each_layer)]
fn git_rebases(t: &Scene) {
    let history =
        "git init -qb main; git config user.name Test; git config user.email test@example.org
        save() { git add -A; git commit -qm $1; }
        mkdir -p src/lib; seq 20 >src/lib/a; save first; git branch topic
        git mv src code; save move
        git switch -q topic; sed -i s/^3/three/ src/lib/a; save edit; echo new >b; save add";
    t.sh(history).succeeds();
    let script = "git rebase -q main; git mv code/lib code/inner; git commit -qm again; git gc -q";
    review_with(t, "--review -w . -p git", script);
    apply(t);
    let state =
        "git fsck --no-dangling && git status -s && git log --format=%s && grep three code/inner/a";
    assert_eq!(
        t.sh(state).succeeds(),
        "again\nadd\nedit\nmove\nfirst\nthree\n"
    );
}

/// To replace a package, npm renames its folder.
#[apply(each_layer)]
fn npm_installs_and_upgrades(t: &Scene) {
    only_in_make_compat!();
    for version in [1, 2] {
        let package =
            format!(r#"{{"name": "tool", "version": "{version}.0.0", "bin": "lib/main.js"}}"#);
        t.put("$O/tool/package.json", package);
        t.put(
            "$O/tool/lib/main.js",
            format!("#!/usr/bin/env node\nconsole.log({version})"),
        );
        t.sh("cd $O; npm pack ./tool").timeout(LONG).succeeds();
    }
    t.put("package.json", "{}");
    for version in [1, 2] {
        let before = tree(&t.w);
        let install = format!("npm install --offline --no-audit $O/tool-{version}.0.0.tgz");
        let output = t
            .run_sh("--review -p node -w . -r $O", &install)
            .timeout(LONG)
            .exits(0);
        output.complains("node_modules/tool/lib/main.js  [executable]");
        assert_eq!(tree(&t.w), before);
        apply(t);
        assert_eq!(
            t.command("node_modules/.bin/tool").succeeds(),
            format!("{version}\n")
        );
        assert_eq!(
            t.list("node_modules"),
            [".bin", ".package-lock.json", "tool"]
        );
    }
}

/// rustup's files are in the home folder of whoever builds ancho, so this runs as that user.
#[apply(each_layer)]
fn cargo_builds_and_rebuilds(t: &Scene) {
    only_in_make_compat!();
    let path = std::env::var("PATH").unwrap();
    let folder = std::env::split_paths(&path).find(|folder| folder.join("cargo").exists());
    let (Some(folder), Some(home)) = (folder, std::env::home_dir()) else {
        skip!("cargo is not in PATH");
    };
    let user = User::current();
    user.own(&t.w);
    let sh = |script: &str| {
        let mut command = t.sh(&format!("set -e; {script}")).user(user).timeout(LONG);
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            command = command.env(
                name,
                std::env::var_os(name).unwrap_or(home.join(default).into()),
            );
        }
        command
            .env("PATH", format!("{}:{SYSTEM_PATH}", folder.display()))
            .exits(0)
    };
    sh("cargo init -q --vcs none --name hello; echo '[workspace]' >>Cargo.toml");
    for word in ["first", "second"] {
        sh(&format!(
            "echo 'fn main() {{ print!(\"{word}\") }}' >src/main.rs"
        ));
        let before = tree(&t.w);
        assert_eq!(
            sh("$RUN --review -p rust -w . -- cargo run -q --offline").stdout,
            word
        );
        assert!(tree(&t.w) == before);
        sh("$ANCHO apply");
        // The program is still a hard link to cargo's own, and the times say that it is up to date.
        assert_eq!(
            sh("target/debug/hello; stat -c %h target/debug/hello").stdout,
            format!("{word}2\n")
        );
        sh("cargo build -v --offline").complains("Fresh hello");
    }
}
