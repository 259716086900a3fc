use std::path::Path;

use ancho_testkit::Scene;

use crate::page::{lines, page, steps};
use crate::{project, shell};

page! { "README.md": "ancho" => first_screen }

fn first_screen(t: &Scene, [session, python, set_up]: [&str; 3]) {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    // These build ancho, which takes minutes. `scripts/check-install` tests the installations.
    let [demo, test, _make_install, _pip_install, doctor] = lines(set_up);
    for line in [demo, test] {
        assert!(checkout.join(line.split(' ').next().unwrap()).is_file());
    }
    assert!(shell(t, doctor).succeeds().contains("agent"));

    let [(build, built), (agent, _), (review, listed)] = steps(session);
    t.put("main.c", "int main(void) { return 0; }\n");
    project(t, "hello: main.c\n\tcc -o hello main.c\n");
    assert_eq!(shell(t, build).succeeds().trim_end(), built);
    t.command("./hello").succeeds();

    // The real one runs in `make compat`.
    t.put_program("$H/bin/claude", "#!/bin/sh\necho $ANTHROPIC_API_KEY >key\n");
    shell(t, agent).env("ANTHROPIC_API_KEY", "real").succeeds();
    assert!(t.read("key").starts_with("ancho-"));

    t.put("notes.txt", "buy milk\n");
    let said = shell(t, review).exits(0).stderr;
    let id = &t.ancho("changes --list").succeeds()[..8];
    assert_eq!(said.trim_end(), listed.replace("5f3a91c2", id));
    assert_eq!(t.read("notes.txt"), "buy milk\n");

    from_python(t, &checkout, python);
}

/// The example's comment is what it prints.
fn from_python(t: &Scene, checkout: &Path, example: &str) {
    for entry in checkout.join("python/ancho").read_dir().unwrap() {
        let entry = entry.unwrap();
        if let Ok(source) = std::fs::read_to_string(entry.path()) {
            t.put(&format!("$O/ancho/{}", entry.file_name().display()), source);
        }
    }
    t.put("$O/example.py", example);
    t.put("$H/.ssh/id_ed25519", "private\n");
    let run = t.command("python3 -B $O/example.py");
    let printed = run.env("ANCHO_BINARY", t.path("$ANCHO")).succeeds();
    let (_, shown) = example.split_once("# ").unwrap();
    assert_eq!(printed, shown.replace("/home/you", &t.expand("$H")));
}
