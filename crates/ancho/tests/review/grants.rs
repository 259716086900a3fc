//! Every kind of writable grant is held back, and every protection still holds.

use std::io::Read;
use std::os::unix::net::UnixListener;

use ancho_testkit::{Host, Scene, Variant, apply, each_engine, scene, skip, variants};

use crate::support::*;

#[apply(each_engine)]
fn single_files_are_held_back(t: &Scene) {
    t.sh("echo milk >notes; echo 1 >log; touch gone hidden")
        .succeeds();
    let flags = "--review -w notes -w new -w never -w gone --append log";
    let script =
        "sed -i s/milk/tea/ notes; echo made >new; echo 2 >>log; rm gone; cat notes new; ls";
    assert_eq!(
        review_with(t, flags, script).stdout,
        "tea\nmade\nlog\nnew\nnotes\n"
    );
    assert_eq!(
        changes(t),
        ["removed gone", "changed log", "added new", "changed notes"]
    );
    apply(t);
    assert_eq!(t.sh("cat *").succeeds(), "1\n2\nmade\ntea\n");
}

#[apply(each_layer)]
fn a_map_is_held_back_under_both_of_its_names(t: &Scene) {
    define_rename(t);
    t.put("out/folder/file", "");
    t.put("$O/file", "old\n");
    let flags = "--review -w $W --map /out=out -w /out --map /one=$O/file -w /one";
    let script = "$RENAME /out/folder /out/moved; ls out; echo new >>/one";
    assert_eq!(review_with(t, flags, script).stdout, "moved\n");
    assert_eq!(t.read("$O/file"), "old\n");
    apply(t);
    assert!(t.exists("out/moved/file") && t.read("$O/file") == "old\nnew\n");
}

#[apply(each_layer)]
fn exact_privileges_are_held_back_and_not_widened(t: &Scene) {
    t.put("out/old", "hidden");
    let flags = "--review --grant 'out=+lookup,+create-file with {+write,+append,+stat}'";
    let output = review_with(t, flags, "echo made >out/new; ! cat out/old; ! ls out");
    assert_eq!(
        (output.stdout, changes(t)),
        (String::new(), vec!["added out/new".into()])
    );
}

#[apply(each_layer)]
fn a_nested_sandbox_is_held_back(t: &Scene) {
    t.put("inner/folder/file", "");
    let inner = "$ANCHO run -w inner -- perl -e 'rename q(inner/folder), q(inner/moved) or die $!'";
    let script = format!("{inner}; ! $ANCHO run --review -w inner -- true");
    review_with(t, "--review --nest -w $W -r $ANCHO", &script).complains("outer ancho");
    apply(t);
    assert_eq!(t.list("inner"), ["moved"]);
}

#[apply(each_layer)]
fn protections_within_a_grant_hold(t: &Scene) {
    define_rename(t);
    t.sh("git init -q; mkdir ci keys; echo hidden | tee .env >keys/a.key; touch ci/run ancho.toml")
        .succeeds();
    let attempts = [
        "touch .git/hooks/pre-commit",
        "echo >>ci/run",
        "$RENAME ci moved",
        "echo >>ancho.toml",
        "cat .env",
        "ln .env name",
        "$RENAME keys moved",
    ];
    let script = attempts
        .map(|it| format!("({it}) 2>/dev/null && echo allowed || :"))
        .join("\n");
    let flags = "--review -w . -r ci -p ./ancho.toml --deny '**/.env' --deny 'keys/*.key'";
    assert_eq!(
        review_with(t, flags, &script)
            .complains("no changes")
            .stdout,
        ""
    );
    for attempt in attempts {
        t.sh(&format!("rm -rf $O/w; cp -a $W $O; cd $O/w; {attempt}"))
            .succeeds();
    }
}

#[apply(each_layer)]
fn a_denied_file_moves_with_its_folder(t: &Scene) {
    define_rename(t);
    t.put("app/.env", "hidden");
    let output = review_with(
        t,
        "--review -w . --deny '**/.env'",
        "$RENAME app new; ! cat new/.env",
    );
    assert_eq!(output.stdout, "");
    apply(t);
    assert_eq!(t.read("new/.env"), "hidden");
}

#[apply(each_layer)]
fn a_commit_is_held_back_and_hooks_stay_closed(t: &Scene) {
    t.sh("git init -q; git config user.name Test; git config user.email test@example.org")
        .succeeds();
    let script = "touch file; git add file; git commit -qm First; ! touch .git/hooks/pre-push";
    review_with(t, "--review -w . -p git", script);
    apply(t);
    assert_eq!(
        t.sh("git fsck && git status -s && git log --format=%s")
            .succeeds(),
        "First\n"
    );
}

