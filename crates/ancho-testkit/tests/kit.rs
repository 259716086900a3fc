//! The other tests are only as good as these properties of the kit.

use std::time::Duration;

use ancho_testkit::{Host, Scene, Variant, apply, each_engine_and_root, skip};

#[apply(each_engine_and_root)]
fn commands_run_as_the_owner_of_the_scratch_folders(t: &Scene) {
    t.put("$O/a/b", "text\n");
    let seen = t.sh("id -u; cat $O/a/b >/dev/stdout; touch $O/a/c $W/d $H/e");
    assert_eq!(seen.succeeds(), format!("{}\ntext\n", t.user.uid));
    assert_eq!(t.user.is_root(), t.variant.root);
}

#[test]
fn only_whole_names_are_expanded() {
    let t = Scene::new();
    let expected = format!("{}/a $WORD $$ $", t.w.display());
    assert_eq!(t.expand("$W/a $WORD $$ $"), expected);
}

#[test]
fn simulated_hosts_refuse_what_the_real_ones_do() {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let on = |host| Scene::with(Variant::AUTO.on(host), None);
    on(Host::Container).on_host("unshare -U true").fails();
    on(Host::NoMounts).on_host("unshare -U true").succeeds();
    on(Host::NoMounts).on_host("unshare -Urm true").fails();
}

#[test]
#[should_panic(expected = "timed out")]
fn a_hang_fails_the_test() {
    let t = Scene::new();
    t.sh("sleep 30").timeout(Duration::from_millis(50)).output();
}

#[test]
#[should_panic(expected = "the program's own failure")]
fn a_program_that_never_started_is_not_a_refusal() {
    Scene::new().sh("no-such-program").fails();
}

#[test]
fn a_running_command_converses() {
    let t = Scene::new();
    t.put_program("echo", "#!/bin/sh\nexec cat\n");
    let mut cat = t.command("$W/echo").spawn();
    cat.send("one\ntwo\n");
    assert_eq!(cat.read_line(), "one");
    assert_eq!(cat.wait().stdout, "two\n");
}

#[test]
fn no_two_scenes_get_the_same_port() {
    let (one, other) = (Scene::new(), Scene::new());
    assert_ne!(one.free_port("PORT"), other.free_port("PORT"));
}

#[test]
fn a_skipped_test_is_counted_as_ignored() {
    let t = Scene::new();
    let harness = r#"#!/bin/sh
        printf '%s\n' 'b needs root' 'b needs root' 'c needs root' >>"$ANCHO_TEST_SKIPS"
        printf '%s\n' 'test a ... ok' 'test b ... ok' 'test c ... FAILED' failures: '    c'
        echo 'test result: FAILED. 2 passed; 1 failed; 0 ignored; 0 measured'
        exit 101"#;
    t.put_program("deps/harness", harness);
    t.put_program("runner", include_str!("../../../scripts/count-skips"));
    let expected = "test a ... ok\ntest b ... ignored, needs root\ntest c ... FAILED\n\
        failures:\n    c\ntest result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured\n";
    let output = t.command("./runner $W/deps/harness").exits(101);
    assert_eq!(output.stdout, expected);
}
