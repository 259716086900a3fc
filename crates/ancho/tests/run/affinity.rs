//! Delegated calls leave a process's affinity alone.

use crate::support::*;

/// `opens` makes delegated calls, and `opener` starts one that goes on.
const OPENER: &str = r#"
import os, subprocess
allowed = os.sched_getaffinity(0)
def opens(count):
    for _ in range(count): os.close(os.open("file", os.O_WRONLY))
def opener():
    parent, child = os.getpid(), os.fork()
    if child: return child
    while os.getppid() == parent: opens(1)
    os._exit(0)
"#;

#[track_caller]
fn prints_true(t: &Scene, script: &str) {
    t.put("file", "");
    t.put("opener.py", format!("{OPENER}{script}"));
    assert_eq!(t.command("python3 opener.py").succeeds(), "True\n");
    assert_eq!(t.run("-w $W -- python3 opener.py").succeeds(), "True\n");
}

#[apply(each_engine_and_lean)]
fn a_caller_and_its_children_keep_their_processors(t: &Scene) {
    let script = r#"
def keeps(wanted):
    os.sched_setaffinity(0, wanted); opens(50)
    child = subprocess.check_output(["nproc"])
    return os.sched_getaffinity(0) == wanted and int(child) == len(wanted)
print(all(map(keeps, (allowed, set(sorted(allowed)[:2]), {min(allowed)}, {max(allowed)}, allowed))))
"#;
    prints_true(t, script);
}

#[apply(each_engine_and_lean)]
fn another_process_never_sees_a_callers_affinity_change(t: &Scene) {
    let script = "other = opener()
print(all(os.sched_getaffinity(other) == allowed for _ in range(2000)))";
    prints_true(t, script);
}

#[apply(each_engine_and_lean)]
fn anothers_choice_of_processor_is_never_undone(t: &Scene) {
    let script = r#"
other = opener()
def holds(wanted):
    os.sched_setaffinity(other, wanted); opens(2)
    return os.sched_getaffinity(other) == wanted
print(all(map(holds, [{min(allowed)}, allowed, {max(allowed)}, allowed] * 100)))
"#;
    prints_true(t, script);
}
