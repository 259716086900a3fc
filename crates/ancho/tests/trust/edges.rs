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
