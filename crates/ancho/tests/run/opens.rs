//! An open gives what it does outside, however directories change around it.

use std::fs;

use crate::support::*;

const TURNS: usize = 2;

/// `read` gives the start of a file and its flags, or the error.
const READER: &str = r#"
import ctypes, errno, fcntl, os, sys, threading
def read(name, flags=0):
    try: fd = os.open(name, flags)
    except OSError as error: return errno.errorcode[error.errno]
    try: return os.read(fd, 9).decode() + oct(fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
    except OSError as error: return errno.errorcode[error.errno]
    finally: os.close(fd)
"#;

/// Runs `READER` and `script` outside and then in a sandbox, and returns what both printed.
#[track_caller]
fn same_as_outside(t: &Scene, script: &str) -> String {
    t.put("reader.py", format!("{READER}{script}"));
    let outside = t.command("python3 reader.py").succeeds();
    assert_eq!(t.run("-w $W -- python3 reader.py").succeeds(), outside);
    outside
}

#[apply(each_engine)]
fn every_change_of_directory_counts_at_once(t: &Scene) {
    t.put("a/name", "a");
    t.put("b/name", "b");
    let script = r#"
top, libc = os.getcwd(), ctypes.CDLL(None)
b = os.open("b", os.O_RDONLY)
def elsewhere(act):
    thread = threading.Thread(target=act); thread.start(); thread.join()
def by_one_that_stays():
    done = threading.Event()
    threading.Thread(target=lambda: (os.fchdir(b), done.set(), threading.Event().wait()), daemon=True).start()
    done.wait()
def exchange(): libc.renameat2(-100, (top + "/a").encode(), -100, (top + "/b").encode(), 2)
for change in (lambda: os.chdir("../b"), lambda: os.fchdir(b), lambda: elsewhere(lambda: os.fchdir(b)),
               lambda: elsewhere(lambda: os.chdir("../b")), exchange, by_one_that_stays):
    for _ in range(6):
        os.chdir(top + "/a"); before = read("name"); change()
        print(before[0] + read("name")[0], end="")
    print(end=" ")
"#;
    let moved = "ab".repeat(6);
    let expected = format!("{moved} {moved} {moved} {moved} aabbaabbaabb {moved} ");
    assert_eq!(same_as_outside(t, script), expected);
}

#[apply(each_engine)]
fn every_kind_of_file_opens_as_it_does_outside(t: &Scene) {
    sample_tree(t, "$W");
    t.command("mkfifo fifo").succeeds();
    t.sh("echo >locked; chmod 0 locked").succeeds();
    link(t, "dir", "door");
    let script = r#"
for name in "file ./file link dir dir/inner door/inner file/ file/x absent absent/x locked".split():
    for flags in 0, os.O_NONBLOCK, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_APPEND:
        print(name, read(name, flags), read(os.getcwd() + "/" + name, flags))
print(read("fifo", os.O_NONBLOCK))
os.mkdir("gone"); os.chdir("gone"); os.rmdir("../gone"); print(read("name"))
"#;
    assert_eq!(same_as_outside(t, script).lines().count(), 57);
}

#[apply(each_engine)]
fn a_link_leads_where_it_does_in_the_sandbox(t: &Scene) {
    t.put("$O/file", "secret");
    link(t, "$O", "door");
    link(t, "/proc/self/comm", "own");
    let script = "print(read('door/file')[:6]); print(read('own')[:6])";
    t.put("reader.py", format!("{READER}{script}"));
    assert_eq!(
        t.command("python3 reader.py").succeeds(),
        "secret\npython\n"
    );
    let inside = t.run("-w $W -- python3 reader.py").succeeds();
    assert_eq!(inside, "ENOENT\npython\n");
}

/// Says what the program reads in its working directory, just after that was moved to `place` and
/// given a secret.
fn read_after_a_move(t: &Scene, program: Cmd, place: &str) -> Vec<String> {
    let (home, away) = (t.path("here"), t.path(place));
    let mut program = program.spawn();
    let turn = |_| {
        program.read_line();
        fs::rename(&home, &away).unwrap();
        fs::write(away.join("late"), "secret").unwrap();
        program.send("\n");
        let seen = program.read_line();
        fs::remove_file(away.join("late")).unwrap();
        fs::rename(&away, &home).unwrap();
        program.send("\n");
        seen
    };
    (0..TURNS).map(turn).collect()
}

/// In a view the kernel decides, and to it the directory stays a part of its mount.
fn a_directory_that_is_moved_out_of_reach_shows_nothing_new(t: &Scene) {
    let script = r#"
os.chdir("here")
while True:
    print(flush=True); input(); print(read("late")[:6], flush=True); input()
"#;
    t.put("reader.py", format!("{READER}{script}"));
    t.put("here/name", "");
    t.mkdir("d");
    for (flags, place) in [
        ("", "$O/here"),
        ("-w $O/report", "$O/here"),
        ("--deny $W/d/*", "$W/d/here"),
        ("--grant $W/d=+lookup,+stat", "$W/d/here"),
    ] {
        let outside = read_after_a_move(t, t.command("python3 reader.py"), place);
        assert_eq!(outside, ["secret"; TURNS]);
        let program = t.run(&format!("-w $W {flags} -- python3 reader.py"));
        let inside = read_after_a_move(t, program, place);
        assert!(!inside.contains(&"secret".to_owned()), "{flags}");
    }
}
variants!(a_directory_that_is_moved_out_of_reach_shows_nothing_new:
    agent = Variant::new("agent", &[]), container = Variant::AGENT);

#[apply(each_engine)]
fn a_directory_that_was_left_is_not_held(t: &Scene) {
    t.put("name", "");
    let script = r#"
import select
IN_DELETE_SELF, libc, top = 0x400, ctypes.CDLL(None), os.open(".", os.O_RDONLY)
os.mkdir("d")
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b"d", IN_DELETE_SELF)
os.chdir("d"); os.fchdir(top); os.rmdir("d")
print(len(select.select([watch], [], [], 30)[0]))
"#;
    assert_eq!(same_as_outside(t, script), "1\n");
}

