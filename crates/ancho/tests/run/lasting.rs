//! A protection lasts the whole run, whatever the user does outside, and reaches into the next run.

use ancho_testkit::{Scene, Terminal, User, apply, each_engine, eventually, skip};

use crate::support::LOADER;

/// Runs `before`, then `outside` with no sandbox, then `after` in the same sandbox as `before`.
fn around(t: &Scene, flags: &str, before: &str, outside: &str, after: &str) -> String {
    let script = format!("{before}; echo ready; read go; {after}; true");
    let mut sandbox = t.run_sh(flags, &script).spawn();
    let mut output = String::new();
    loop {
        match sandbox.read_line().trim_end() {
            "ready" => break,
            line => output += &format!("{line}\n"),
        }
    }
    t.sh(outside).succeeds();
    sandbox.send("go\n");
    output + &sandbox.wait().stdout
}

fn checkout(t: &Scene) {
    t.sh("git init -q . && echo text >file && git add file")
        .succeeds();
}

const COMMIT: &str = "git -c user.name=A -c user.email=a@example.org commit -qm first";

#[apply(each_engine)]
fn a_read_only_file_stays_so_when_it_is_saved_by_rename(t: &Scene) {
    let attack =
        "echo evil >>Makefile; chmod 777 Makefile; echo evil >x; mv x Makefile; rm -f Makefile";
    for save in [
        "echo new >tmp; mv tmp Makefile",
        "mv Makefile Makefile~; echo new >Makefile; rm Makefile~",
    ] {
        t.put("Makefile", "old\n");
        let after = format!("cat Makefile; {attack}");
        let output = around(t, "-w . -r Makefile", "cat Makefile", save, &after);
        assert_eq!([output, t.read("Makefile")], ["old\nnew\n", "new\n"]);
        t.sh("test ! -x Makefile").succeeds();
    }
    t.run_sh("-w .", attack).succeeds();
    assert!(!t.exists("Makefile"));
}

#[apply(each_engine)]
fn a_read_only_folder_stays_so_when_it_is_made_anew(t: &Scene) {
    t.put("a/hooks/old", "");
    let attack = "touch a/hooks/evil; mkdir a/hooks/sub; ln -s x a/hooks/link; mv a b";
    let anew = "rm -r a; mkdir -p a/hooks; touch a/hooks/new";
    let after = format!("ls a/hooks; {attack}");
    assert_eq!(around(t, "-w . -r a/hooks", "true", anew, &after), "new\n");
    assert_eq!(t.list("a/hooks"), ["new"]);
    t.run_sh("-w .", attack).succeeds();
    assert_eq!(t.list("b/hooks"), ["evil", "link", "new", "sub"]);
}

#[apply(each_engine)]
fn a_map_goes_on_covering_what_is_saved_by_rename(t: &Scene) {
    t.put("$O/fake", "fake\n");
    t.put("$O/empty/.keep", "");
    let save = "echo secret2 >tmp; mv tmp .env; rm -r keys; mkdir keys; echo key2 >keys/id";
    for grant in ["-w .", "-r ."] {
        t.put(".env", "secret\n");
        t.put("keys/id", "key\n");
        let flags = format!("{grant} --map .env=$O/fake --map keys=$O/empty");
        let read = "cat .env keys/id";
        assert_eq!(around(t, &flags, read, save, read), "fake\nfake\n");
        assert_eq!(t.run_sh(grant, read).succeeds(), "secret2\nkey2\n");
    }
}

#[apply(each_engine)]
fn a_file_that_is_granted_by_name_follows_its_name(t: &Scene) {
    for name in ["$O/config", "$O/source", "$O/log", "$O/neighbour"] {
        t.put(name, "old\n");
    }
    let flags = "-r $O/config --map /mapped=$O/source --append $O/log";
    let look = "cat $O/config /mapped; stat -c %s $O/config; echo line >>$O/log";
    let save = "cd $O; sed -i s/old/newer/ config source; mv log log.1; : >log";
    let after = format!("{look}; cat $O/neighbour; echo evil >$O/config");
    assert_eq!(
        around(t, flags, look, save, &after),
        "old\nold\n4\nnewer\nnewer\n6\n"
    );
    let files = ["$O/log.1", "$O/log", "$O/config"].map(|name| t.read(name));
    assert_eq!(files, ["old\nline\n", "line\n", "newer\n"]);
}

