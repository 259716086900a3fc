//! The scripts of `examples/find`.

use ancho_testkit::{Scene, apply, each_engine};

use crate::{blames, gives, run};

const FILES: [(&str, &str); 6] = [
    (
        "whole.amb",
        include_str!("../../../../examples/find/whole.amb"),
    ),
    (
        "whole.cap",
        include_str!("../../../../examples/find/whole.cap"),
    ),
    (
        "each.amb",
        include_str!("../../../../examples/find/each.amb"),
    ),
    (
        "parallel.amb",
        include_str!("../../../../examples/find/parallel.amb"),
    ),
    (
        "each.cap",
        include_str!("../../../../examples/find/each.cap"),
    ),
    (
        "walk.cap",
        include_str!("../../../../examples/find/walk.cap"),
    ),
];

/// Copies the example, with the first text of `change` replaced by the second.
fn stage(t: &Scene, change: (&str, &str)) {
    for (name, text) in FILES {
        t.put(name, text.replace(change.0, &t.expand(change.1)));
    }
    t.put("tree/a.c", "mac_a\nother\n");
    t.put("tree/sub/b c.c", "mac_b\n");
    t.put("tree/notes.txt", "mac_notes\n");
    t.put("$O/secret.c", "mac_secret\n");
    t.sh("ln -sf $O/secret.c tree/link.c").succeeds();
}

fn sorted(output: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = output.lines().collect();
    lines.sort_unstable();
    lines
}

#[apply(each_engine)]
fn every_version_finds_what_find_does(t: &Scene) {
    stage(t, ("", ""));
    let bare = t
        .command("find $W/tree -type f -name *.c -exec grep -H mac_ {} ;")
        .succeeds();
    assert_eq!(bare.lines().count(), 2);
    for version in ["whole", "each", "parallel"] {
        assert_eq!(
            sorted(&run(t, &format!("{version}.amb tree mac_")).succeeds()),
            sorted(&bare),
            "{version}"
        );
    }
}

#[apply(each_engine)]
fn grep_reads_only_what_its_version_allows(t: &Scene) {
    stage(
        t,
        (
            r#""-e", pattern,"#,
            r#""-e", pattern, "$O/secret.c", "$W/tree/notes.txt","#,
        ),
    );
    assert!(
        t.sh("grep mac_ $O/secret.c tree/notes.txt")
            .succeeds()
            .contains("mac_secret")
    );
    let whole = run(t, "whole.amb tree mac_").succeeds();
    assert!(
        whole.contains("mac_notes") && !whole.contains("mac_secret"),
        "{whole}"
    );
    let each = run(t, "each.amb tree mac_").exits(1).stdout;
    assert!(
        each.contains("mac_a") && !each.contains("mac_notes") && !each.contains("mac_secret"),
        "{each}"
    );
}

#[apply(each_engine)]
fn every_version_reports_a_folder_that_it_cannot_list_and_a_bad_pattern(t: &Scene) {
    stage(t, ("", ""));
    t.sh("mkdir -m 0 tree/closed").succeeds();
    for version in ["whole", "each", "parallel"] {
        let output = run(t, &format!("{version}.amb tree mac_")).exits(1);
        output
            .complains("tree/closed")
            .complains("Permission denied");
        assert_eq!(output.stdout.lines().count(), 2, "{version}");
        let output = run(t, &format!("{version}.amb tree/sub [")).exits(1);
        output.complains("grep does not accept the pattern");
        gives(run(t, &format!("{version}.amb tree/sub absent")), "");
    }
}

#[test]
fn the_walk_cannot_read_what_it_hands_on() {
    let t = ancho_testkit::scene!();
    stage(&t, ("then visit(here)", "then read(here)"));
    blames(run(&t, "each.amb tree mac_"), "walk.cap").complains("needs +read");
}
