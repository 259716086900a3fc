//! The reference, the schema, the man pages and the completions follow the command line.

use std::path::Path;

use ancho_testkit::{Scene, scene};

fn page(name: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    std::fs::read_to_string(docs.join(name)).unwrap()
}

fn flags_of_run(t: &Scene) -> Vec<String> {
    let help = t.ancho("run -h").succeeds();
    let lines = help
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with('-'));
    let names = lines.filter_map(|line| line.split_once("--")?.1.split([' ', '[']).next());
    let flags: Vec<_> = names
        .filter(|name| *name != "help")
        .map(String::from)
        .collect();
    assert!(flags.len() > 20, "{help}");
    flags
}

#[test]
fn the_generated_pages_are_current() {
    let t = scene!();
    for (product, name) in [
        ("reference", "command-line.md"),
        ("schema", "policy.schema.json"),
    ] {
        let current = t.ancho(&format!("generate {product}")).succeeds();
        assert!(
            current == page(name),
            "docs/{name} is stale: run `make generate`"
        );
    }
}

#[test]
fn every_flag_is_a_documented_key() {
    let t = scene!();
    let schema: serde_json::Value = serde_json::from_str(&ancho_config::schema()).unwrap();
    let manual = page("policies.md");
    for flag in flags_of_run(&t) {
        assert!(
            schema["properties"][&flag].is_object(),
            "--{flag} has no key"
        );
        assert!(
            manual.contains(&format!("`{flag}`")),
            "docs/policies.md lacks `{flag}`"
        );
    }
}

#[test]
fn man_pages_and_completions_have_every_flag() {
    let t = scene!();
    t.ancho("generate man pages").succeeds();
    let man = t.read("pages/ancho-run.1").replace('\\', "");
    let bash = t.ancho("generate completions bash").succeeds();
    t.command("bash -n").input(&bash).succeeds();
    for flag in flags_of_run(&t).iter().map(|name| format!("--{name}")) {
        assert!(man.contains(&flag) && bash.contains(&flag), "{flag}");
    }
}
