//! A lookup sees each change at once, and tells nothing of what is hidden.

use crate::support::*;

/// The pattern sends calls to the agent under every engine.
const DELEGATED: &str = "-w $W --deny **/.env";

/// Changes its directory, descriptors and umask, and shows what it finds after each step.
const CALLER: &str = r#"
import os, sys, threading
def read(name, **start):
    with open(os.open(name, os.O_RDONLY, **start)) as file:
        return file.read()
def show(folder):
    for _ in range(2):
        os.close(os.open("new", os.O_WRONLY | os.O_CREAT))
        mode = os.stat("new").st_mode
        os.unlink("new")
        yield read("name"), read("name", dir_fd=folder), os.stat(folder).st_mode, mode
def step():
    print(set(show(held)), flush=True)
top = os.getcwd()
for name in "a", "b":
    os.mkdir(name, 0o700 if name == "a" else 0o750)
    with open(name + "/name", "w") as file:
        file.write(name)
os.chdir("a")
held, other = os.open(".", os.O_RDONLY), os.open("../b", os.O_RDONLY)
step()
os.fchdir(other); step()
os.dup2(other, held); step()
os.umask(0o077); step()
os.rename(top + "/a", top + "/c"); os.rename(top + "/b", top + "/a"); step()
os.rename(top + "/c", top + "/b"); step()
# The thread takes over the first one's number.
threading.Thread(target=lambda: os.execv("/bin/cat", ["cat", "name"])).start()
threading.Event().wait()
"#;

#[apply(each_engine)]
fn a_callers_directory_descriptors_and_umask_are_never_stale(t: &Scene) {
    t.put("caller.py", CALLER);
    let outside = t.command("python3 caller.py").succeeds();
    assert_eq!(outside.lines().count(), 7, "{outside}");
    t.command("rm -r a b").succeeds();
    let inside = t.run_sh(DELEGATED, "exec python3 caller.py").succeeds();
    assert_eq!(inside, outside);
}

#[apply(each_engine)]
fn readlink_tells_nothing_of_a_directory_behind_a_link_to_outside(t: &Scene) {
    t.mkdir("$O/hidden");
    t.put("folder/file", "");
    link(t, "$O", "door");
    link(t, "folder", "near");
    let script = "import errno, os
for path in 'door/hidden door/absent folder folder/ folder/file folder/file/x folder/absent near near/'.split():
    try: print(os.readlink(path), end=' ')
    except OSError as error: print(errno.errorcode[error.errno], end=' ')";
    t.put("links.py", script);
    let rest = "ENOENT EINVAL EINVAL EINVAL ENOTDIR ENOENT folder EINVAL ";
    let outside = t.command("python3 links.py").succeeds();
    assert_eq!(outside, format!("EINVAL {rest}"));
    let inside = t.run("-w $W -- python3 links.py").succeeds();
    assert_eq!(inside, format!("ENOENT {rest}"));
}

#[apply(each_engine)]
fn readlink_sees_at_once_what_the_sandbox_has_made_of_a_directory(t: &Scene) {
    let script = "import os, sys
seen, folder = sys.argv[1:]
for _ in range(20):
    os.mkdir(folder)
    try: os.readlink(seen)
    except OSError: os.rmdir(folder); os.symlink('x', folder); print(os.readlink(seen), end='')
    os.unlink(folder)";
    t.put("links.py", script);
    for (flags, paths) in [
        ("-w $W", "$W/d $W/d"),
        ("-w $W --map /data=$W", "/data/d $W/d"),
        ("-r $W --map /data=$W -w /data", "$W/d /data/d"),
    ] {
        let inside = t.run(&format!("{flags} -- python3 links.py {paths}"));
        assert_eq!(inside.succeeds(), "x".repeat(20), "{flags}");
    }
}

