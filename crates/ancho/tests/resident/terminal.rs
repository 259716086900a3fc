//! On a terminal, a command gets a pty of the sandbox's own.

use ancho_testkit::{Scene, Terminal, apply, each_engine, eventually, scene};

use crate::start;

#[apply(each_engine)]
fn a_command_has_keys_a_size_and_signals_on_another_pty(t: &Scene) {
    let _sandbox = start(t, "-r $W");
    let script = r#"trap 'echo resized $(stty size).' WINCH; trap 'exit 7' INT
        [ ! -w "$1" -o "$1" -ef /dev/stdin ] && echo own pty >/dev/tty
        read line; echo "got $line"; while :; do :; done"#;
    t.put("job", script);
    let mut terminal = Terminal::shell(t);
    terminal.enter("stty -g >$O/before; $EXEC -- bash job $(tty)");
    terminal.expect("own pty");
    terminal.enter("words");
    terminal.expect("got words");
    terminal.resize(31, 97);
    terminal.expect("resized 31 97.");
    terminal.press("\x03");
    terminal.expect_status(7);
    terminal.enter("stty -g | cmp - $O/before");
    terminal.expect_status(0);
}

#[test]
fn in_a_pipeline_the_terminals_keys_still_stop_and_interrupt() {
    let t = &scene!();
    let sandbox = start(t, "");
    let mut terminal = Terminal::shell(t);
    terminal.enter("$EXEC -- sh -c 'echo ready >&2; exec sleep 600' >/dev/null; echo went on");
    terminal.expect("ready");
    terminal.press("\x03");
    terminal.expect_status(130);
    assert!(!terminal.screen().contains("went on"));
    terminal.enter("$EXEC -- sh -c 'echo ready >&2; exec sleep 600' >/dev/null");
    eventually("the command runs", || sandbox.count("sleep") == 1);
    terminal.press("\x1a");
    terminal.expect("Stopped");
    terminal.expect("prompt>");
    let state = || {
        sandbox
            .sh("grep -h ^State: /proc/$(pgrep -x sleep)/status")
            .succeeds()
    };
    eventually("the command has stopped", || state().contains("stop"));
    terminal.enter("fg");
    eventually("the command has gone on", || state().contains("sleeping"));
    terminal.press("\x03");
    terminal.expect_status(130);
}

#[test]
fn a_sandbox_outlives_the_terminal_that_started_it_and_cannot_use_it() {
    let t = &scene!();
    crate::name(t);
    let sandbox = crate::Started(t);
    let script = "$ANCHO start $BOX && $EXEC -- sh -c 'echo typed >/dev/tty' </dev/null >/dev/null 2>&1; echo status $?";
    assert_eq!(Terminal::start(t, script).finish().trim(), "status 2");
    sandbox.exec("-- true").succeeds();
}
