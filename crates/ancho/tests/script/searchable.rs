//! Directories in which anything may be looked up, and little else done. A view mounts them, and
//! must give the agent's answers.

use ancho_testkit::{Scene, apply, each_engine, variants};

use crate::sandboxes::{prepare, works};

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

variants!(a_view_mounts_them: view = Variant::VIEW);
fn a_view_mounts_them(t: &Scene) {
    prepare(t);
    let is_mounted = t.expand("grep -q ' $W/d .*noexec' /proc/self/mountinfo");
    assert!(works(t, &[LOOKING], &is_mounted) && works(t, &[ADDING], &is_mounted));
    assert!(!works(
        t,
        &["dir/c(+lookup with {+stat}, +stat)"],
        &is_mounted
    ));
}
