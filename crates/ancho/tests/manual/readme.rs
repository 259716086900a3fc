use std::path::Path;

use ancho_testkit::Scene;

use crate::hosts::{needs_own_network, online};
use crate::page::{lines, page};
use crate::{c_project, shell};

page! { "README.md": "ancho" => first_screen }

fn first_screen(t: &Scene, [commands, scripts, install]: [&str; 3]) {
    // These build ancho, which takes minutes. `scripts/check-install` tests the installation.
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for line in scripts.lines() {
        assert!(checkout.join(line.split(' ').next().unwrap()).is_file());
    }
    let [_make_install, doctor] = lines(install);
    assert!(shell(t, doctor).succeeds().contains("agent"));

    let [build, fetch, explain] = lines(commands);
    c_project(t, "");
    shell(t, build).succeeds();
    t.command("./hello").succeeds();

    t.put_program("tool", "#!/bin/sh\ncat main.c\n");
    let denied = shell(t, explain).fails();
    denied.complains("allow with: -r").complains("main.c");

    needs_own_network!();
    assert_eq!(online(t, fetch), "page\n");
}
