use ancho_testkit::{Scene, Terminal};

use crate::page::{page, steps};
use crate::{c_project, shell};

page! { "docs/denials.md":
    "`--explain`" => explain,
    "`--log FILE`" => log,
    "`--ask`" => ask,
    "`ancho learn`" => learn,
}

/// `block`, with a folder of the test's in place of `/srv`.
fn with_notes(t: &Scene, block: &str) -> String {
    t.put("$O/notes.txt", "buy tea\n");
    block.replace("/srv", &t.expand("$O"))
}

fn explain(t: &Scene, [session]: [&str; 1]) {
    let session = with_notes(t, session);
    let [(command, shown)] = steps(&session);
    assert_eq!(shell(t, command).fails().stderr.trim_end(), shown);
}

fn log(t: &Scene, [session]: [&str; 1]) {
    let session = with_notes(t, session);
    let [(run, complaint), (query, flags)] = steps(&session);
    assert_eq!(shell(t, run).fails().stderr.trim_end(), complaint);
    assert_eq!(shell(t, query).succeeds().trim_end(), flags);
}

fn ask(t: &Scene, [session]: [&str; 1]) {
    let session = with_notes(t, session);
    let [(command, shown)] = steps(&session);
    let mut terminal = Terminal::start(t, &command.replacen("ancho", "$ANCHO", 1));
    shown.lines().for_each(|line| terminal.expect(line));
    terminal.press("o\r");
    terminal.expect("buy tea");
}

fn learn(t: &Scene, [session]: [&str; 1]) {
    c_project(t, "");
    let [(learn, warning), (show, policy), (replay, _)] = steps(session);
    shell(t, learn).exits(0).complains(warning);
    assert_eq!(shell(t, show).succeeds().trim_end(), policy);
    t.command("rm hello main.o").succeeds();
    shell(t, replay).succeeds();
    t.command("./hello").succeeds();
}