#[apply(each_engine)]
fn a_program_that_was_replaced_never_runs_in_its_old_form(t: &Scene) {
    t.sh("cp /bin/echo $O/tool").succeeds();
    let (run, save) = (
        "$O/tool old; echo $?",
        "cp /bin/true $O/new; mv $O/new $O/tool",
    );
    assert_eq!(around(t, "-r $O/tool", run, save, run), "old\n0\n126\n");
}

#[apply(each_engine)]
fn a_program_that_is_granted_by_name_does_not_open_its_neighbours(t: &Scene) {
    t.sh("cp /bin/echo $O/granted; cp /bin/echo $O/neighbour")
        .succeeds();
    let script = &format!("$O/granted one; $O/neighbour two; {LOADER} $O/neighbour three; true");
    assert_eq!(t.sh(script).succeeds(), "one\ntwo\nthree\n");
    assert_eq!(t.run_sh("-r $O/granted", script).succeeds(), "one\n");
}

#[apply(each_engine)]
fn git_is_read_only_in_a_writable_grant(t: &Scene) {
    checkout(t);
    let config = t.read(".git/config");
    let attack = "echo evil >.git/hooks/pre-commit; git config core.fsmonitor evil; mv .git moved";
    let script = format!("{attack}; touch built; git status --short");
    assert_eq!(t.run_sh("-w .", &script).succeeds(), "A  file\n?? built\n");
    assert!(!t.exists(".git/hooks/pre-commit"));
    assert_eq!(t.read(".git/config"), config);
    t.run_sh("-w .", COMMIT).fails();
    t.run_sh("-w . -w .git", COMMIT).succeeds();
    t.sh(attack).succeeds();
    assert_eq!(t.read("moved/hooks/pre-commit"), "evil\n");
}

#[apply(each_engine)]
fn git_is_read_only_as_a_file_as_a_link_and_in_a_map(t: &Scene) {
    t.put("worktree/.git", "gitdir: elsewhere\n");
    t.put("linked/real/config", "kept\n");
    t.put("$O/mapped/.git/config", "kept\n");
    t.sh("ln -s real linked/.git").succeeds();
    let flags = "-w worktree -w linked --map /m=$O/mapped -w /m";
    let attack = "for f in worktree/.git linked/real/config /m/.git/config; do echo evil >$f; done; \
                  ln -sfT evil linked/.git; touch worktree/new linked/new /m/new";
    t.run_sh(flags, attack).succeeds();
    let files = [
        "worktree/.git",
        "linked/.git/config",
        "$O/mapped/.git/config",
    ];
    assert_eq!(
        files.map(|it| t.read(it)),
        ["gitdir: elsewhere\n", "kept\n", "kept\n"]
    );
    t.run_sh("-w .", "echo evil >worktree/.git").succeeds();
}

#[apply(each_engine)]
fn git_init_and_clone_work_inside(t: &Scene) {
    let script = format!(
        "git init -q . && echo text >file && git add file && {COMMIT} && git clone -q . copy"
    );
    t.run_sh("-w .", &script).succeeds();
    assert_eq!(t.read("copy/file"), "text\n");
    t.run_sh("-w .", "git clone -q . second && rm -rf copy")
        .succeeds();
    assert_eq!(t.list("."), [".git", "file", "second"]);
}

#[apply(each_engine)]
fn git_is_read_only_again_once_it_has_been_replaced(t: &Scene) {
    checkout(t);
    let script = "echo ready; while read go; do [ -w .git/hooks ] && echo writable || echo closed; done; \
                  touch .git/hooks/evil";
    let mut sandbox = t.run_sh("-w .", script).spawn();
    sandbox.read_line();
    t.sh("git init -q $O/new && mv .git $O/old && mv $O/new/.git .git")
        .succeeds();
    eventually("the new .git is read-only", || {
        sandbox.send("go\n");
        sandbox.read_line().trim_end() == "closed"
    });
    assert_ne!(sandbox.wait().code(), Some(0));
    assert!(t.exists(".git/hooks") && !t.exists(".git/hooks/evil"));
}

