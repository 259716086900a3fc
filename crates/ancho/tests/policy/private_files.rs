//! A program that a sandbox could have written cannot have a private file granted by naming it.
//! Installed tools still get theirs.

use ancho_testkit::{Scene, apply, each_engine};

/// Checks that `./app` prints the secret outside, that it is refused with the grant of `private`
/// as the remedy, and that the remedy works.
#[track_caller]
fn assert_needs_grant(t: &Scene, private: &str) {
    assert!(t.command("./app").succeeds().contains("hunter2"));
    let remedy = t.expand(&format!("add -r {private}\n"));
    for (folder, flags) in [("$W", "-w ."), ("$W", ""), ("$H", ""), ("$O", "--bare")] {
        let run = t.run(&format!("{flags} -- $W/app"));
        let output = run.current_dir(t.path(folder)).exits(125);
        assert_eq!(output.complains(&remedy).stdout, "", "{flags}");
    }
    let granted = t.run(&format!("-w . -r {private} -- ./app"));
    assert!(granted.succeeds().contains("hunter2"));
}

/// Builds `$H/private/libkey.so`, and `./app`, which prints its secret, with `link_flags`.
fn build_app(t: &Scene, link_flags: &str) {
    t.put("$H/private/key.c", "const char *key = \"hunter2\";");
    let main = "int puts(const char *); extern const char *key; int main() { puts(key); }";
    t.put("main.c", main);
    let library = "cc -shared -fPIC $H/private/key.c -o $H/private/libkey.so";
    t.sh(&format!("set -e; {library}; cc main.c -o app {link_flags}"))
        .succeeds();
}

#[apply(each_engine)]
fn a_first_line_does_not_grant_a_private_script(t: &Scene) {
    t.put_program("$H/private/deploy", "#!/bin/sh\necho hunter2\n");
    t.sh("ln -s $H/private/deploy link").succeeds();
    for line in [
        "$H/private/deploy",
        "/usr/bin/env $H/private/deploy",
        "/usr/bin/env -S A=b $H/private/deploy",
        "$W/link",
    ] {
        t.put_program("app", t.expand(&format!("#!{line}\n")));
        assert_needs_grant(t, "$H/private/deploy");
    }
}

#[apply(each_engine)]
fn a_header_does_not_grant_a_private_library(t: &Scene) {
    for link_flags in [
        "$H/private/libkey.so",
        "-L$H/private -lkey -Wl,--enable-new-dtags,-rpath,$H/private",
        "-L$H/private -lkey -Wl,--disable-new-dtags,-rpath,$H/private",
        "-L$H/private -lkey -Wl,-rpath,'$ORIGIN'; ln -s $H/private/libkey.so .",
    ] {
        build_app(t, link_flags);
        assert_needs_grant(t, "$H/private/libkey.so");
    }
    let led = t.run("-w . --env LD_LIBRARY_PATH=$H/private -- ./app");
    assert_eq!(led.succeeds(), "hunter2\n");
}

#[apply(each_engine)]
fn a_header_does_not_grant_a_private_loader(t: &Scene) {
    t.put(
        "main.c",
        "int puts(const char *); int main() { puts(\"hunter2\"); }",
    );
    let build = "cp $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | head -1) $H/loader && \
        cc main.c -o app -Wl,--dynamic-linker=$H/loader";
    t.sh(build).succeeds();
    assert_needs_grant(t, "$H/loader");
}

#[apply(each_engine)]
fn a_library_in_the_project_does_not_grant_one_to_an_installed_program(t: &Scene) {
    build_app(t, "$H/private/libkey.so");
    let build =
        "set -e; mkdir $H/bin; cc -shared -fPIC -Dmain=run main.c -o librun.so $H/private/libkey.so
        echo 'int run(); int main() { run(); }' | cc -xc - -o $H/bin/tool -L. -lrun -Wl,-rpath,$W";
    t.sh(build).succeeds();
    let path = t.expand("$H/bin:/usr/bin");
    assert_eq!(t.sh("tool").env("PATH", &path).succeeds(), "hunter2\n");
    let output = t.run("-w . -- tool").env("PATH", &path).exits(125);
    output.complains("private/libkey.so");
}

