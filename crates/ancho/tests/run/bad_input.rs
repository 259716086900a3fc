//! Bad input exits with 125, gives the cause and the remedy, and starts nothing.

use crate::support::*;

/// Asserts that ancho refuses `flags` with a message that mentions `cause`.
#[track_caller]
fn assert_refused(t: &Scene, flags: &str, cause: &str) -> Output {
    let output = t
        .run(&format!("-w $O {flags} -- touch $O/marker"))
        .exits(125);
    output.complains(&t.expand(cause));
    assert!(output.stderr.starts_with("error: "), "{output}");
    assert!(output.stderr.contains("help"), "no remedy in {output}");
    assert_eq!(output.stdout, "");
    assert!(!t.exists("$O/marker"), "{output}");
    output
}

#[test]
fn good_input_starts_the_program() {
    let t = scene!();
    t.run("-w $O -- touch $O/marker").succeeds();
    assert!(t.exists("$O/marker"));
}

#[apply(each_engine_and_lean)]
fn a_missing_path_is_named(t: &Scene) {
    t.put("file", "");
    link(t, "nowhere", "dangling");
    link(t, "loop", "loop");
    for (flags, cause) in [
        ("-r $W/absent", "$W/absent"),
        ("-w $W/absent/file", "$W/absent"),
        ("-r $W/file/below", "$W/file/below"),
        ("-r $W/dangling", "dangling"),
        ("-r $W/loop", "loop"),
        ("--append $W/absent/log", "$W/absent"),
        ("--map /inside=$W/absent", "$W/absent"),
    ] {
        assert_refused(t, flags, cause);
    }
    assert_eq!(t.list("$W"), ["dangling", "file", "loop"]);
}

#[test]
fn a_misspelt_path_gets_a_suggestion() {
    let t = scene!();
    t.mkdir("build");
    assert_refused(&t, "-r ./bulid", "bulid").complains("build");
}

#[test]
fn a_malformed_flag_is_named() {
    let t = scene!();
    for (flags, cause) in [
        ("--raed .", "--raed"),
        ("--engine fast", "fast"),
        ("--timeout soon", "soon"),
        ("--keep-fd three", "three"),
        ("--keep-fd 77", "77"),
        ("--env =value", "variable"),
        ("--grant $W", "$W"),
        ("--grant $W=+raed", "raed"),
        ("--grant $W=read", "read"),
        ("--grant '$W=+read with {+read}'", "with"),
        ("--grant '$W=+lookup with {+read'", "}"),
        ("--map $W", "$W"),
        ("--deny '**/[a'", "[a"),
        ("--append $W", "$W"),
    ] {
        assert_refused(&t, flags, cause);
    }
}

#[test]
fn an_empty_path_is_not_the_working_directory() {
    let t = scene!();
    for flag in ["-r", "-w", "--deny"] {
        assert_refused(&t, &format!("{flag} ''"), "error");
    }
}

#[test]
fn a_missing_program_or_command_shows_the_usage() {
    let t = scene!();
    for arguments in ["run", "run -w . --", "rnu -- true"] {
        assert_eq!(t.ancho(arguments).exits(125).complains("Usage").stdout, "");
    }
    assert!(t.ancho("run --help").succeeds().contains("--write"));
}

#[test]
fn a_host_without_landlock_is_refused() {
    for variant in [Variant::AUTO, Variant::VIEW, Variant::AGENT, Variant::LEAN] {
        assert_refused(&scene!(variant.on(Host::NoLandlock)), "", "Landlock");
    }
}

#[test]
fn a_view_is_refused_where_it_cannot_be_built() {
    for host in [Host::Container, Host::NoMounts] {
        assert_refused(&scene!(Variant::VIEW.on(host)), "", "agent");
    }
}