#[apply(each_engine)]
fn a_link_that_one_run_plants_grants_the_next_nothing(t: &Scene) {
    t.put("$O/secret", "hidden");
    for (flags, name) in [("-w . -w out", "out"), ("-w . --map /data=out", "/data")] {
        t.sh("rm -rf out; mkdir out").succeeds();
        t.run_sh(flags, "rmdir out && ln -s $O out").succeeds();
        let next = t.run(&format!("{flags} -- cat {name}/secret")).exits(125);
        next.complains("could have made the link");
    }
    assert_eq!(t.run("-w . -w $O -- cat out/secret").succeeds(), "hidden");
}

#[apply(each_engine)]
fn a_second_group_is_kept_as_it_is_outside(t: &Scene) {
    if !User::current().is_root() {
        skip!("needs root, to give the user a second group");
    }
    let (uid, gid) = (t.user.uid, t.user.gid);
    let as_member = |line: &str| {
        let line = format!("setpriv --reuid {uid} --regid {gid} --groups 50 {line}");
        t.sh(&line).user(User::current()).succeeds()
    };
    let work =
        "sh -c 'sed -i s/a/b/ file && cp -p file copy && stat -c %g file copy - <file && rm copy'";
    t.put("file", "a\n");
    as_member("chgrp 50 . file");
    assert_eq!(as_member(work), "50\n50\n50\n");
    for grant in ["-w .", "-w . -w file"] {
        assert_eq!(
            as_member(&format!("$RUN {grant} -- {work}")),
            "50\n50\n50\n"
        );
    }
    // Go, musl and newer versions of glibc make the `fstat` call itself.
    let fstat = "$b = 0 x 144; syscall SYS_fstat(), 0, $b; print unpack q(x32 L), $b";
    let raw = format!("$RUN -w . -- perl -e 'require q(syscall.ph); {fstat}' <file");
    assert_eq!(as_member(&raw), "50");
    as_member("$RUN -w file -- sed -i s/b/c/ file");
    assert_eq!(t.sh("stat -c %g file; cat file").succeeds(), "50\nc\n");
}

#[apply(each_engine)]
fn the_mode_of_the_terminal_cannot_be_changed(t: &Scene) {
    let change = "perl -e 'chmod 0666, \\*STDIN; chmod 0666, q(/proc/self/fd/1)'";
    let mode = "stat -Lc mode=%a /dev/stdin";
    let script = format!("chmod 600 $(tty); $RUN -- {change}; {mode}; {change}; {mode}");
    let screen = Terminal::start(t, &script).finish();
    assert_eq!(
        screen.split_whitespace().collect::<Vec<_>>(),
        ["mode=600", "mode=666"]
    );
}

#[apply(each_engine)]
fn a_run_cannot_hide_git_from_the_next_by_a_folders_mode(t: &Scene) {
    t.sh("git init -q work").succeeds();
    let plant = "chmod 755 work && echo evil >work/.git/hooks/pre-commit";
    t.run_sh("-w work", "chmod 0 work").succeeds();
    let refusal = t.run_sh("-w work", plant).exits(125);
    refusal.complains(".git read-only: permission denied");
    t.sh("chmod 755 work").succeeds();
    assert!(!t.exists("work/.git/hooks/pre-commit"));
    t.sh(plant).succeeds();
}

#[apply(each_engine)]
fn git_stays_read_only_when_an_inner_checkout_is_made_anew(t: &Scene) {
    t.sh("git init -q inner").succeeds();
    let anew = "rm -rf inner; git init -q inner";
    let plant = "echo evil >inner/file; ln inner/file inner/.git/hooks/pre-commit";
    around(t, "-w . -w inner", "true", anew, plant);
    assert!(t.exists("inner/file") && !t.exists("inner/.git/hooks/pre-commit"));
    t.run_sh("-w . -w inner/.git", plant).succeeds();
    assert!(t.exists("inner/.git/hooks/pre-commit"));
}
