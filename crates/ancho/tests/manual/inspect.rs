use ancho_testkit::{Process, Scene, eventually};

use crate::page::{page, steps};
use crate::{project, shell};

page! { "docs/inspect.md": "`ancho inspect PID`" => sandbox }

/// The words of `text`, without what depends on the host and the moment.
fn form(text: &str) -> Vec<String> {
    let text = text.replace("the agent engine", "the view engine");
    let word = |word: &str| match word.ends_with("/ancho") || word.parse::<u32>().is_ok() {
        true => "_".to_owned(),
        false => word.to_owned(),
    };
    text.split_whitespace().map(word).collect()
}

fn sandbox(t: &Scene, [session]: [&str; 1]) {
    let session = session.replace("/srv/project", &t.expand("$W"));
    let session = session.replace("/srv", &t.expand("$O"));
    let [(start, _), (inspect, shown)] = steps(&session);
    project(t, "all:\n\t@touch started; exec sleep 60\n");
    let start = start.strip_suffix('&').unwrap();
    let running = shell(t, &format!("exec </dev/null {start}")).spawn();
    eventually("make has started", || {
        assert!(running.is_alive(), "{}", t.read("$O/build.log"));
        t.exists("started")
    });
    let family = Process::family(running.pid());
    let make = family
        .iter()
        .find(|process| process.name == "make")
        .unwrap();
    let table = shell(t, &inspect.replace("7421", &make.pid.to_string())).succeeds();
    // make may hold more descriptors than its streams.
    assert!(form(&table).starts_with(&form(shown)), "{table}");
}
