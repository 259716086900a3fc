//! Homes and caches that last between runs, and `ancho kept`.

use std::os::unix::fs::PermissionsExt;

use ancho_testkit::{Cmd, SYSTEM_PATH, Scene, apply, each_engine, scene};
use serde_json::Value;

const HOMES: &str = "$H/.local/share/ancho/kept-homes";
const CACHES: &str = "$H/.cache/ancho/kept-caches";

/// Adds a line to a file in Go's cache, and prints how many there are.
const COUNT: &str = "mkdir -p $GOCACHE && echo >>$GOCACHE/runs && wc -l <$GOCACHE/runs";

fn runs(command: Cmd) -> u32 {
    command.succeeds().trim().parse().unwrap()
}

fn listed(t: &Scene) -> Vec<Value> {
    let list: Value = serde_json::from_str(&t.ancho("kept --json").succeeds()).unwrap();
    list["kept"].as_array().unwrap().clone()
}

#[apply(each_engine)]
fn a_named_home_is_private_and_lasts(t: &Scene) {
    t.put("$H/diary", "private");
    t.run_sh("--home a", "echo note >~/file").succeeds();
    let elsewhere = t
        .run_sh("--home a", "cat ~/file; ls -A ~")
        .current_dir(&t.o);
    assert_eq!(elsewhere.succeeds(), "note\nfile\n");
    assert_eq!(t.read(&format!("{HOMES}/a/file")), "note\n");
    let mode = t.path(HOMES).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);

    let pry = format!("cat ~/file ~/../a/file {HOMES}/a/file $H/diary; ls -A ~/.. | grep -v '^b$'");
    assert_eq!(t.run_sh("--home b", &pry).fails().stdout, "");
    assert_eq!(t.list("$H"), [".local", "diary"]);
}

#[apply(each_engine)]
fn a_home_goes_with_a_project_in_the_real_one(t: &Scene) {
    let project = t.mkdir("$H/project");
    t.put("$H/.vimrc", "set number\n");
    let flags = "--home a -w . -r $H/.vimrc";
    let run = t.run_sh(flags, "touch made ~/kept; cat ~/.vimrc; echo >~/.vimrc");
    assert_eq!(run.current_dir(project).fails().stdout, "set number\n");
    assert!(t.exists("$H/project/made") && t.exists(&format!("{HOMES}/a/kept")));
    // The link that is left grants nothing.
    assert_eq!(t.run_sh("--home a", "cat ~/.vimrc").fails().stdout, "");
}

#[test]
fn a_folder_can_be_the_home() {
    let t = scene!();
    t.run_sh("--home $O/new/home", "echo a >~/file").succeeds();
    t.put("$O/p.toml", "home = './new/home'");
    t.run_sh("-p $O/p.toml", "echo b >>~/file").succeeds();
    assert_eq!(t.read("$O/new/home/file"), "a\nb\n");
    assert!(t.list("$H").is_empty());
}

#[test]
fn a_wrong_home_is_refused() {
    let t = scene!();
    t.put("file", "");
    t.command("ln -s $O link").succeeds();
    for (flags, cause) in [
        ("--home ''", "cannot name a home"),
        ("--home .hidden", "cannot name a home"),
        ("--home 'a b'", "cannot name a home"),
        ("--home $H", "your own home"),
        ("--home ..", "your own home"),
        ("--home ./file", "cannot use ./file"),
        ("-w . --home link/home", "could have made a link"),
        ("--home a --keep-fd 3", "keep descriptor 3"),
    ] {
        let run = t.run(&format!("{flags} -- true"));
        run.exits(125).complains(cause);
    }
    assert!(t.list("$O").is_empty());
    t.sh(&format!("ln -s $O {HOMES}/b")).succeeds();
    t.run("--home b -- true").exits(125).complains("a link");
}

#[apply(each_engine)]
fn a_cache_lasts_for_its_project_alone(t: &Scene) {
    let build = |flags: &str| t.run_sh(&format!("-p go {flags}"), COUNT);
    t.mkdir("sub");
    assert_eq!([runs(build("-w .")), runs(build("-w . --cwd sub"))], [1, 2]);
    assert_eq!(runs(build("-w $O --cwd $O")), 1);
    assert_eq!(runs(build("-w sub --cwd sub")), 1);
    assert_eq!(t.list("$H/.cache"), ["ancho"]);
    let pry = format!("cat {CACHES}/*/go-build/runs | wc -l");
    assert_eq!(runs(t.sh(&pry)), 4);
    assert_eq!(runs(t.run_sh("-p go -w .", &pry)), 2);

    for flags in [
        "-r .",
        "-r . -w sub",
        "-w . -r sub --cwd sub",
        "-w . --no-cache",
    ] {
        assert_eq!([runs(build(flags)), runs(build(flags))], [1, 1], "{flags}");
    }
    assert_eq!(runs(build("-w .")), 3);
}

#[apply(each_engine)]
fn a_run_that_is_held_back_leaves_nothing_for_a_real_one(t: &Scene) {
    let script = format!("{COUNT}; ls ~; touch ~/planted made");
    let held = || t.run_sh("-p dev --dry-run", &script).exits(0);
    held().complains("dropped 1 change");
    assert_eq!(held().stdout, "2\nplanted\n");
    assert_eq!(t.run_sh("-p dev", &script).succeeds(), "1\n");
}

