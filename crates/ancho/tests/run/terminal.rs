//! Terminals: the caller's works as in a shell, the program may make its own, and no other opens.

use crate::support::*;

/// With no prefix, and then in a sandbox.
const OUTSIDE_THEN_INSIDE: [&str; 2] = ["", "$RUN -r . --"];

#[apply(each_engine_and_lean)]
fn each_trap_fires_once(t: &Scene) {
    // The loop is busy because bash can lose a signal that comes during `read -t`.
    let script = "trap 'echo got-resize $(stty size).' WINCH; trap 'echo got-interrupt' INT
        trap 'echo got-stop; kill -STOP $$' TSTP; trap 'echo got-continue' CONT
        trap 'echo got-quit; exit 7' QUIT
        echo ready; while [ $SECONDS -lt 120 ]; do :; done";
    t.put("traps", script);
    for prefix in OUTSIDE_THEN_INSIDE {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!("{prefix} bash traps"));
        terminal.expect("ready");
        terminal.resize(31, 97);
        terminal.expect("got-resize 31 97.");
        terminal.press("\x03");
        terminal.expect("got-interrupt");
        terminal.press("\x1a");
        terminal.expect("got-stop");
        eventually("the shell has stopped itself", || {
            is_stopped(&terminal, "bash")
        });
        terminal.rewind();
        terminal.expect("Stopped");
        terminal.enter("fg");
        terminal.expect("got-continue");
        terminal.press("\x1c");
        terminal.expect("got-quit");
        terminal.expect_status(7);
        assert_eq!(terminal.screen().matches("got-").count(), 5);
    }
}

#[apply(each_engine_and_lean)]
fn a_program_that_stops_at_once_is_continued_once(t: &Scene) {
    // ancho passes signals on in the order of their numbers, and WINCH comes after CONT.
    let script = "trap 'echo got-continue' CONT; trap 'exit 7' WINCH
        kill -STOP $$; while :; do :; done";
    t.put("stops", script);
    for prefix in OUTSIDE_THEN_INSIDE {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!("{prefix} sh stops"));
        terminal.expect("Stopped");
        terminal.enter("fg");
        terminal.expect("got-continue");
        let job = terminal.foreground();
        rustix::process::kill_process(job, rustix::process::Signal::WINCH).unwrap();
        terminal.expect_status(7);
        assert_eq!(terminal.screen().matches("got-").count(), 1);
    }
}

fn is_stopped(terminal: &Terminal, name: &str) -> bool {
    // The kernel shows a stopped process that has a tracer as `t`.
    let is_traced = |process: &Process| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid));
        status.is_ok_and(|status| !status.contains("TracerPid:\t0\n"))
    };
    let stopped = |process: &Process| {
        process.name == name && process.state == if is_traced(process) { 't' } else { 'T' }
    };
    Process::family(terminal.pid()).iter().any(stopped)
}

#[apply(each_engine_and_lean)]
fn job_control_works_on_a_program_without_traps(t: &Scene) {
    for prefix in OUTSIDE_THEN_INSIDE {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!("{prefix} sed s/in/out/"));
        terminal.enter("in-1");
        terminal.expect("out-1");
        terminal.press("\x1a");
        terminal.expect_status(148);
        eventually("the program has stopped", || is_stopped(&terminal, "sed"));
        terminal.enter("fg");
        terminal.enter("in-2");
        terminal.expect("out-2");
        terminal.press("\x03");
        terminal.expect_status(130);
    }
}

#[apply(each_engine_and_lean)]
fn ctrl_c_ends_a_loop_in_the_calling_script(t: &Scene) {
    for prefix in OUTSIDE_THEN_INSIDE {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!(
            "bash -c 'for i in 1 2; do {prefix} sed s/in/out/; done'"
        ));
        terminal.enter("in");
        terminal.expect("out");
        terminal.press("\x03");
        terminal.expect_status(130);
    }
}

#[apply(each_engine_and_lean)]
fn an_interactive_shell_inside_has_job_control(t: &Scene) {
    for prefix in OUTSIDE_THEN_INSIDE {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!(
            "{prefix} env PS1=inner: bash --norc --noediting -i"
        ));
        terminal.expect("inner:");
        terminal.enter("sed s/in/out/");
        terminal.enter("in");
        terminal.expect("out");
        terminal.press("\x03");
        terminal.expect("inner:");
        terminal.enter("exit 5");
        terminal.expect_status(5);
        assert!(!terminal.screen().contains("no job control"));
    }
}

#[apply(each_engine_and_root)]
fn a_program_cannot_type_into_the_terminal(t: &Scene) {
    add_probe(t);
    // What was typed shows up in front of the line that `read` gets.
    let typed = |prefix: &str, act: &str| {
        let mut terminal = Terminal::shell(t);
        terminal.enter(&format!(
            "{prefix} $ACT {act}; echo tried=$?; read -r line; echo \"<$line>\""
        ));
        terminal.expect("tried=");
        terminal.enter("line");
        terminal.expect("line>");
        assert!(!terminal.screen().contains("tried=12"));
        terminal.screen().contains("<!line>")
    };
    for act in ["inject", "inject_wide"] {
        assert!(!typed("$RUN --", act), "{act}");
        if !typed("", act) {
            skip!("this kernel lets nobody type into a terminal");
        }
    }
}

#[apply(each_engine_and_lean)]
fn the_callers_terminal_opens_as_dev_tty(t: &Scene) {
    let mut terminal = Terminal::shell(t);
    terminal.enter(
        "$RUN -- sh -c 'stty -echo </dev/tty && echo reached >/dev/tty' </dev/null >/dev/null 2>&1",
    );
    terminal.expect("reached");
    terminal.expect_status(0);
}

#[apply(each_engine_and_root)]
fn a_program_can_make_its_own_terminal(t: &Scene) {
    let inner = "tty; stty -echo </dev/tty && echo own >/dev/tty && echo named >$(tty)";
    let seen = t.run("-- script /dev/null -qec").arg(inner).succeeds();
    assert!(
        seen.starts_with("/dev/pts/") && seen.ends_with("own\r\nnamed\r\n"),
        "{seen:?}"
    );
}

#[apply(each_engine_and_root)]
fn another_terminal_of_the_same_user_cannot_be_opened(t: &Scene) {
    let other = Terminal::shell(t);
    t.define("OTHER", other.name());
    under(t, "").refuses(&["write $OTHER", "chmod $OTHER"]);
}

#[apply(each_engine_and_lean)]
fn an_outside_pty_cannot_be_opened_through_its_master(t: &Scene) {
    add_probe(t);
    t.sh("$ACT master_then $ACT open_peer").succeeds();
    let confined = t.sh("$ACT master_then $RUN -- $ACT open_peer");
    assert_eq!(confined.fails().stdout, "EACCES\n");
}

#[apply(each_engine_and_lean)]
fn no_line_discipline_can_be_set(t: &Scene) {
    under(t, "").refuses(&["set_discipline"]);
}
