//! Odd flags, sizes and faults get the same answers as they do bare. The cases are in `edges/`.

use std::fs;

use ancho_testkit::*;

macro_rules! program {
    ($name:literal) => {
        compile(
            $name,
            concat!(
                include_str!("edges/cases.h"),
                include_str!(concat!("edges/", $name, ".c"))
            ),
        )
    };
}

/// The flags send the calls on sockets, and those that set a size, to the agent under any engine.
fn assert_same_as_bare(t: &Scene, program: &std::path::Path) {
    t.define("CASES", program.display());
    t.put("$O/log", "");
    let [bare, confined] = ["", "$RUN -w $W --loopback --append $O/log --"].map(|launcher| {
        let folder = t.mkdir("play");
        let cases = t.sh(&format!("{launcher} $CASES | cat"));
        let transcript = cases.current_dir(&folder).succeeds();
        fs::remove_dir_all(folder).unwrap();
        transcript
    });
    assert!(bare.ends_with("\ndone\n"), "{bare}");
    let pairs = bare.lines().zip(confined.lines());
    let differences: Vec<_> = pairs.filter(|(bare, ours)| bare != ours).collect();
    assert!(differences.is_empty(), "(bare, confined): {differences:#?}");
    assert_eq!(bare, confined);
}

#[apply(each_engine_and_lean)]
fn calls_on_files(t: &Scene) {
    assert_same_as_bare(t, &program!("files"));
}

#[apply(each_engine_and_lean)]
fn calls_on_processes(t: &Scene) {
    assert_same_as_bare(t, &program!("processes"));
}

#[apply(each_engine_and_lean)]
fn calls_on_sockets(t: &Scene) {
    assert_same_as_bare(t, &program!("sockets"));
}

#[apply(each_engine_and_lean)]
fn calls_on_netlink(t: &Scene) {
    assert_same_as_bare(t, &program!("netlink"));
}

#[apply(each_engine_and_lean)]
fn calls_on_terminals(t: &Scene) {
    assert_same_as_bare(t, &program!("terminals"));
}

/// A bind mount has the device of its source. The pattern sends opens to the agent.
#[apply(each_engine_and_lean)]
fn lookups_that_may_cross_no_mount(t: &Scene) {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    t.define("CASES", program!("mounts").display());
    t.put("real/inner/file", "");
    t.mkdir("bound");
    let [bare, confined] = ["", "$RUN -w $W --deny '**/.env' --"].map(|launcher| {
        let script = format!("mount --bind real bound; {launcher} $CASES");
        let command = t.command("unshare -Urm sh -ec");
        command.arg(t.expand(&script)).succeeds()
    });
    assert_eq!(bare.matches("EXDEV").count(), 8, "{bare}");
    assert_eq!(bare, confined);
}

/// A debugger's process cannot be stopped to take `O_PATH`, and gets the folder open.
#[test]
fn a_traced_program_can_hold_a_folder_by_its_path() {
    let t = scene!(Variant::AGENT);
    t.put("file", "text");
    let script = "
import ctypes, os
TRACE_ME = 0
if os.fork(): os.wait()
elif ctypes.CDLL(None).ptrace(TRACE_ME, 0, 0, 0) == 0:
    print(os.stat('file', dir_fd=os.open('.', os.O_PATH)).st_size)";
    let traced = t.run("-r $W -- python3 -ISc");
    assert_eq!(traced.arg(script).succeeds(), "4\n");
}

/// The kernel looks for the descriptor first, so only the filter can call the command invalid.
#[apply(each_engine_and_lean)]
fn delegations_and_unknown_commands_of_fcntl_are_refused(t: &Scene) {
    t.define("CASES", program!("unknown").display());
    let answers = |command: Cmd| -> Vec<String> {
        let transcript = command.succeeds();
        let answers = transcript.lines().filter_map(|line| line.split_once("-> "));
        answers.map(|(_, answer)| answer.to_owned()).collect()
    };
    assert_eq!(answers(t.command("$CASES")), ["EBADF"; 5]);
    assert_eq!(
        answers(t.run("-- $CASES")),
        ["EBADF", "EBADF", "EINVAL", "EINVAL", "EINVAL"]
    );
}
