//! A sandbox cannot change the files that say what the next one is granted.

use ancho_testkit::{Scene, apply, each_engine};

/// Checks that `path` can be neither changed, replaced nor made under `flags`.
#[track_caller]
fn assert_protected(t: &Scene, flags: &str, path: &str) {
    let before = std::fs::read(t.path(path)).ok();
    let top = path.split('/').next().unwrap();
    let write = format!("mkdir -p $(dirname {path}); echo '#wider' >>{path}");
    for script in [
        write.clone(),
        format!("echo '#wider' >new; mv new {path}"),
        format!("echo '#wider' >new; ln -sf $W/new {path}"),
        format!("mv {top} moved; {write}"),
    ] {
        t.run_sh(flags, &script).fails();
        assert_eq!(std::fs::read(t.path(path)).ok(), before, "{script}");
    }
    t.run(&format!("{flags} -- touch neighbour")).succeeds();
    t.sh(&format!(
        "cp -a . $O/copy; cd $O/copy; {write} && rm -rf $O/copy"
    ))
    .succeeds();
}

#[apply(each_engine)]
fn policy_files_are_read_only(t: &Scene) {
    t.put("ancho.toml", "write = '.'\ninclude = 'linked.toml'\n");
    t.put("policies/base.toml", "include = 'old.policy'\n");
    t.put("old.policy", "{ +read, +stat }\n/etc/passwd\n");
    t.sh("ln -s policies/base.toml linked.toml").succeeds();
    for path in [
        "ancho.toml",
        "linked.toml",
        "policies/base.toml",
        "old.policy",
    ] {
        assert_protected(t, "-p ancho.toml -r /usr -r /lib -r /bin", path);
    }
    t.run_sh(
        "-p ancho.toml -w ancho.toml -r /usr",
        "echo '#' >>ancho.toml",
    )
    .succeeds();
}

#[apply(each_engine)]
fn a_policy_file_is_read_only_through_a_map_and_from_standard_input(t: &Scene) {
    t.put("ancho.toml", "version = 1\n");
    let mapped = "-p ancho.toml --map /work=. -w /work";
    t.run_sh(mapped, "touch /work/new && ! echo >>/work/ancho.toml")
        .succeeds();
    let engine = t.engine_flags();
    let script = format!("$ANCHO run {engine} -p /dev/stdin -w . -- rm ancho.toml <ancho.toml");
    t.sh(&script).fails();
    assert_eq!(t.read("ancho.toml"), "version = 1\n");
}

#[apply(each_engine)]
fn a_missing_optional_include_cannot_be_made(t: &Scene) {
    let policy = "write = '.'\n[optional]\n\
        include = ['local.toml', 'conf/more.toml', '${present:$PWD/found.toml}']\n";
    t.put("ancho.toml", policy);
    for path in ["local.toml", "conf/more.toml", "found.toml"] {
        assert_protected(t, "-p ancho.toml", path);
    }
    t.run("-p ancho.toml -w local.toml -- touch local.toml")
        .succeeds();
}

#[apply(each_engine)]
fn files_that_values_are_read_from_are_read_only(t: &Scene) {
    let policy = "write = '.'\n[optional]\n\
        read = ['${setting:DATA:paths}', '${setting:DATA:${public:more-paths}}']\n";
    t.put("ancho.toml", policy);
    t.put("paths", "DATA=/usr\n");
    for path in ["paths", "more-paths"] {
        assert_protected(t, "-p ancho.toml", path);
    }
}

#[apply(each_engine)]
fn plugins_and_their_host_are_read_only(t: &Scene) {
    t.put(
        "rule.c",
        include_str!("../../../../examples/rules/no_unlink.c"),
    );
    t.put(
        "ancho/rule.h",
        include_str!("../../../../include/ancho/rule.h"),
    );
    t.sh("cc -shared -fPIC -I. rule.c -o rule.so").succeeds();
    let host = std::fs::read(env!("CARGO_BIN_EXE_ancho-rule-host")).unwrap();
    let host = t.put_program("host", host);
    let script = "touch new && ! echo >>rule.so && ! chmod 0 host";
    let run = || t.run_sh("-w .", script).env("ANCHO_RULE_HOST", &host);
    run().env("ANCHO_RULES", "./rule.so").succeeds();
    // Where they are not in use, they are files like any other.
    run().fails();
}

#[apply(each_engine)]
fn an_optional_path_does_not_follow_a_planted_link(t: &Scene) {
    t.put("$H/private/key", "secret");
    t.put("ancho.toml", "write = '.'\n[optional]\nread = 'data'\n");
    t.run("-p ancho.toml -- ln -s $H/private data").succeeds();
    assert_eq!(t.command("cat data/key").succeeds(), "secret");
    let output = t.run("-p ancho.toml -- cat data/key").exits(125);
    assert_eq!(output.complains("ancho.toml:3").stdout, "");
    let named = t.run("-p ancho.toml -r $H/private -- cat data/key");
    assert_eq!(named.succeeds(), "secret");
}
