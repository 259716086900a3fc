//! A name is removed while the sandbox runs, or while it holds the file open.

use crate::support::*;

#[apply(each_engine)]
fn a_file_that_has_lost_one_of_its_names_can_still_be_changed(t: &Scene) {
    let script = "import fcntl, os
fd = os.open('first', os.O_CREAT | os.O_WRONLY, 0o600)
os.link('first', 'second')
os.unlink('first')
os.fchmod(fd, 0o640)
os.utime(fd, (1, 1))
fcntl.flock(fd, fcntl.LOCK_EX)
stat = os.stat('second')
print(oct(stat.st_mode), stat.st_mtime)
os.unlink('second')";
    let outside = t.command("python3 -c").arg(script).succeeds();
    assert_eq!(outside, "0o100640 1.0\n");
    assert_eq!(t.run("-w . -- python3 -c").arg(script).succeeds(), outside);
}

#[apply(each_engine)]
fn a_name_that_only_looks_removed_keeps_its_own_rights(t: &Scene) {
    t.put("file (deleted)", "kept\n");
    let script = "exec 3<'file (deleted)'; echo lost >/dev/fd/3";
    t.run_sh("-w . -r 'file (deleted)'", script).fails();
    assert_eq!(t.read("file (deleted)"), "kept\n");
    t.run_sh("-w .", script).succeeds();
    assert_eq!(t.read("file (deleted)"), "lost\n");
}

#[apply(each_engine)]
fn making_a_name_anew_gives_no_right_on_the_file_that_had_it(t: &Scene) {
    let script = "import os
old = os.open('$O/old', os.O_PATH)
os.unlink('$O/old')
open('$O/old', 'w').close()
print('made', flush=True)
print(open(f'/dev/fd/{old}').read())";
    let script = t.expand(script);
    t.put("$O/old", "secret");
    let outside = t.command("python3 -c").arg(&script).succeeds();
    assert_eq!(outside, "made\nsecret\n");
    t.put("$O/old", "secret");
    let grant =
        "$O=+lookup with {+stat,+unlink},+unlink-file,+create-file with {+read,+write,+append}";
    let inside = t.run(&format!("--grant '{grant}' -- python3 -c"));
    assert_eq!(inside.arg(&script).fails().stdout, "made\n");
}

#[apply(each_engine)]
fn a_read_only_name_cannot_be_taken_once_it_is_removed_from_outside(t: &Scene) {
    let acts = [
        "echo new >F",
        "touch x; ln x F",
        "touch x; mv x F",
        "mkdir -p d; mv -T d F",
        "ln -s x F",
        "mkdir F",
        "mkfifo F",
        "ln -sf F link; echo new >link",
    ];
    for act in acts {
        t.sh(&format!("{act} && rm -r F")).succeeds();
    }
    t.put("F", "old\n");
    let script = format!("echo ready; read go; {}; echo done", acts.join("; "));
    let mut sandbox = t.run_sh("-w . -r F", &script).spawn();
    sandbox.read_line();
    t.sh("rm F").succeeds();
    sandbox.send("go\n");
    assert_eq!(sandbox.wait().stdout, "done\n");
    assert!(!t.list(".").contains(&"F".to_owned()));
}

#[apply(each_engine)]
fn a_table_of_sockets_can_be_reopened_after_another_lookup(t: &Scene) {
    let script = "python3 -c \"import os
held = os.open('/proc/self/net/unix', os.O_PATH)
os.stat('/proc/self/net/unix')
print(open(f'/dev/fd/{held}').read().split()[0])\"";
    assert_eq!(t.sh(script).succeeds(), "Num\n");
    assert_eq!(t.run_sh("", script).succeeds(), "Num\n");
}