#[test]
fn the_next_folder_at_a_path_inherits_nothing() {
    let t = scene!();
    for _ in 0..2 {
        t.sh("rm -rf job; mkdir job").succeeds();
        let in_home = format!("{COUNT}; test ! -e ~/.bashrc && touch ~/.bashrc");
        assert_eq!(
            runs(t.run_sh("-p dev", &in_home).current_dir(t.path("job"))),
            1
        );
    }
    // The first cache has been removed. The first home has not.
    let kept = listed(&t);
    let gone: Vec<_> = kept.iter().filter(|it| it["gone"] == true).collect();
    assert_eq!((kept.len(), gone.len()), (3, 1));
    assert_eq!(gone[0]["kind"], "home");
    t.ancho("kept remove --gone").succeeds();
    assert_eq!(listed(&t).len(), 2);
}

#[test]
fn a_cache_that_cannot_be_kept_is_thrown_away() {
    let t = scene!();
    t.put("$H/.cache", "in the way");
    let build = || t.run_sh("-p go -w .", COUNT);
    assert_eq!([runs(build()), runs(build())], [1, 1]);
}

#[apply(each_engine)]
fn a_wide_grant_does_not_reach_other_projects_caches(t: &Scene) {
    t.run_sh("-p go -w .", COUNT).succeeds();
    let poison =
        format!("touch $H/.cache/other; for f in {CACHES}/*/go-build/runs; do echo >>$f; done");
    t.run_sh("-w $H/.cache", &poison).fails();
    t.run_sh("-w $H/.cache", "mv $H/.cache/ancho $H/.cache/old")
        .fails();
    assert!(t.exists("$H/.cache/other"));
    assert_eq!(runs(t.run_sh("-p go -w . -w $H/.cache", COUNT)), 2);
    t.sh(&poison).succeeds();
    assert_eq!(runs(t.run_sh("-p go -w .", COUNT)), 4);
}

#[apply(each_engine)]
fn links_in_a_kept_folder_are_not_followed(t: &Scene) {
    t.put("$O/secret", "hidden");
    t.put("$H/.config/tool/settings", "");
    t.put("$H/.cache/pre-commit/db.db", "index");
    let plant = "ln -s $O ~/.config && rm -r $PRE_COMMIT_HOME && ln -s $O $PRE_COMMIT_HOME &&
        mkdir -p ~/venv/bin .venv && cp /bin/true ~/venv/bin/python3 && touch ~/venv/pyvenv.cfg &&
        ln -s $O ~/venv/lib && ln -s ~/venv/bin .venv/bin";
    t.run_sh("-p python -w . --home a", plant).succeeds();

    let path = t.expand(&format!("$W/.venv/bin:{SYSTEM_PATH}"));
    for home in ["--home a -r $H/.config/tool", ""] {
        let pry = format!("cat $O/secret {HOMES}/a/venv/lib/secret");
        let next = t.run_sh(&format!("-p python -w . {home}"), &pry);
        assert_eq!(next.env("PATH", &path).fails().stdout, "");
    }
    t.ancho("kept remove --all").succeeds();
    assert_eq!(t.list("$O"), ["secret"]);
}

#[test]
fn looking_at_a_policy_makes_nothing() {
    let t = scene!();
    let said = t.ancho("check dev").succeeds();
    assert!(said.contains(&t.expand(HOMES)), "{said}");
    t.ancho("check --plan -p dev --home ./new").succeeds();
    assert!(t.list("$H").is_empty() && t.list("$W").is_empty());
}

#[test]
fn what_is_kept_is_listed_and_removed() {
    let t = scene!();
    assert_eq!(t.ancho("kept").succeeds(), "No home or cache is kept.\n");
    let fill = "mkdir -p ~/a/b && head -c 2M /dev/urandom >~/a/b/c && chmod 0 ~/a/b/c; chmod 555 ~/a/b ~/a ~";
    t.run_sh("--home work", fill).succeeds();
    t.run_sh("--home work", "touch ~/again").succeeds();
    t.run("-p dev -- true").succeeds();
    let table = t.ancho("kept").succeeds();
    let rows = Vec::from_iter(
        table
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace())),
    );
    assert_eq!(rows[1][..3], ["home", "work", "3M"]);
    assert_eq!(
        [rows[2][0], rows[3][0], rows[3][4]],
        ["home", "cache", &t.expand("$W")]
    );

    let misspelt = t.ancho("kept remove . wrok").exits(125);
    misspelt.complains("did you mean work?");
    let mut running = t.run_sh("--home work", "echo up; cat").spawn();
    running.read_line();
    t.ancho("kept remove work .").exits(125).complains("in use");
    assert_eq!(listed(&t).len(), 1);
    running.wait();
    t.ancho("kept remove work").succeeds();
    assert!(t.list(HOMES).is_empty() && t.list(CACHES).is_empty());
}

#[test]
fn downloads_go_to_the_project_once_it_may_fetch() {
    let t = scene!();
    let mirror = "[source.mirror]\nregistry = 'sparse+http://127.0.0.1:9/index/'\n";
    let cargo_home = |flags: &str, then: &str| {
        let script = format!("echo $CARGO_HOME; {then}");
        let said = t.run_sh(&format!("-p rust -w . {flags}"), &script);
        said.succeeds()
    };
    let is_own = |flags| cargo_home(flags, "").contains("kept-caches");
    assert!(is_own(""));
    t.mkdir("$H/.cargo/registry");
    t.put("$H/.cargo/config.toml", mirror);
    assert!(!is_own("") && !is_own("--connect 127.0.0.1:10") && !is_own("--home a"));
    assert!(is_own("--connect http://127.0.0.1:9"));

    let fetch =
        "cd $CARGO_HOME; cat config.toml; mkdir -p registry/cache/m; touch registry/cache/m/a";
    assert!(cargo_home("--connect 127.0.0.1:9", fetch).ends_with(mirror));
    assert!(is_own(""));
    assert_eq!(cargo_home("--env CARGO_HOME=/mine", ""), "/mine\n");
}