#[apply(each_layer)]
fn the_real_files_cannot_be_reached_by_a_descriptor(t: &Scene) {
    t.put("file", "old");
    let script = "echo new >/dev/stdin; chmod 600 /dev/stdin; perl -e 'chmod 0600, *STDIN'
                  chmod 700 /proc/self/cwd; touch /proc/self/cwd/a /dev/fd/3/b; chmod 711 /dev/fd/3";
    t.run("--review -w . --keep-fd 3 -- true")
        .exits(125)
        .complains("descriptor 3");
    let before = tree(&t.w);
    let run = t.sh(r#"$RUN --review -w . --keep-fd 3 -- sh -c "$0" <file 3<."#);
    run.arg(script).output().complains("kept");
    assert_eq!(tree(&t.w), before);
}

#[apply(each_layer)]
fn no_sandbox_can_use_the_store(t: &Scene) {
    let plant = format!("mkdir -p {STORE}/00000000");
    t.run_sh("-w $H", "mkdir -p $H/.local/bin $H/.local/state/ancho")
        .succeeds();
    t.run_sh("-w $H", &plant).fails();
    t.run_sh(&format!("-w {STORE}"), &plant).fails();
    assert!(!t.exists(STORE));
    t.put(".env", "hidden\n");
    review(t, "echo more >>.env");
    let (read, write) = (
        format!("cat {STORE}/*/0/w/.env"),
        format!("rm {STORE}/*/bases"),
    );
    assert_eq!(t.sh(&read).succeeds(), "hidden\nmore\n");
    let before = tree(&t.path(STORE));
    let named = format!("-w {STORE}");
    for flags in [
        "-r $H",
        "-w $H",
        "-r / --deny $W/.env",
        &named,
        "--dry-run -w $H",
    ] {
        let script = format!("{read}; {write}; mv $H/.local $H/moved; true");
        assert_eq!(t.run_sh(flags, &script).succeeds(), "", "{flags}");
        assert_eq!(tree(&t.path(STORE)), before, "{flags}");
    }
}

#[apply(each_layer)]
fn a_sandbox_that_started_before_any_review_cannot_read_one(t: &Scene) {
    let read = format!("cat {STORE}/*/0/w/notes");
    let script = format!("echo ready; until [ -e $H/go ]; do sleep 0.01; done; {read}");
    let mut early = t.run_sh("-r $H", &script).spawn();
    assert_eq!(early.read_line(), "ready");
    review(t, "echo private >notes");
    assert_eq!(t.sh(&read).succeeds(), "private\n");
    t.put("$H/go", "");
    assert_eq!(early.wait().stdout, "");
}

#[apply(each_layer)]
fn making_and_filling_a_home_folder_is_held_back(t: &Scene) {
    t.put("$H/.vimrc", "mine\n");
    t.put("$O/p.toml", "home-file = 'rc=text'");
    t.mkdir("old");
    let script = "cat ~/.vimrc ~/rc; touch ~/made";
    for home in ["./new", "./old", "./new -w .", "./old -w ."] {
        let flags = format!("--dry-run -p $O/p.toml -r $H/.vimrc --home {home}");
        assert_eq!(review_with(t, &flags, script).stdout, "mine\ntext");
    }
    t.run("--dry-run --home ./a/b -- true").exits(125);
    assert!(!t.exists("a"));
    review_with(t, "--review -p $O/p.toml --home ./new", "touch ~/made");
    review_with(t, "--continue -p $O/p.toml --home ./new", "cat ~/made");
    apply(t);
    assert_eq!(t.list("new"), ["made", "rc"]);
}

#[apply(each_layer)]
fn no_script_can_use_the_store(t: &Scene) {
    review(t, "echo private >notes");
    let id = t.list(STORE).remove(0);
    let held = format!("{STORE}/{id}/0/w/notes");
    assert_eq!(t.read(&held), "private\n");
    t.put("$H/notes", "open\n");
    let cap = r#"#lang shill/cap
        require shill/filesys shill/native;
        provide pry : {home : dir?, tools : native-wallet/c, out : file?} -> any;
        pry = fun (home, tools, out) {
          cat = pkg-native("cat", tools);
          ignore(cat(["$H/notes", "HELD"], extra = [home], stdout = out));
          state = lookup-path(home, ".local/state");
          ancho = lookup(state, "ancho");
          map(error-code, [lookup(ancho, "reviews"), create-dir(ancho, "reviews"),
            rename(state, ancho, "ancho", state, "moved")]);
        };"#;
    t.put("$O/pry.cap", t.expand(&cap.replace("HELD", &held)));
    let ambient = r#"require "pry.cap"; pry(open-dir("~"), system-wallet(), stdout);"#;
    t.put("$O/pry.amb", format!("#lang shill/ambient\n{ambient}"));
    let script = t.ancho(&format!("script --engine {} $O/pry.amb", t.variant.engine));
    let refusals = r#"["EACCES", "EACCES", "EACCES"]"#;
    assert_eq!(script.exits(0).stdout, format!("open\n{refusals}\n"));
}

#[apply(each_layer)]
fn a_grant_that_holds_the_store_is_held_back(t: &Scene) {
    t.put("$H/.profile", "");
    review_with(
        t,
        "--review -w $H",
        &format!("echo new >$H/.profile; ! ls {STORE}"),
    );
    assert_eq!(changes(t), [t.expand("changed $H/.profile [startup file]")]);
    apply(t);
}

#[apply(each_layer)]
fn the_paths_are_the_usual_ones_within_a_wider_grant(t: &Scene) {
    t.put("folder/file", "");
    let script = "pwd -P; cd folder; mv ../folder ../other; cd $W/other; /bin/pwd -P; ls";
    let output = review_with(t, "--review -r / -w $W", script);
    assert_eq!(output.stdout, t.expand("$W\n$W/other\nfile\n"));
}

#[apply(each_layer)]
fn a_granted_socket_is_the_real_one(t: &Scene) {
    let listener = UnixListener::bind(t.path("socket")).unwrap();
    t.user.own(t.path("socket"));
    let send =
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket'); s.send(b'hi')";
    let script = format!("python3 -ISc \"{send}\"; touch new");
    review_with(t, "--review -w $W --connect unix:socket", &script);
    let mut heard = String::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_string(&mut heard)
        .unwrap();
    assert_eq!((heard, changes(t)), ("hi".into(), vec!["added new".into()]));
}

#[test]
fn what_cannot_be_copied_is_not_lost() {
    let t = &scene!(Variant::AGENT);
    t.sh("mkdir -p in/closed; echo kept | tee in/file >in/closed/file; chmod 0 in/file in/closed")
        .succeeds();
    let script = "! cat in/file; ! ls in/closed; ! mv in/file moved; ! rm -rf in; touch in/new";
    review(t, script);
    assert_eq!(changes(t), ["added in/new"]);
    apply(t);
    t.run("--review --append in/file -- true")
        .exits(125)
        .complains("cannot be read");
    assert_eq!(
        t.sh("chmod 700 in/*; cat in/file in/closed/file")
            .succeeds(),
        "kept\nkept\n"
    );
}

#[test]
fn a_mount_beneath_a_grant_is_held_back() {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let t = &scene!();
    let script = "mkdir disk; mount -t tmpfs other disk; echo old >disk/file
        $RUN --review -w . -- sh -c 'echo new >>disk/file'; cat disk/file; $ANCHO apply; cat disk/file";
    let output = t
        .command("unshare -Urm sh -ec")
        .arg(t.expand(script))
        .succeeds();
    assert_eq!(output, "old\nold\nnew\n");
}

fn the_layer_suits_the_host(t: &Scene) {
    t.put("untouched", "");
    review(t, "touch new");
    let held = t.sh(&format!("ls {STORE}/*/0/w")).succeeds();
    let is_overlay = t.variant.engine == "view";
    assert_eq!(
        held,
        if is_overlay {
            "new\n"
        } else {
            "new\nuntouched\n"
        }
    );
}
variants!(the_layer_suits_the_host:
    view = Variant::VIEW,
    view_as_root = Variant::VIEW.for_root(true),
    agent = Variant::new("agent", &[]),
    container = Variant::AUTO.on(Host::Container),
    ubuntu = Variant::AUTO.on(Host::NoMounts),
);

#[test]
fn what_cannot_be_held_back_is_refused() {
    let t = &scene!();
    t.run("--review -w / -- true")
        .exits(125)
        .complains("cannot hold back");
    t.run("--review --ask -w . -- true")
        .exits(125)
        .complains("--ask");
    t.run("--review --dry-run -w . -- true").exits(125);
    assert!(!t.exists(STORE));
}

#[apply(each_layer)]
fn a_new_name_may_become_a_folder(t: &Scene) {
    review_with(t, "--review -w out", "mkdir out; echo 1 >out/file");
    review_with(t, "--continue -w out", "echo 2 >>out/file");
    apply(t);
    assert_eq!(t.read("out/file"), "1\n2\n");
}

#[apply(each_layer)]
fn the_log_and_the_report_are_real_and_no_changes(t: &Scene) {
    t.run("--review -w . --log log --report report -- touch new")
        .succeeds();
    assert_eq!(changes(t), ["added new"]);
    assert!(t.read("report").contains("exited") && !t.read("log").is_empty());
}
