use ancho_testkit::Scene;

use crate::page::{page, steps};
use crate::{project, shell};

page! { "docs/git.md": "git" => settings }

fn settings(t: &Scene, [session]: [&str; 1]) {
    project(t, "");
    let session = session.replace("/srv/project", &t.expand("$W")) + "\n";
    let [(harmless, _), (harmful, shown)] = steps(&session);
    assert_eq!(shell(t, harmless).exits(0).stderr, "");
    assert_eq!(t.command("git remote").succeeds(), "fork\n");
    let refused = shell(t, harmful).fails();
    for line in shown.lines() {
        refused.complains(line);
    }
}
