//! Directories in which a program may look anything up, and do little else.

use ancho_testkit::{Scene, apply, each_engine, variants};

use crate::sandboxes::{prepare, shell, works};

const LOOKING: &str = "dir/c(+lookup, +stat, +chdir)";
const ADDING: &str = "dir/c(+lookup, +stat, +chdir, +create-dir with {
    +lookup, +stat, +contents, +read, +write, +append, +create-file})";

#[apply(each_engine)]
fn looking_allows_nothing_else(t: &Scene) {
    let allowed =
        "test -s d/file -a -d d/sub -a -h d/link && cd d/sub && test -f true -a -f ../file";
    let refused = [
        "cat d/file",
        "ls d",
        "ls d/sub",
        "perl -e 'exit !sysopen F, q(d/sub), 0'",
        "perl -e 'exit !(sysopen(F, q(d/file), 010000000) && open G, q(/proc/self/fd/) . fileno F)'",
        "readlink d/link",
        "test -f d/link",
        "test -r d/file",
        "test -w d/file",
        "test -x d/sub/true",
        "d/sub/true",
        "getfattr -n user.old d/file",
        "echo new >>d/file",
        "perl -e 'exit !truncate q(d/file), 0'",
        "chmod 600 d/file",
        "touch -c d/file",
        "setfattr -n user.new -v 1 d/file",
        "unlink d/file",
        "mkdir d/new",
        "ln d/file /tmp/twin || ln d/file d/twin",
        "perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; exit !bind S, sockaddr_un q(d/socket)'",
    ];
    prepare(t);
    assert!(works(t, &[LOOKING], allowed));
    let state = || t.sh("find d -printf '%p %m %s %C@\\n' | sort").succeeds();
    let before = state();
    for command in refused {
        assert!(!works(t, &[LOOKING], command), "{command}");
    }
    assert_eq!(state(), before);
    for command in refused {
        prepare(t);
        t.sh(&command.replace("/tmp", "$O")).succeeds();
    }
}

#[apply(each_engine)]
fn no_directory_that_is_handed_over_leads_outside(t: &Scene) {
    t.put("$O/secret", "");
    for command in [
        "cd d && test -e ../../o/secret",
        "mkdir d/new && exec 3<d/new && test -e /proc/self/fd/3/../../../o/secret",
    ] {
        prepare(t);
        t.sh(command).succeeds();
        prepare(t);
        assert!(!works(t, &[ADDING], command), "{command}");
    }
    assert!(t.exists("d/new"));
}

#[apply(each_engine)]
fn reading_and_listing_are_told_apart(t: &Scene) {
    let commands = [
        "cat d/sub/true >/dev/null",
        "ls d/sub",
        "ls / /dev . | grep -qx d",
    ];
    prepare(t);
    for (privileges, expected) in [
        ("+read", [true, false, true]),
        ("+contents", [false, true, true]),
        ("+read, +contents", [true, true, true]),
    ] {
        let contract = format!("dir/c(+lookup, +stat, {privileges})");
        let results = commands.map(|command| works(t, &[&contract], command));
        assert_eq!(results, expected, "{privileges}");
    }
}

#[apply(each_engine)]
fn the_private_tmp_around_one_allows_nothing_in_it(t: &Scene) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    t.user.own(folder.path());
    t.define("F", folder.path().display());
    t.sh("echo text >$F/file && ln -s $F d").succeeds();
    assert!(works(t, &[LOOKING], &t.expand("test -s $F/file")));
    for command in ["cat $F/file", "ls $F", "unlink $F/file"].map(|it| t.expand(it)) {
        assert!(!works(t, &[LOOKING], &command), "{command}");
        t.sh(&command).succeeds();
    }
}

#[apply(each_engine)]
fn what_is_created_can_be_used(t: &Scene) {
    prepare(t);
    let command =
        "mkdir d/sub/new && echo a >d/sub/new/f && grep -q a d/sub/new/* && test -w d/sub/new/f";
    assert!(works(t, &[ADDING], command));
    let linking =
        "dir/c(+lookup, +stat, +create-dir with {+lookup, +stat, +add-symlink, +read-symlink})";
    let command =
        "mkdir d/new && ln -s ../file d/new/link && test -f d/new/link && ! test -f d/link";
    assert!(works(t, &[linking], command));
}

#[apply(each_engine)]
fn a_file_moves_between_two_such_directories(t: &Scene) {
    t.put("from/file", "");
    t.mkdir("to");
    let grants =
        "--grant from=+lookup,+stat,+rename-from,+rename --grant to=+lookup,+stat,+rename-to";
    t.run_sh(grants, "perl -e 'exit !rename q(from/file), q(to/file)'")
        .succeeds();
    assert!(t.exists("to/file"));
}

variants!(the_copies_in_a_view_stay_readable_beside_them: view = Variant::VIEW);
fn the_copies_in_a_view_stay_readable_beside_them(t: &Scene) {
    prepare(t);
    t.put("$O/own.conf", "text");
    t.put("log", "");
    drop(shell(
        t,
        &[LOOKING],
        "grep -q text /etc/ssh/ssh_config.d/own.conf",
    ));
    let host = "mount --bind $O /etc/ssh/ssh_config.d && $ANCHO script main.amb &&
        $ANCHO run --append log -- cat /etc/ssh/ssh_config.d/own.conf";
    let output = t.command("unshare -Urm sh -c").arg(t.expand(host));
    assert_eq!(output.succeeds(), "0\ntext");
}
