//! Watching a run changes none of its results.

use ancho_testkit::{Scene, apply, each_engine_and_lean};

const STEPS: &str = "
import errno, os, sys
def show(act, *arguments):
    try: print(act.__name__, arguments, act(*arguments))
    except OSError as error: print(act.__name__, arguments, errno.errorcode[error.errno])
def owner(path): return os.stat(path).st_uid
def create(path): open(path, 'w').close()
for folder in '$W/..', '$W/kept', '$W/open', '$O', '/usr', '/dev':
    for name in 'new', 'file':
        path = f'{folder}/{name}'
        show(os.access, path, os.W_OK)
        show(os.mkdir, path + '.d')
        show(os.rmdir, path + '.d')
        show(os.chmod, path, 0o644)
        show(os.symlink, 'x', path + '.link')
        show(os.rename, path + '.link', '$W/open/moved')
        show(os.rename, path + '.none', path + '.other')
        show(os.link, path, '$W/open/linked')
        show(os.unlink, '$W/open/linked')
        show(create, path)
    show(owner, folder)
    show(os.chdir, folder)";

#[apply(each_engine_and_lean)]
fn each_call_gives_what_it_gives_unwatched(t: &Scene) {
    let run = |watching: &str| {
        t.sh("rm -rf kept open; mkdir kept open; touch kept/file open/file $O/file")
            .succeeds();
        let python = t.run(&format!("-r kept -w open {watching} -- python3 -ISc"));
        python.arg(t.expand(STEPS)).succeeds()
    };
    let unwatched = run("");
    assert!(unwatched.contains("None") && unwatched.contains(") E"));
    let watched = run("--explain");
    let pairs = unwatched.lines().zip(watched.lines());
    assert_eq!(
        Vec::from_iter(pairs.filter(|(one, other)| one != other)),
        []
    );
}

#[apply(each_engine_and_lean)]
fn a_watched_program_cannot_read_the_pipe_that_it_writes_to(t: &Scene) {
    let reader = "python3 -ISc 'import os; os.set_blocking(fd := os.open(\"/proc/self/fd/1\", 0), False); os.read(fd, 99)'";
    let late = "(until test -e done; do sleep 0.05; done; cat)";
    let script = |run: &str| format!("rm -f done; (echo other; {run} {reader}; : >done) | {late}");
    assert_eq!(t.sh(&script("")).succeeds(), "");
    assert_eq!(t.sh(&script("$RUN --explain --")).succeeds(), "other\n");
}