#[apply(each_engine)]
fn a_lock_ends_with_the_last_close(t: &Scene) {
    t.put("name", "");
    t.define("LOCKER", compile("locker", LOCKER).display());
    assert_eq!(t.run("-w $W -- $LOCKER").succeeds(), "0\n");
}

/// Counts how often a shared lock of either kind is still there after its descriptor was closed.
const LOCKER: &str = r#"
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>
int main(void) {
    int lingered = 0, witness = open("name", O_RDWR);
    for (int round = 0; round < 400; round++) {
        struct flock asked = {.l_type = F_WRLCK}, shared = {.l_type = F_RDLCK};
        int fd = open("name", O_RDONLY);
        if ((round % 2 ? flock(fd, LOCK_SH) : fcntl(fd, F_OFD_SETLK, &shared)) || close(fd))
            return 1;
        lingered += fcntl(witness, F_OFD_GETLK, &asked) || asked.l_type != F_UNLCK;
        lingered += flock(witness, LOCK_EX | LOCK_NB) || flock(witness, LOCK_UN);
    }
    printf("%d\n", lingered);
}
"#;

/// Holds a lease on `leased` until its input ends, and says when an open has run into that.
const LESSEE: &str = r#"
import fcntl, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open("leased", os.O_WRONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True); signal.sigwait([signal.SIGIO]); print(flush=True); sys.stdin.read()
"#;

#[apply(each_engine)]
fn an_open_waits_for_a_lease_and_holds_up_nobody_else(t: &Scene) {
    wait_for_a_lease(t, "-w $W");
    wait_for_a_lease(t, "-w $W --deny **/.env");
}

fn wait_for_a_lease(t: &Scene, flags: &str) {
    t.put("leased", "leased");
    t.put("name", "free");
    let mut lessee = t.command("python3 -c").arg(LESSEE).spawn();
    lessee.read_line();
    let script =
        "cat $W/leased & read line; for i in $(seq 100); do read x <name; done; echo $x; wait";
    let mut program = t.run_sh(flags, script).spawn();
    lessee.read_line();
    program.send("\n");
    assert_eq!(program.read_line(), "free");
    lessee.stop();
    assert_eq!(program.wait().stdout, "leased");
}

#[apply(each_engine)]
fn a_path_that_climbs_opens_as_it_does_outside(t: &Scene) {
    let mut folder = String::new();
    for level in 0..9 {
        t.put(&format!("{folder}name"), level.to_string());
        folder += "d/";
    }
    link(t, "name", "d/d/d/d/d/d/d/link");
    let script = r#"
above = os.getcwd() + "/d" * 7
os.chdir(above + "/d")
def show(*names):
    for name in names:
        read(name); print(read(name).split("0o")[0], end=" ")
show(*("../" * levels + "name" for levels in range(9)))
show("./../name", "../d/name", "../link", "../absent", "../name/x", "../d")
read("../../name"); os.chmod(above, 0o600)
print(read("../../name"), read("../../absent")); os.chmod(above, 0o700)
"#;
    assert_eq!(
        same_as_outside(t, script),
        "8 7 6 5 4 3 2 1 0 7 8 7 ENOENT ENOTDIR EISDIR EACCES EACCES\n"
    );
}

#[apply(each_engine)]
fn a_path_that_climbs_follows_a_move_at_once(t: &Scene) {
    t.put("a/here/name", "");
    t.put("a/name", "a");
    t.put("b/name", "b");
    let script = r#"
a, b = (os.getcwd() + folder for folder in ("/a/here", "/b/here"))
os.chdir(a)
for _ in range(6):
    for move in (a, b), (b, a):
        before = read("../name"); os.rename(*move)
        print(before[0] + read("../name")[0], end="")
"#;
    assert_eq!(same_as_outside(t, script), "abba".repeat(6));
}

#[apply(each_engine)]
fn a_path_that_climbs_out_of_its_grant_finds_nothing(t: &Scene) {
    t.put("a/here/name", "");
    t.put("a/name", "secret");
    t.put("name", "secret");
    let script = "os.chdir('a/here')
for name in '../name', '../../name', '../absent': print(read(name)[:6])";
    t.put("reader.py", format!("{READER}{script}"));
    let outside = t.command("python3 reader.py").succeeds();
    assert_eq!(outside, "secret\nsecret\nENOENT\n");
    let inside = t
        .run("-r reader.py -w a/here -- python3 reader.py")
        .succeeds();
    assert_eq!(inside, "ENOENT\n".repeat(3));
}