#[apply(each_engine)]
fn a_link_that_the_sandbox_could_make_does_not_grant_its_target(t: &Scene) {
    t.put_program("$H/private/deploy", "#!/bin/sh\necho hunter2\n");
    t.put_program("app", "#!/usr/bin/env tool\n");
    t.run_sh("-w .", "mkdir bin; ln -s $H/private/deploy bin/tool")
        .succeeds();
    let path = t.expand("$W/bin:/usr/bin");
    for program in ["./app", "tool", "bin/tool"] {
        assert_eq!(t.sh(program).env("PATH", &path).succeeds(), "hunter2\n");
        let run = t.run(&format!("-w . -- {program}")).env("PATH", &path);
        run.exits(125).complains("private/deploy");
    }
}

#[apply(each_engine)]
fn a_first_line_does_not_grant_another_virtual_environment(t: &Scene) {
    let make = "python3 -m venv --without-pip $H/env && \
        echo 'print(\"hunter2\")' >$(echo $H/env/lib/*/site-packages)/own.py";
    t.sh(make).succeeds();
    t.put_program("app", t.expand("#!$H/env/bin/python3\nimport own\n"));
    assert_needs_grant(t, "$H/env");
    let path = t.expand("$H/env/bin:/usr/bin");
    let active = t.run("-w . -- ./app").env("PATH", path);
    assert_eq!(active.succeeds(), "hunter2\n");
}

/// Puts a copy of the system's Python at `$H/pythons/3`, as pyenv, uv and conda do.
fn install_python(t: &Scene) {
    let script = "set -e; real=$(readlink -f /usr/bin/python3); name=${real##*/}
        mkdir -p $H/pythons/3/bin $H/pythons/3/lib/$name; cd $H/pythons/3
        cp $real bin; ln -s $name bin/python3; ln -s /usr/lib/$name/* lib/$name";
    t.sh(script).succeeds();
}

#[apply(each_engine)]
fn scripts_of_virtual_environments_run_on_a_python_in_the_home_folder(t: &Scene) {
    install_python(t);
    let path = t.expand("$H/.local/bin:/usr/bin");
    for (root, program) in [
        ("$W/.venv", ".venv/bin/tool"),
        ("$H/envs/idle", "$H/envs/idle/bin/tool"),
        ("$H/.local/pipx/venvs/tool", "tool"),
    ] {
        let make = format!("$H/pythons/3/bin/python3 -m venv --without-pip {root}");
        t.command(&make).succeeds();
        let script = format!("#!{root}/bin/python\nimport sys; print(sys.prefix, sys.base_prefix)");
        t.put_program(&format!("{root}/bin/tool"), t.expand(&script));
        if program == "tool" {
            t.sh(&format!(
                "mkdir $H/.local/bin; ln -s {root}/bin/tool $H/.local/bin"
            ))
            .succeeds();
        }
        let expected = t.expand(&format!("{root} $H/pythons/3\n"));
        assert_eq!(t.sh(program).env("PATH", &path).succeeds(), expected);
        for flags in ["", "-w ."] {
            let run = t.run(&format!("{flags} -- {program}")).env("PATH", &path);
            assert_eq!(run.succeeds(), expected, "{flags}");
        }
    }
}

#[apply(each_engine)]
fn installed_programs_get_their_libraries(t: &Scene) {
    build_app(t, "-L$H/private -lkey -Wl,-rpath,$H/private");
    t.sh("mkdir $H/bin; cp app $H/bin").succeeds();
    for program in ["app", "$H/bin/app"] {
        let run = t.run(&format!("-w . -- {program}"));
        let path = t.expand("$H/bin:/usr/bin");
        assert_eq!(run.env("PATH", path).succeeds(), "hunter2\n");
    }
}

#[apply(each_engine)]
fn a_program_built_in_the_active_conda_environment_gets_its_libraries(t: &Scene) {
    let flags = "-L$H/private -lkey -Wl,-rpath,$H/conda/lib
        mkdir -p $H/conda/bin $H/conda/conda-meta; mv $H/private $H/conda/lib";
    build_app(t, flags);
    t.run("-w . -- ./app").exits(125);
    let path = t.expand("$H/conda/bin:/usr/bin");
    let active = t.run("-w . -- ./app").env("PATH", path);
    assert_eq!(active.succeeds(), "hunter2\n");
}
