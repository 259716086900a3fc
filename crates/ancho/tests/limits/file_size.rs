//! `--file-size`.

use crate::support::*;

fn size(t: &Scene, path: &str) -> u64 {
    t.path(path).metadata().map_or(0, |file| file.len())
}

#[apply(each_engine_and_lean)]
fn a_write_stops_at_the_limit(t: &Scene) {
    let write =
        |bytes| format!("-w $W --file-size 1M -- dd if=/dev/zero of=file bs={bytes} count=2");
    assert_eq!(reported(t, &write("512K")).0["exit_code"], 0);
    let (report, output) = reported(t, &write("1M"));
    assert_eq!(
        (&report["verdict"], size(t, "file")),
        (&json!("file-size"), MIB)
    );
    output.complains("--file-size 1M");
}

#[apply(each_engine)]
fn a_shell_passes_the_verdict_on(t: &Scene) {
    let (report, _) = reported(
        t,
        "-w $W --file-size 1K -- sh -c 'head -c 1M /dev/zero >file || exit'",
    );
    assert_eq!(
        (&report["verdict"], size(t, "file")),
        (&json!("file-size"), 1024)
    );
}

#[apply(each_engine)]
fn the_same_status_without_the_signal_is_an_exit(t: &Scene) {
    let (report, output) = reported(t, "--file-size 1M -- sh -c 'exit 153'");
    assert_eq!(
        (&report["verdict"], &*output.stderr),
        (&json!("exited"), "")
    );
}

#[apply(each_engine_and_root)]
fn there_is_no_way_round(t: &Scene) {
    let ways = [
        "ulimit -f unlimited; head -c 2M /dev/zero >file",
        "truncate -s 2M file",
        "fallocate -l 2M file",
        r#"touch file; perl -e 'truncate "file", 2 << 20'"#,
    ];
    for way in ways {
        t.sh(way).succeeds();
        assert_eq!(size(t, "file"), 2 * MIB, "{way}");
        t.put("file", "");
        // With a file to append to, the agent makes the calls that change a size.
        t.run_sh("-w $W --append $O/log --file-size 1M", way)
            .output();
        assert!(size(t, "file") <= MIB, "{way}");
    }
}
