//! `--cwd`, and policies that `-p` finds by name.

use ancho_testkit::{Scene, apply, each_engine, each_engine_and_lean, scene};

#[apply(each_engine_and_lean)]
fn the_program_starts_there_and_other_paths_do_not(t: &Scene) {
    t.put_program("sub/tool", "#!/bin/sh\n/bin/pwd; touch ../made");
    let said = t.run("-w . --cwd sub -- ./tool").succeeds();
    assert_eq!(said, t.expand("$W/sub\n"));
    assert!(t.exists("made"));

    t.put("$O/p.toml", "cwd = '../w/sub'");
    assert_eq!(t.run("-w . -p $O/p.toml -- ./tool").succeeds(), said);
    let overridden = t.run("-p $O/p.toml --cwd /usr -- /bin/pwd");
    assert_eq!(overridden.succeeds(), "/usr\n");
}

#[apply(each_engine)]
fn it_grants_nothing(t: &Scene) {
    t.put("$O/secret", "hidden");
    assert_eq!(t.run("-r $O --cwd $O -- cat secret").succeeds(), "hidden");
    assert_eq!(t.run_sh("--cwd $O", "ls; cat secret").fails().stdout, "");
    let private = t.run_sh("--cwd /tmp", "touch new; ls . /tmp/new");
    assert_eq!(private.succeeds(), "/tmp/new\n\n.:\nnew\n");
}

#[apply(each_engine_and_lean)]
fn a_map_is_entered_by_its_name_and_with_its_rights(t: &Scene) {
    t.put_program("$O/dir/tool", "#!/bin/sh\n/bin/pwd -P; touch new");
    for (flags, read_only, writable) in [
        ("--map /ro=$O --map /rw=$O -w /rw", "/ro", "/rw"),
        ("-w $O --map /ro=$O", "/ro", "$O"),
        ("-r $O --map /rw=$O -w /rw", "$O", "/rw"),
        ("-w . --map ro=$O --map rw=$O -w rw", "$W/ro", "$W/rw"),
    ] {
        let run = |name| t.run(&format!("{flags} --cwd {name}/dir -- ./tool"));
        let shown = |name| t.expand(&format!("{name}/dir\n"));
        assert_eq!(run(read_only).fails().stdout, shown(read_only), "{flags}");
        assert!(!t.exists("$O/dir/new"), "{flags}");
        assert_eq!(run(writable).succeeds(), shown(writable), "{flags}");
        t.command("rm $O/dir/new").succeeds();
    }
}

#[apply(each_engine)]
fn an_inner_sandbox_starts_there_too(t: &Scene) {
    t.put("sub/file", "here\n");
    let script = "/bin/pwd; cat file";
    for (inner, name) in [
        ("-r . --cwd sub", "$W/sub"),
        ("--map /m=sub --cwd /m", "/m"),
    ] {
        let run = t.run_sh(&format!("-r . -- $ANCHO run {inner}"), script);
        assert_eq!(run.succeeds(), t.expand(&format!("{name}\nhere\n")));
    }
}

#[test]
fn what_is_no_folder_is_refused() {
    let t = scene!();
    t.put("file", "");
    for (flags, cause) in [
        ("--cwd missing", "cannot enter missing: no such file"),
        ("--cwd file", "cannot enter file: not a directory"),
        ("--map /m=$O --cwd /m/missing", "cannot enter /m/missing"),
    ] {
        let run = t.run(&format!("{flags} -- true"));
        run.exits(125).complains(cause);
    }
}

#[test]
fn a_policy_is_found_by_name_in_the_configuration_folder() {
    let t = scene!();
    t.put("$H/.config/ancho/work.toml", "include = 'common'");
    t.put("$H/.config/ancho/common.toml", "env = 'FROM=home'");
    t.put("$O/ancho/work.toml", "env = 'FROM=xdg'");
    t.put("$H/.config/ancho/c.toml", "env = 'FROM=impostor'");
    t.put("work", "env = 'FROM=here'");
    let from = |name: &str| t.run_sh(&format!("-p {name}"), "echo $FROM");
    assert_eq!(from("work").succeeds(), "home\n");
    assert_eq!(
        from("work").env("XDG_CONFIG_HOME", &t.o).succeeds(),
        "xdg\n"
    );
    assert_eq!(from("./work").succeeds(), "here\n");
    assert_eq!(from("c").succeeds(), "\n");
    from("comon").exits(125).complains("`common`");
    assert!(t.ancho("check work").succeeds().contains("FROM=home"));

    t.ancho("learn -p work -o learned.toml -- true").succeeds();
    assert_eq!(from("learned.toml").succeeds(), "home\n");
}

#[apply(each_engine)]
fn a_sandbox_cannot_write_a_named_policy(t: &Scene) {
    t.put("plain", "");
    t.mkdir("$H/.config");
    let plant = "mkdir -p $H/.config/ancho && echo 'read = \"/\"' >$H/.config/ancho/plain.toml";
    // First where the folder is missing, and then where it is there.
    t.run_sh("-w $H/.config -p plain", plant).fails();
    t.run_sh("-w $H/.config", plant).fails();
    t.mkdir("$H/.config/ancho");
    t.run_sh("-w $H/.config", plant).fails();
    assert!(!t.exists("$H/.config/ancho/plain.toml"));
    t.run_sh("-w $H/.config/ancho", plant).succeeds();
}
