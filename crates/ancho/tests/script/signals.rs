//! Ctrl-C and other signals that end a script.

use std::os::unix::process::ExitStatusExt;

use ancho_testkit::{Scene, Signal, Terminal, apply, each_engine, scene};
use rustix::process::{Pid, kill_process_group};

use crate::programs::with_shell;
use crate::{call, run};

/// Counts its signals. After the first it waits for the file `go`, and then saves the count.
const SERVER: &str = r#"
$| = 1;
$SIG{$_} = sub { $count++ } for qw(INT TERM HUP);
print "ready\n";
select undef, undef, undef, 0.01 until $count;
print "stopping\n";
select undef, undef, undef, 0.01 until -e "go";
open F, ">", "saved-$ARGV[0]";
print F $count;
"#;

/// Writes a script that would run four servers, two at a time, and then create `later`.
fn stage(t: &Scene) {
    t.sh("rm -f go saved-*").succeeds();
    t.put("server.pl", SERVER);
    let body = r#"parallel-map(fun (name) sh(["-c", "exec perl server.pl $0", name], extra = [d], stdout = out),
        ["a", "b", "c", "d"], jobs = 2); create-file(d, "later")"#;
    drop(with_shell(t, body));
}

#[track_caller]
fn assert_shut_down(t: &Scene) {
    assert_eq!([t.read("saved-a"), t.read("saved-b")], ["1", "1"]);
    assert!(!t.exists("saved-c") && !t.exists("later"));
}

#[apply(each_engine)]
fn each_program_gets_a_signal_once_and_is_waited_for(t: &Scene) {
    for (signal, to_group) in [
        (Signal::INT, false),
        (Signal::INT, true),
        (Signal::TERM, false),
        (Signal::HUP, true),
    ] {
        stage(t);
        let mut running = run(t, "main.amb").spawn();
        assert_eq!([running.read_line(), running.read_line()], ["ready"; 2]);
        if to_group {
            kill_process_group(Pid::from_raw(running.pid() as i32).unwrap(), signal).unwrap();
        } else {
            running.signal(signal);
        }
        assert_eq!([running.read_line(), running.read_line()], ["stopping"; 2]);
        t.put("go", "");
        assert_eq!(running.wait().status.signal(), Some(signal.as_raw()));
        assert_shut_down(t);
    }
}

#[apply(each_engine)]
fn ctrl_c_lets_programs_shut_down_and_a_second_one_does_not(t: &Scene) {
    let mut terminal = Terminal::shell(t);
    for is_patient in [true, false] {
        stage(t);
        terminal.enter(&format!(
            "$ANCHO script --engine {} main.amb",
            t.variant.engine
        ));
        terminal.expect("ready");
        terminal.expect("ready");
        terminal.press("\x03");
        terminal.expect("stopping");
        terminal.expect("stopping");
        if is_patient {
            t.put("go", "");
            terminal.expect_status(130);
            assert_shut_down(t);
        } else {
            terminal.press("\x03");
            terminal.expect_status(130);
            assert!(!t.exists("saved-a"));
        }
    }
}

#[test]
fn a_script_without_a_program_dies_at_once_unless_the_signal_is_ignored() {
    let t = scene!();
    let parameters = [("input", "file?", "stdin"), ("out", "file?", "stdout")];
    let body = r#"append(out, "ready\n"); read-line(input)"#;
    t.sh("mkfifo fifo").succeeds();
    drop(call(&t, &parameters, body));
    let mut running = t
        .sh("trap '' HUP; exec $ANCHO script main.amb <>fifo")
        .spawn();
    assert_eq!(running.read_line(), "ready");
    running.signal(Signal::HUP);
    running.signal(Signal::TERM);
    assert_eq!(running.wait().status.signal(), Some(Signal::TERM.as_raw()));
}
