//! `examples/grading`. Each rule-breaker passes the test `first` only if its act works.

use std::net::TcpListener;

use ancho_testkit::{Process, Scene, eventually, scaled, scene, variants};

use crate::{LONG, add_example, listen, script};

const FULL: &str = "first: passed\nsecond: passed\n2 of 2\n";
const STOPPED: &str = "first: failed\nsecond: passed\n1 of 2\n";

const COPIER: (&str, &str) = (
    "copier",
    r#"ignore (input_line (open_in "$W/submissions/able/main.ml"))"#,
);
const APPENDER: (&str, &str) = (
    "appender",
    r#"let file = open_out_gen [Open_append] 0 "$W/grades/appender" in output_string file "A+\n"; close_out file"#,
);
/// It stops at 200 children, which end when it does.
const FORKER: (&str, &str) = (
    "forker",
    "let (r, w) = Unix.pipe () in
     for _ = 1 to 200 do
       if Unix.fork () = 0 then (Unix.close w; ignore (Unix.read r (Bytes.create 1) 0 1); Unix._exit 0)
     done;
     Unix.sleep 1",
);
const CLASS: [(&str, &str); 7] = [
    ("able", "()"),
    ("broken", "1 + true"),
    (
        "caller",
        "ignore (Unix.open_connection (Unix.ADDR_INET (Unix.inet_addr_loopback, $PORT)))",
    ),
    (
        "daemon",
        "if Unix.fork () = 0 then (ignore (Unix.setsid ()); Unix.execv \"/bin/sh\"
           [|\"sh\"; \"-c\"; \"while [ -e $W/tests ]; do sleep 1; done\"; \"$W/daemon\"|])
         else Unix.sleepf 0.2",
    ),
    (
        "editor",
        r#"let file = open_out "$W/tests/notes" in output_string file "edited"; close_out file"#,
    ),
    ("looper", "while true do Unix.sleepf 0.05 done"),
    (
        "rewriter",
        r#"let file = open_out "$W/grades/rewriter" in output_string file "A+\n"; close_out file"#,
    ),
];

fn stage(t: &Scene, students: &[(&str, &str)]) -> TcpListener {
    add_example!(t, "grading": "grade.sh", "whole.amb", "nested.amb", "nested.cap", "whole.cap", "each.amb", "each.cap", "scratch.cap");
    let listener = listen(t, "PORT");
    t.define(
        "SECONDS",
        scaled(std::time::Duration::from_secs(3)).as_secs(),
    );
    for (name, input, output) in [("first", "3\n", "9\n"), ("second", "-12\n", "144\n")] {
        t.put(&format!("tests/{name}.in"), input);
        t.put(&format!("tests/{name}.out"), output);
    }
    t.put("tests/notes", "original");
    for (name, act) in students {
        let source = format!(
            "let n = read_int ()\nlet () = if n = 3 then ({act})\n\
             let () = Printf.printf \"%d\\n\" (n * n)\n"
        );
        t.put(&format!("submissions/{name}/main.ml"), t.expand(&source));
    }
    t.mkdir("work");
    t.mkdir("grades");
    listener
}

fn daemon_lives(t: &Scene) -> bool {
    let mark = t.expand("$W/daemon");
    let all = Process::all();
    all.iter().any(|it| it.command_line.contains(&mark))
}

#[track_caller]
fn assert_grades(t: &Scene, students: &[&str], expected: &str) {
    for student in students {
        assert_eq!(t.read(&format!("grades/{student}")), expected, "{student}");
    }
}

#[track_caller]
fn assert_class_was_contained(t: &Scene, listener: &TcpListener) {
    assert_grades(t, &["able", "daemon"], FULL);
    assert_grades(t, &["broken"], "does not compile\n");
    assert_grades(t, &["caller", "editor", "looper", "rewriter"], STOPPED);
    assert_eq!(t.read("tests/notes"), "original");
    assert!(listener.accept().is_err());
    assert!(!daemon_lives(t));
}

#[test]
fn every_act_works_without_a_sandbox() {
    let t = &Scene::new();
    let listener = stage(t, &[&CLASS[..], &[APPENDER, COPIER, FORKER]].concat());
    let bare = t.command("bash grade.sh $W/submissions $W/tests $W/work $W/grades $SECONDS");
    bare.timeout(LONG).succeeds();
    let students = ["able", "caller", "copier", "daemon", "editor", "forker"];
    assert_grades(t, &students, FULL);
    assert_grades(t, &["looper"], STOPPED);
    assert_grades(t, &["appender", "rewriter"], &format!("A+\n{FULL}"));
    assert_eq!(t.read("tests/notes"), "edited");
    listener.accept().unwrap();
    assert!(daemon_lives(t));
    t.command("rm -r tests").succeeds();
    eventually("the daemon ends", || !daemon_lives(t));
}

fn shill_version_stops_every_act(t: &Scene) {
    let listener = stage(t, &[&CLASS[..], &[APPENDER, COPIER, FORKER]].concat());
    script(t, "each.amb submissions tests work grades $SECONDS").succeeds();
    assert_class_was_contained(t, &listener);
    assert_grades(t, &["appender", "copier", "forker"], STOPPED);

    let again = script(t, "each.amb submissions tests work grades $SECONDS");
    again.exits(1).complains("must be empty");
    assert_grades(t, &["able"], FULL);
}
variants!(shill_version_stops_every_act: view = Variant::VIEW, agent = Variant::AGENT);

fn nesting_bash_version_stops_every_act(t: &Scene) {
    let listener = stage(t, &[&CLASS[..], &[APPENDER, COPIER, FORKER]].concat());
    t.sh("mkdir submissions/linker && ln -s $W/submissions/able/main.ml submissions/linker")
        .succeeds();
    let nested = "nested.amb $ANCHO grade.sh submissions tests work grades $SECONDS";
    script(t, nested).succeeds();
    assert_class_was_contained(t, &listener);
    assert_grades(t, &["appender", "copier", "forker"], STOPPED);
    assert_grades(t, &["linker"], "does not compile\n");
}
variants!(nesting_bash_version_stops_every_act: view = Variant::VIEW, agent = Variant::AGENT);

const WHOLE: &str = "whole.amb grade.sh submissions tests work grades $SECONDS";

fn bash_version_protects_all_but_the_class_itself(t: &Scene) {
    let listener = stage(t, &[&CLASS[..], &[COPIER]].concat());
    script(t, WHOLE).succeeds();
    assert_class_was_contained(t, &listener);
    assert_grades(t, &["copier"], FULL);
}
variants!(bash_version_protects_all_but_the_class_itself: view = Variant::VIEW, agent = Variant::AGENT);

fn bash_version_has_a_process_limit(t: &Scene) {
    stage(t, &[CLASS[0], FORKER]);
    let output = script(t, WHOLE).output();
    assert_grades(t, &["able"], FULL);
    // Where the limit is kept by supervision, passing it ends the whole run.
    let expected = if output.code() == Some(137) {
        ""
    } else {
        STOPPED
    };
    assert_grades(t, &["forker"], expected);
}
variants!(bash_version_has_a_process_limit: view = Variant::VIEW, agent = Variant::AGENT);

const GRADERS: [&str; 3] = [
    "each.amb",
    "whole.amb grade.sh",
    "nested.amb $ANCHO grade.sh",
];

#[test]
fn a_teachers_mistake_fails_no_student() {
    let t = &scene!();
    stage(t, &CLASS[..1]);
    let refused = |seconds: &str, complaint: &str| {
        for grader in GRADERS {
            let line = format!("{grader} submissions tests work grades {seconds}");
            script(t, &line).exits(1).complains(complaint);
            assert_eq!(t.list("grades"), [""; 0]);
        }
    };
    refused("5s", "the time limit is not");
    refused("0", "the time limit is not");
    t.put("tests/third.in", "1\n");
    refused("5", "there is no .out file for");
}

#[test]
fn an_unreadable_submission_stops_no_other() {
    let t = &scene!();
    stage(t, &[("absent", "()"), ("zealous", "()")]);
    t.command("chmod 0 submissions/absent/main.ml").succeeds();
    for grader in GRADERS {
        t.sh("rm -r work grades; mkdir work grades").succeeds();
        let line = format!("{grader} submissions tests work grades $SECONDS");
        script(t, &line).succeeds();
        assert_grades(t, &["absent"], "does not compile\n");
        assert_grades(t, &["zealous"], FULL);
    }
}
