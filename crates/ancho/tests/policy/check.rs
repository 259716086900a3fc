//! `ancho check`.

use ancho_testkit::{Host, Variant, scene};

#[test]
fn authority_is_told_in_plain_words() {
    let t = scene!();
    t.mkdir("hooks");
    let policy = "write = '.'\nread = 'hooks'\ndeny = '**/.env'\nconnect = '*.example.org:443'\n\
        env = 'TOKEN'\n[limits]\nmemory = '256M'\n[optional]\nread = 'absent'";
    t.put("p.toml", policy);
    let told = t.ancho("check p.toml").env("TOKEN", "hunter2").succeeds();
    for expected in [
        "thrown away\n  $W\n",
        "never open or change:\n  **/.env\n",
        "it can only read:\n  $W/hooks\n  $W/p.toml\n",
        "skipped:\n  $W/absent\n",
        "connect to *.example.org:443",
        "TOKEN, as it is here",
        "256M of memory",
    ] {
        assert!(told.contains(&t.expand(expected)), "{expected}: {told}");
    }
    assert!(!told.contains("hunter2"));
}

#[test]
fn a_script_is_checked_as_a_script() {
    let t = scene!();
    for name in ["a.amb", "a"] {
        t.put(name, "#lang shill/ambient\nval f = open-file(\"notes\");\n");
        assert!(
            t.ancho(&format!("check {name}"))
                .succeeds()
                .contains("hands over no authority")
        );
        t.put(name, "#lang shill/ambient\nval = ;\n");
        t.ancho(&format!("check {name}")).exits(1).complains(":2");
    }
}

#[test]
fn a_plan_shows_mounts_rules_and_the_grant_behind_each_trapped_call() {
    let t = scene!();
    t.put("Makefile", "");
    t.mkdir(".git");
    t.put("p.toml", "write = '.'");
    let plain = t
        .ancho("check --plan --engine view -w . -- touch made")
        .succeeds();
    for expected in [
        "  $W: bind, rw\n",
        "  $W/.git: bind, ro\n",
        "  $W: Execute WriteFile",
    ] {
        assert!(plain.contains(&t.expand(expected)), "{expected}: {plain}");
    }
    assert!(!plain.contains("unlinkat") && !t.exists("made"), "{plain}");

    let narrowed = t
        .ancho("check --plan p.toml --engine view -r Makefile")
        .succeeds();
    let lines: Vec<&str> = narrowed.lines().collect();
    let calls = lines
        .iter()
        .position(|it| it.contains(" unlinkat"))
        .unwrap();
    assert_eq!(lines[calls - 1], t.expand("  $W/Makefile, $W/p.toml:"));

    let in_container = scene!(Variant::AUTO.on(Host::Container));
    assert!(
        in_container
            .ancho("check --plan")
            .succeeds()
            .starts_with("engine: agent\n")
    );
    t.ancho("check --plan -r missing")
        .exits(125)
        .complains("cannot grant missing");
}

#[test]
fn authority_and_refusals_are_told_as_json() {
    let t = scene!();
    let policy = "write = '.'\ndeny = '**/.env'\nconnect = 'example.org:443'\nenv = 'TOKEN'\n\
        [limits]\nmemory = '1M'";
    t.put("p.toml", policy);
    let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let text = t.ancho("check --json p.toml").env("TOKEN", "hunter2");
    let text = text.succeeds();
    let told = parse(&text);
    assert!(told["valid"] == true && !text.contains("hunter2"));
    assert_eq!(told["grants"][0]["path"], t.expand("$W"));
    assert_eq!(told["protected"][0], t.expand("$W/p.toml"));
    assert_eq!(told["network"]["connect"][0], "example.org:443");
    assert_eq!(told["limits"]["memory"], 1 << 20);
    let planned = parse(&t.ancho("check --json --plan p.toml").succeeds());
    assert!(planned["plan"]["trapped_calls"]["openat"].is_array());

    t.put("bad.toml", "raed = '.'");
    t.put("bad.amb", "#lang shill/ambient\nval = ;\n");
    for (file, status) in [("bad.toml", 125), ("bad.amb", 1)] {
        let refused = t.ancho(&format!("check --json {file}")).exits(status);
        let refused = parse(&refused.stdout);
        assert_eq!(refused["valid"], false);
        assert!(refused["error"].as_str().unwrap().contains(file));
    }
}
