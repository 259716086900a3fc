//! A program's own needs are found without running it, and bring nothing else with them.

use crate::support::*;

/// Builds `$O/app/bin/app`, which needs `libouter.so`, which needs `libinner.so`.
fn build_app(t: &Scene, link_flags: &str) {
    t.put("$O/inner.c", "int inner(void) { return 42; }");
    t.put(
        "$O/outer.c",
        "int inner(void); int outer(void) { return inner(); }",
    );
    let main = "#include <unistd.h>\nint outer(void);
        int main(int count, char **paths) { return access(paths[1], F_OK) ? outer() : 1; }";
    t.put("$O/main.c", main);
    t.put("$O/app/lib/neighbour", "");
    let script = format!(
        "set -e; mkdir app/bin; cc -shared -fPIC inner.c -o app/lib/libinner.so.1
        ln -s libinner.so.1 app/lib/libinner.so
        cc -shared -fPIC outer.c -o app/lib/libouter.so -Lapp/lib -linner -Wl,-rpath,'$ORIGIN'
        cc main.c -o app/bin/app -Lapp/lib -louter {link_flags}"
    );
    t.sh(&script).current_dir(&t.o).succeeds();
}

#[track_caller]
fn assert_app_runs_alone(t: &Scene) {
    t.command("$O/app/bin/app $O/app/lib/neighbour").exits(1);
    t.run("-- $O/app/bin/app $O/app/lib/neighbour").exits(42);
    t.run("--bare -- $O/app/bin/app $O/app/lib/neighbour")
        .exits(42);
}

#[apply(each_engine)]
fn libraries_are_found_through_runpath(t: &Scene) {
    build_app(t, "-Wl,--enable-new-dtags,-rpath,'$ORIGIN/../lib'");
    assert_app_runs_alone(t);
}

#[apply(each_engine)]
fn libraries_are_found_through_rpath(t: &Scene) {
    build_app(t, "-Wl,--disable-new-dtags,-rpath,$O/app/lib");
    assert_app_runs_alone(t);
}

#[apply(each_engine)]
fn a_programs_claim_to_need_a_file_does_not_grant_it(t: &Scene) {
    t.put("$O/secret", "secret");
    t.put_program("script", t.expand("#!/bin/cat $O/secret\n"));
    assert!(t.command("./script").succeeds().starts_with("secret"));
    assert!(!t.run("-- ./script").fails().stdout.starts_with("secret"));

    // Without an interpreter nothing loads the "library", so the program starts all the same.
    let reader = "long syscall(long, ...);
        void _start(void) { syscall(SYS_exit, syscall(SYS_openat, 0, SECRET, 0) < 0); }";
    t.put("main.c", reader);
    let build = r#"set -e; cc -shared -xc /dev/null -o stub.so -Wl,-soname,$O/secret
        cc -include sys/syscall.h -DSECRET='"$O/secret"' -fPIE -pie -nostdlib main.c -o app \
            -Wl,--no-dynamic-linker,--no-as-needed ./stub.so -l:libc.a"#;
    t.sh(build).succeeds();
    t.command("./app").succeeds();
    assert!(!t.run("-- ./app").output().status.success());
}

#[apply(each_engine)]
fn a_program_is_found_through_path_and_a_chain_of_links(t: &Scene) {
    t.put_program("$O/real/tool", "#!/bin/sh\necho ran; cat \"$1\"\n");
    t.put("$O/real/neighbour", "neighbour");
    t.mkdir("$H/bin");
    link(t, "real", "$O/current");
    link(t, "current/tool", "$O/alias");
    link(t, "$O/alias", "$H/bin/tool");
    let path = t.expand("$H/bin:/usr/bin");
    let tool = "tool $O/real/neighbour";
    assert_eq!(t.sh(tool).env("PATH", &path).succeeds(), "ran\nneighbour");
    assert_eq!(
        t.run(&format!("-- {tool}"))
            .env("PATH", &path)
            .fails()
            .stdout,
        "ran\n"
    );
}

#[apply(each_engine)]
fn interpreters_are_found_through_the_first_line(t: &Scene) {
    t.sh("mkdir $O/bin; cp /bin/dash $O/bin/own-shell")
        .succeeds();
    let path = t.expand("$O/bin:/usr/bin");
    for line in [
        "$O/bin/own-shell",
        " $O/bin/own-shell -e",
        "/usr/bin/env own-shell",
        "/usr/bin/env -S own-shell -e",
    ] {
        t.put_program("tool", t.expand(&format!("#!{line}\necho ran\n")));
        for flags in ["", "--bare"] {
            let tool = t.run(&format!("{flags} -- ./tool")).env("PATH", &path);
            assert_eq!(tool.succeeds(), "ran\n", "{line}");
        }
    }
}

#[apply(each_engine)]
fn the_program_itself_is_read_only(t: &Scene) {
    t.put_program("tool", "#!/bin/sh\necho >>$0 || chmod 700 $0 || rm $0\n");
    let before = snapshot(&t.w);
    t.run("-- ./tool").fails();
    assert_eq!(snapshot(&t.w), before);
    t.command("./tool").succeeds();
}

#[apply(each_engine)]
fn arguments_arrive_as_they_were_given(t: &Scene) {
    let seen = t
        .run("-- printf [%s] '' 'a b' --timeout -- -w '*'")
        .succeeds();
    assert_eq!(seen, "[][a b][--timeout][--][-w][*]");
    assert_eq!(t.run("-- sh -c 'echo $0'").succeeds(), "sh\n");
}

const WHICH_PYTHON: &str = "#!/usr/bin/env python3
import os, sys
print(sys.prefix, os.path.exists(os.path.expanduser('~/secret')))
";

/// Runs `./tool`. It must use the python in `$H/env`, or fail and name something to grant.
#[track_caller]
fn assert_right_python_or_named_grant(t: &Scene, path: &str, missing: &str) {
    t.put("$H/secret", "");
    t.put_program("tool", WHICH_PYTHON);
    let path = t.expand(path);
    assert_eq!(
        t.command("./tool").env("PATH", &path).succeeds(),
        t.expand("$H/env True\n")
    );
    let output = t.run("-- ./tool").env("PATH", &path).output();
    if output.status.success() {
        assert_eq!(output.stdout, t.expand("$H/env False\n"));
    } else {
        assert_eq!(output.complains(&t.expand(missing)).stdout, "");
    }
}

#[apply(each_engine)]
fn a_script_gets_the_python_of_its_virtual_environment(t: &Scene) {
    t.command("python3 -m venv --without-pip $H/env").succeeds();
    assert_right_python_or_named_grant(t, "$H/env/bin:/usr/bin", "$H/env");
}

#[apply(each_engine)]
fn a_script_gets_the_python_behind_a_shim(t: &Scene) {
    t.command("python3 -m venv --without-pip $H/env").succeeds();
    let shim = "#!/usr/bin/env bash\nexec $H/.pyenv/libexec/pyenv exec \"${0##*/}\" \"$@\"\n";
    t.put_program("$H/.pyenv/shims/python3", t.expand(shim));
    let manager = "#!/usr/bin/env bash\nexec $H/env/bin/\"${@:2}\"\n";
    t.put_program("$H/.pyenv/libexec/pyenv", t.expand(manager));
    assert_right_python_or_named_grant(t, "$H/.pyenv/shims:/usr/bin", "$H/");
}
