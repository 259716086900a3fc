//! The script of `examples/backup`.

use ancho_testkit::{Scene, apply, each_engine, variants};

use crate::run;

fn stage(t: &Scene) {
    t.put(
        "backup.amb",
        include_str!("../../../../examples/backup/backup.amb"),
    );
    t.put(
        "backup.cap",
        include_str!("../../../../examples/backup/backup.cap"),
    );
    t.put("source/a", "one");
    t.put("source/fixed/b c", "two".repeat(10_000));
    t.sh("mkdir vault; chmod 555 source/fixed").succeeds();
}

#[apply(each_engine)]
fn it_keeps_the_newest_snapshots(t: &Scene) {
    stage(t);
    let mut names = Vec::new();
    for _ in 0..3 {
        let output = run(t, "backup.amb source vault").env("KEEP", "2").exits(0);
        assert_eq!(output.stderr, "");
        names.push(output.stdout.trim().replace("saved 2 files as ", ""));
    }
    assert_eq!(t.list("vault"), names[1..]);
    let check = format!(
        "cd vault/{}/files; diff -r . $W/source && sha256sum -c ../SHA256SUMS",
        names[2]
    );
    t.sh(&check).succeeds();
}

variants!(a_full_disk_fails_it_and_names_no_snapshot: view = Variant::VIEW);
fn a_full_disk_fails_it_and_names_no_snapshot(t: &Scene) {
    stage(t);
    let host = "mount -t tmpfs -o size=8k none vault; $ANCHO script backup.amb source vault; echo $?; ls vault";
    let output = t.command("unshare -Urm sh -c").arg(t.expand(host)).exits(0);
    output
        .complains("No space left on device")
        .complains("--> backup.cap:");
    assert_eq!(output.stdout, "1\npartial\n");
}
