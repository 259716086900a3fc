//! `--deny`: what matches is never opened or changed, now or made later.

use std::fs;

use crate::support::*;

#[apply(each_engine_and_lean)]
fn a_denied_file_is_never_opened_or_changed(t: &Scene) {
    let acts = [
        "read file",
        "read link",
        "read dir/../file",
        "read_at dir ../file",
        "openat2 file",
        "read /proc/self/cwd/file",
        "write file",
        "append file",
        "truncate file",
        "open_truncating file",
        "chmod file",
        "chown file",
        "utimes file",
        "setxattr file",
        "fchmod_mode3 file",
        "unlink file",
        "link file new",
        "rename file new",
        "rename dir/inner file",
        "exchange dir/inner file",
    ];
    for flags in ["-w . --deny file", "--deny **/fi?e -w ."] {
        under(t, flags).refuses(&acts).allows(&[
            "stat file",
            "list .",
            "write dir/inner",
            "create new",
        ]);
    }
}

#[apply(each_engine_and_lean)]
fn a_denied_folder_covers_all_beneath_it(t: &Scene) {
    under(t, "-w . --deny $W/closed")
        .given(&|t| sample_tree(t, "closed"))
        .refuses(&at("closed", READS))
        .refuses(&at("closed", CHANGES))
        .refuses(&["rename closed open", "rename file closed/new"]);
}

#[apply(each_engine)]
fn a_deny_wins_over_a_more_specific_grant(t: &Scene) {
    under(t, "--deny $O -w $O/dir").refuses(&["read $O/dir/inner", "create $O/dir/new"]);
    under(t, "-r $O/file --deny **/file").refuses(&["read $O/file"]);
    under(t, "--deny /etc/passwd").refuses(&["read /etc/passwd"]);
}

#[apply(each_engine)]
fn a_deny_named_through_a_link_covers_the_target(t: &Scene) {
    under(t, "-w . --deny link").refuses(&["read link", "read file"]);
    under(t, "-w . --deny door/*")
        .given(&|t| link(t, "dir", "door"))
        .refuses(&["read door/inner", "read dir/inner"]);
}

#[apply(each_engine_and_lean)]
fn a_denied_program_cannot_be_run(t: &Scene) {
    under(t, "-w . --deny **/tool")
        .given(&|t| drop(t.sh("cp /bin/true tool; cp /bin/true other").succeeds()))
        .allows(&["exec ./other"])
        .refuses(&["exec ./tool"]);
}

#[apply(each_engine)]
fn a_star_stays_within_one_folder(t: &Scene) {
    let keys =
        |t: &Scene| drop(["a.key", ".b.key", "dir/c.key", "a.keys"].map(|name| t.put(name, "")));
    under(t, "-w . --deny ./*.key")
        .given(&keys)
        .refuses(&["read a.key", "read .b.key", "create new.key"])
        .allows(&["read dir/c.key", "read a.keys"]);
}

#[apply(each_engine_and_lean)]
fn files_made_or_replaced_later_are_denied_too(t: &Scene) {
    t.put(".env", "old");
    let mut session = Session::start(t, "-w . --deny **/.env");
    t.put("sub/.env", "new");
    t.put("sub/plain", "");
    fs::rename(t.put("draft", "replaced"), t.path(".env")).unwrap();
    assert_eq!(t.sh("cat .env sub/.env").succeeds(), "replacednew");
    assert!(session.can("read sub/plain"));

    for act in [
        "read .env",
        "read sub/.env",
        "link .env copy",
        "rename sub/.env sub/moved",
    ] {
        assert!(!session.can(act), "{act}");
    }
    assert!(session.can("symlink sub/.env alias") && !session.can("read alias"));
    let folder = if session.can("rename sub moved") {
        "moved"
    } else {
        "sub"
    };
    assert!(!session.can(&format!("read {folder}/.env")));
    assert_eq!(t.list("$W"), [".env", "alias", folder]);
    assert_eq!(t.list(folder), [".env", "plain"]);
}

#[apply(each_engine_and_lean)]
fn moving_a_folder_does_not_take_a_file_out_of_a_deny(t: &Scene) {
    let script = "mv dir moved; cat moved/inner";
    for pattern in ["dir/inner", "dir/*", "**/dir/inner", "d*/inner"] {
        reset(t);
        assert_eq!(t.sh(script).succeeds(), "inner");
        reset(t);
        let output = t.run_sh(&format!("-w . --deny {pattern}"), script).fails();
        assert_eq!(output.stdout, "", "{pattern}");
    }
}

#[apply(each_engine_and_lean)]
fn a_denied_name_cannot_be_made_and_gets_no_placeholder(t: &Scene) {
    let acts = [
        "create @",
        "mkdir @",
        "mkfifo @",
        "symlink file @",
        "link file @",
        "rename file @",
    ];
    under(t, "-w . --deny absent").refuses(&at("absent", &acts));
    under(t, "-w . --deny **/.env").refuses(&at("dir/.env", &acts));
    let listing = t
        .run("-w . --deny absent --deny **/.env -- ls -A")
        .succeeds();
    assert_eq!(listing, "dir\nempty\nfile\nlink\n");
}

#[apply(each_engine)]
fn a_denied_name_cannot_be_planted_by_moving_a_folder_in(t: &Scene) {
    under(t, "-w . --deny hooks/inner").refuses(&["rename dir hooks"]);
}

#[apply(each_engine_and_lean)]
fn a_pattern_that_matches_a_link_refuses_what_goes_through_it(t: &Scene) {
    let links = |t: &Scene| {
        link(t, "file", ".env");
        link(t, ".env", "alias");
        link(t, "absent", "dir/.env");
        link(t, "dir", "secrets");
        link(t, "dir", ".aws");
    };
    under(
        t,
        "-w . --deny **/.env --deny **/secrets --deny **/.aws/inner",
    )
    .given(&links)
    .refuses(&[
        "read .env",
        "read alias",
        "write .env",
        "truncate .env",
        "chmod .env",
        "read secrets/inner",
        "list secrets",
        "create secrets/new",
        "unlink secrets/inner",
        "rename secrets/inner new",
        "rename file secrets/new",
        "read .aws/inner",
        "unlink .aws/inner",
    ])
    .allows(&["stat .env", "lstat .env", "list .aws", "create .aws/new"]);
    t.run_sh("-w . --deny **/.env", "echo new >dir/.env")
        .fails();
    assert!(!t.exists("dir/absent"));
    t.sh("echo new >dir/.env; test -s dir/absent").succeeds();
}

#[apply(each_engine)]
fn a_pattern_from_anywhere_covers_the_grants_and_not_the_system(t: &Scene) {
    const SYSTEM: &str = "read /usr/include/linux/types.h";
    under(t, "-w . --deny **/{file,types.h}")
        .refuses(&["read file"])
        .allows(&[SYSTEM]);
    for flags in [
        "--deny /**/types.h",
        "--deny **/types.h -r /usr/include/linux",
        "--deny **/types.h -r /usr",
        "--deny **/types.h -r /",
    ] {
        under(t, flags).refuses(&[SYSTEM]);
    }
}
