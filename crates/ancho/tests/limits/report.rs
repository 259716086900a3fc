//! `--report`.

use std::os::unix::fs::symlink;

use crate::support::*;

#[apply(each_engine_and_lean)]
fn it_says_how_the_run_ended(t: &Scene) {
    let (report, _) = reported(t, "--timeout 1m --file-size 1K -- sh -c 'exit 3'");
    assert_eq!(report["version"], 1);
    assert_eq!(
        (&report["verdict"], &report["exit_code"]),
        (&json!("exited"), &json!(3))
    );
    assert_eq!(report["engine"], t.variant.engine);
    let limits = json!({
        "timeout": {"limit": 60.0, "enforced_by": "timer", "ended_the_run": false},
        "file-size": {"limit": 1024, "enforced_by": "rlimit", "ended_the_run": false},
    });
    assert_eq!(report["limits"], limits);
    let (report, _) = reported(t, "-- sh -c 'kill -TERM $$'");
    assert_eq!(
        (&report["verdict"], &report["exit_code"]),
        (&json!("signaled"), &json!(143))
    );
}

#[apply(each_engine)]
fn it_says_what_a_run_without_limits_used(t: &Scene) {
    let report = fits(t, "", "private 64");
    let peak = report["peak_memory"].as_u64().unwrap();
    assert!((64 * MIB..72 * MIB).contains(&peak), "{report}");
    assert!(report["cpu_time"].as_f64() > Some(0.0), "{report}");
}

#[apply(each_engine_and_lean)]
fn the_program_cannot_forge_it(t: &Scene) {
    let forgeries = [
        "echo forged >out/report",
        "rm out/report && echo forged >out/report",
        "echo forged >new && mv new out/report",
        "ln out/report twin && echo forged >twin",
        "mv out old && mkdir out && echo forged >out/report",
    ];
    for forgery in forgeries {
        for flags in ["-w $W", "-w $W -w out/report"] {
            t.sh("rm -rf ./*; mkdir out; touch out/report").succeeds();
            t.run_sh(&format!("{flags} --report out/report"), forgery)
                .fails();
            assert_eq!(
                parse(&t.read("out/report"))["verdict"],
                "exited",
                "{forgery}"
            );
        }
        t.sh(forgery).succeeds();
        assert_eq!(t.read("out/report"), "forged\n");
    }
}

#[apply(each_engine)]
fn a_link_on_the_way_to_it_stays(t: &Scene) {
    t.sh("ln -s $O out").succeeds();
    t.run_sh("-w $W --report out/report", "rm out && mkdir out")
        .fails();
    assert_eq!(parse(&t.read("out/report"))["verdict"], "exited");
}

#[test]
fn a_link_that_an_earlier_run_left_is_not_followed() {
    let t = scene!();
    symlink(t.put("$O/precious", "kept"), t.path("report")).unwrap();
    t.run("-w $W --report report -- true").succeeds();
    assert_eq!(t.read("$O/precious"), "kept");
    assert_eq!(parse(&t.read("report"))["exit_code"], 0);
}

#[test]
fn a_link_that_this_run_could_not_have_made_is_refused() {
    let t = scene!();
    symlink(t.put("$O/precious", "kept"), t.path("report")).unwrap();
    let output = t.run("--report report -- true").exits(125);
    output.complains("it is a symbolic link");
    assert_eq!(t.read("$O/precious"), "kept");
}

#[test]
fn it_can_go_to_a_descriptor() {
    let t = scene!();
    t.sh("$RUN -w $W --report /dev/stdout -- echo first >both")
        .succeeds();
    let both = t.read("both");
    assert_eq!(parse(both.strip_prefix("first\n").unwrap())["exit_code"], 0);
}

#[test]
fn a_run_that_never_began_has_no_verdict() {
    let (report, _) = reported(&scene!(), "-- no-such-program");
    assert_eq!(
        (&report["verdict"], &report["exit_code"]),
        (&Value::Null, &json!(127))
    );
    assert!(
        report["error"]
            .as_str()
            .unwrap()
            .contains("no-such-program")
    );
}

#[test]
fn nothing_runs_if_it_cannot_be_written() {
    let t = scene!();
    t.run("-w $W --report absent/report -- touch marker")
        .exits(125)
        .complains("absent/report");
    assert!(!t.exists("marker"));
}

#[apply(each_engine)]
fn the_status_of_sigxfsz_alone_is_no_verdict(t: &Scene) {
    let (report, _) = reported(t, "--file-size 1M -- sh -c 'exit 153'");
    assert_eq!(report["verdict"], "exited");
}
