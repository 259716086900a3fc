//! `--mask`: what matches reads as empty, and is otherwise denied.

use crate::support::*;

const MASKED: &str = "-w . --mask **/.env*";

#[apply(each_engine_and_lean)]
fn a_masked_file_reads_as_empty_by_every_name(t: &Scene) {
    for path in [".env", "deep/.env.local", ".envs/prod", "conf/dev"] {
        t.put(path, "secret\n");
    }
    t.put("plain", "plain\n");
    link(t, ".env", "alias");
    link(t, "conf/dev", ".env.link");
    let script = "set -e; test -r .env; cat .env deep/.env.local .envs/prod alias .env.link \
        /proc/self/cwd/.env; cat /dev/stdin <.env; cat plain";
    assert_eq!(t.sh(script).succeeds(), "secret\n".repeat(7) + "plain\n");
    assert_eq!(t.run_sh(MASKED, script).succeeds(), "plain\n");
}

#[apply(each_engine)]
fn a_masked_file_is_never_changed_moved_or_run(t: &Scene) {
    under(t, "-w . --mask file --mask new --mask tool")
        .given(&|t| drop(t.sh("cp /bin/true tool").succeeds()))
        .refuses(&[
            "write file",
            "append file",
            "truncate file",
            "open_truncating file",
            "chmod file",
            "unlink file",
            "link file other",
            "rename file other",
            "rename dir/inner file",
            "create new",
            "exec ./tool",
        ]);
}

#[apply(each_engine)]
fn the_empty_stand_in_takes_no_write(t: &Scene) {
    t.put(".env", "secret\n");
    let script = "exec 3<.env; echo lost >/dev/fd/3";
    t.run_sh(MASKED, script).fails();
    assert_eq!(t.read(".env"), "secret\n");
}

#[apply(each_engine)]
fn a_deny_wins_over_a_mask(t: &Scene) {
    under(t, "-w . --mask file --deny **/file").refuses(&["read file"]);
    under(t, "-w . --deny dir --mask **/inner").refuses(&["read dir/inner"]);
    under(t, "-w . --mask **/link --deny file").refuses(&["read link"]);
    under(t, "-w . --deny **/link --mask file").refuses(&["read link"]);
    under(t, "--mask $O/file").refuses(&["read $O/file"]);
}

#[apply(each_engine)]
fn a_mask_holds_in_a_policy_a_map_and_a_nested_run(t: &Scene) {
    t.put("conf/.env", "secret\n");
    t.put("p.toml", "mask = \"conf/.env\"\n");
    for line in [
        "-r . -p p.toml -- cat conf/.env",
        "--map /m=conf --mask conf/.env -- cat /m/.env",
        "--map /m=conf/.env --mask conf/.env -- cat /m",
        "-r . -- $ANCHO run -r . --mask conf/.env -- cat conf/.env",
        "-r . --mask conf/.env -- $ANCHO run -r . -- cat conf/.env",
    ] {
        assert_eq!(t.run(line).succeeds(), "", "{line}");
    }
    let words = t.ancho("check -r . p.toml").succeeds();
    assert!(words.contains("It reads as empty"), "{words}");
}

#[apply(each_engine)]
fn git_never_stores_the_empty_stand_in(t: &Scene) {
    t.put(".env.example", "tracked\n");
    let commit = "git -c user.name=a -c user.email=a@example.org commit -qm first";
    let init = format!("touch -d 2020-01-01 .env.example; git init -q; git add .; {commit}");
    t.sh(&init).succeeds();
    t.put(".env", "secret\n");
    let flags = format!("{MASKED} -w .git");
    assert_eq!(t.run_sh(&flags, "git status -s").succeeds(), "?? .env\n");
    t.run_sh(&flags, "git add .env").fails();
    assert_eq!(t.sh("git ls-files").succeeds(), ".env.example\n");
}
