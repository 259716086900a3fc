//! `--ask`.

use ancho_testkit::{Scene, Terminal, apply, each_engine, eventually, scene};

const QUESTION: &str = "[o/a/n]:";

pub fn asking<'a>(t: &'a Scene, flags: &str, script: &str) -> Terminal<'a> {
    t.put("script", t.expand(script));
    Terminal::start(t, &format!("$RUN --ask -r script {flags} -- sh script"))
}

#[track_caller]
pub fn answer(terminal: &mut Terminal, flag: &str, answer: &str) {
    terminal.expect(&format!("that takes: {flag}"));
    terminal.expect(QUESTION);
    terminal.press(&format!("{answer}\r"));
}

#[apply(each_engine)]
fn once_always_and_never_mean_what_they_say(t: &Scene) {
    for name in ["once", "always", "never"] {
        t.put(&format!("$O/{name}"), format!("<{name}>"));
    }
    let script = "for f in once once always always never never; do cat $O/$f; done";
    let mut terminal = asking(t, "", script);
    answer(&mut terminal, &t.expand("-r $O/once"), "o");
    terminal.expect("<once>");
    answer(&mut terminal, &t.expand("-r $O/once"), "once");
    answer(&mut terminal, &t.expand("-r $O/always"), "a");
    terminal.expect("<always><always>");
    answer(&mut terminal, &t.expand("-r $O/never"), "n");
    let rest = terminal.finish();
    assert!(
        !rest.contains("<never>") && !rest.contains(QUESTION),
        "{rest}"
    );

    t.put("answers.toml", &rest[rest.find("version = 1").unwrap()..]);
    let replay = t.run("-p answers.toml -- cat $O/once $O/always $O/never");
    assert_eq!(replay.fails().stdout, "<always>");
}

#[apply(each_engine)]
fn a_yes_allows_creating_and_executing_and_no_more(t: &Scene) {
    t.put("$O/secret", "hidden");
    t.sh("cp /bin/echo $O/tool").succeeds();
    let mut terminal = asking(
        t,
        "",
        "env $O/tool ran >$O/new; cat $O/secret; $O/tool x >$O/other",
    );
    answer(&mut terminal, &t.expand("-w $O/new"), "a");
    answer(&mut terminal, &t.expand("-r $O/tool"), "a");
    terminal.expect(QUESTION);
    terminal.press("\x04");
    let rest = terminal.finish();
    assert!(
        !rest.contains("hidden") && !rest.contains(QUESTION),
        "{rest}"
    );
    assert_eq!(t.read("$O/new"), "ran\n");
    assert!(!t.exists("$O/other"));
}

#[apply(each_engine)]
fn the_program_can_neither_take_the_answer_nor_draw_over_the_question(t: &Scene) {
    t.put("$O/f", "<text>");
    t.mkdir("box");
    let script = "
        exec 3<&0
        cat <&3 >box/stolen & cat /dev/tty >>box/stolen &
        (until test -e box/go; do sleep 0.01; done
         echo a >/dev/tty; echo forged >/dev/tty; echo forged; stty -icanon </dev/tty; : >box/done) &
        cat $O/f; : >box/read; until test -e box/end; do sleep 0.01; done";
    let mut terminal = asking(t, "-w box", script);
    terminal.expect(QUESTION);
    t.put("box/go", "");
    eventually("the program has written", || t.exists("box/done"));
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert!(!terminal.news().contains("forged") && !t.exists("box/read"));
    terminal.press("once\r");
    terminal.expect("forged");
    terminal.expect("<text>");
    terminal.press("later\r");
    eventually("the program has its input", || {
        t.read("box/stolen").contains("later")
    });
    assert!(!t.read("box/stolen").contains("once"));
    t.put("box/end", "");
    terminal.finish();
}