#[apply(each_engine)]
fn readlink_comes_to_see_what_an_outsider_has_made_of_a_read_only_directory(t: &Scene) {
    t.mkdir("folder");
    let script = "import itertools, os
for turn in itertools.count():
    try: print(os.readlink(os.getcwd() + '/folder')); break
    except OSError: turn == 100 and print(flush=True)";
    t.put("links.py", script);
    let mut program = t.run("-r $W -- python3 links.py").spawn();
    program.read_line();
    t.command("rmdir folder").succeeds();
    link(t, "elsewhere", "folder");
    assert_eq!(program.read_line(), "elsewhere");
}

#[apply(each_engine)]
fn a_path_that_climbs_finds_what_the_host_has_elsewhere_or_not_at_all(t: &Scene) {
    t.put("$O/file", "mapped ");
    t.put("$O/dir/inner", "");
    t.put("real/file", "real ");
    let script = "echo private >/tmp/only-inside; ln -s /tmp/only-inside real/door; cd real
        cat ../real/file ../shown/file ../shown/dir/../../real/file ../real/door
        cd ../shown/dir && cat ../../real/file /usr/../tmp/only-inside
        for path in ../absent ../../real/absent ../absent/../file; do test ! -e $path; done";
    let flags = format!("{DELEGATED} --map $W/shown=$O");
    assert_eq!(
        t.run_sh(&flags, &format!("set -e; {script}")).succeeds(),
        "real mapped real private\nreal private\n"
    );
}

/// Says whether a file was ever missed, on a way there whose folder is exchanged with a higher one.
const CLIMBER: &str = r#"
import os, sys
for _ in range(int(sys.argv[1])):
    try: os.close(os.open("a/lower/" + "deep/../" * 8 + "../../file", os.O_RDONLY))
    except FileNotFoundError: sys.exit(1)
"#;
const EXCHANGER: &str = r#"
import ctypes, os
exchange = ctypes.CDLL(None).renameat2
print(flush=True)
while exchange(-100, b"a/lower", -100, b"upper", 2) == 0: os.sched_yield()
"#;

#[apply(each_engine)]
fn a_rename_cannot_make_a_path_that_climbs_tell_what_a_hidden_folder_lacks(t: &Scene) {
    t.put("file", "");
    t.put("climb.py", CLIMBER);
    t.mkdir("a/lower/deep");
    t.mkdir("upper/deep");
    let mut exchanger = t.command("python3 -c").arg(EXCHANGER).spawn();
    exchanger.read_line();
    t.run(&format!("{DELEGATED} -- python3 climb.py 2000"))
        .succeeds();
    t.command("python3 climb.py 1000000000").exits(1);
}

/// Counts the ways in which standard input opens for writing: by either call, with any two flags.
const REOPENER: &str = r#"
import ctypes, fcntl, itertools, os, stat
OPEN, OPENAT, EMPTY_PATH = 2, 257, 1 << 26
call, ways = ctypes.CDLL(None).syscall, 0
for (a, b), access in itertools.product(itertools.combinations([0] + [1 << bit for bit in range(6, 31)], 2), (1, 2)):
    for flags in a | b | access, a | b | access | EMPTY_PATH:
        for arguments in (OPEN, b"/proc/self/fd/0"), (OPENAT, 0, b"/proc/self/fd/0"), (OPENAT, 0, b""):
            fd = call(*arguments, flags, 0o600)
            if fd >= 0:
                ways += stat.S_ISFIFO(os.fstat(fd).st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & 3 != 0
                os.close(fd)
os.close(os.open("made", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
os.close(os.open("made", os.O_WRONLY | os.O_NOFOLLOW))
os.unlink("made")
print(ways)
"#;

#[apply(each_engine_and_lean)]
fn no_flags_reopen_an_input_pipe_for_writing(t: &Scene) {
    t.put("reopen.py", REOPENER);
    assert_ne!(t.sh("echo | python3 reopen.py").succeeds(), "0\n");
    let inside = t.sh("echo | $RUN -w $W -- python3 reopen.py").succeeds();
    assert_eq!(inside, "0\n");
}
