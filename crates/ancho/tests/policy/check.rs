//! `ancho check`.

use ancho_testkit::scene;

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
        "it can only read:\n  $W/hooks\n",
        "never open or change:\n  /**/.env\n",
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