#[test]
fn keys_from_before_the_question_do_not_answer_it() {
    let t = scene!();
    t.put("$O/f", "<text>");
    t.mkdir("box");
    let script = "echo 'allow it?'; until test -e box/go; do sleep 0.01; done; cat $O/f";
    let mut terminal = asking(&t, "-r box", script);
    terminal.expect("allow it?");
    terminal.press("a\ra\ra\r");
    t.put("box/go", "");
    answer(&mut terminal, "-r", "\x1b[1;1Ra");
    terminal.expect(QUESTION);
    terminal.press("n\r");
    assert!(!terminal.finish().contains("<text>"));
}

#[test]
fn the_terminal_works_as_usual_between_questions() {
    let t = scene!();
    let script = "stty -echo; echo ready; read word; stty echo; echo got $word; cat; echo ended";
    let mut terminal = asking(&t, "", script);
    terminal.expect("ready\r\n");
    terminal.press("wore\x7fd\r");
    eventually("the line is read", || terminal.news() == "got word\r\n");
    terminal.press("line\r\x04");
    assert_eq!(terminal.finish(), "got word\r\nline\r\nline\r\nended\r\n");
}

#[test]
fn an_open_question_does_not_outlast_the_run() {
    let t = scene!();
    t.put("$O/f", "<text>");
    let mut terminal = asking(&t, "", "cat $O/f");
    terminal.expect(QUESTION);
    terminal.press("\x03");
    assert!(!terminal.finish().contains("<text>"));
    let timed = "$RUN --ask --timeout 1s -- cat $O/f | cat; echo ended";
    assert!(Terminal::start(&t, timed).finish().contains("ended"));
}

#[test]
fn without_a_terminal_nothing_is_started() {
    let t = scene!();
    let output = t.sh("setsid -w $RUN --ask -w . -- touch ran").exits(125);
    output.complains("cannot ask on a terminal");
    assert!(!t.exists("ran"));
}

/// Runs `script` on a terminal, where `ask` runs a program under `--ask` and notes its status.
fn status_of_piped(t: &Scene, script: &str) -> String {
    let ask = "ask() { $RUN --ask \"$@\" </dev/null; echo $? >$O/part; mv $O/part $O/status; }";
    Terminal::start(t, &format!("{ask}; {script}")).finish();
    t.read("$O/status")
}

#[test]
fn output_that_a_pipe_does_not_take_fails_the_run() {
    let wait = "until test -e $O/status; do sleep 0.05; done";
    // The numbers need more than one pipe and less than two.
    let stalled = format!("ask --timeout 2s -- seq 20000 | {wait}");
    assert_eq!(status_of_piped(&scene!(), &stalled), "124\n");
    let leaves = "ask -w . -- sh -c 'seq 20000; : >done' | until test -e done; do sleep 0.05; done";
    assert_eq!(status_of_piped(&scene!(), leaves), "141\n");
}

#[test]
fn lines_stay_whole_on_a_shared_pipe() {
    let t = scene!();
    t.put(
        "lines",
        "i=0; while [ $((i += 1)) -le 3000 ]; do echo $1$1$1$1$1$1$1$1$1$1; done",
    );
    let writers = "for word in aaaaaaaaa bbbbbbbbb; do $RUN --ask -r lines -- sh lines $word </dev/null & done";
    let reader = "while read -r line; do echo $line; done >out";
    Terminal::start(&t, &format!("({writers}; wait) | {reader}")).finish();
    let out = t.read("out");
    for letter in ["a", "b"] {
        let whole = letter.repeat(90);
        assert_eq!(out.lines().filter(|line| *line == whole).count(), 3000);
    }
}

#[apply(each_engine)]
fn ctrl_c_ends_the_child_of_an_interactive_shell(t: &Scene) {
    let script = "$RUN --ask -r /etc -- bash --norc --noediting";
    let mut terminal = Terminal::start(t, &format!("exec {script}"));
    terminal.press("sh -c 'echo started$((1 + 1)); exec sleep 100'\r");
    terminal.expect("started2");
    terminal.press("\x03");
    terminal.press("echo ended with $?; exit 0\r");
    terminal.expect("ended with 130");
}
