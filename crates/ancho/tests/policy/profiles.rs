//! A small project builds and passes its tests with only `-p PROFILE -w .`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ancho_testkit::{Cmd, SYSTEM_PATH, Scene, User, apply, each_engine, skip};

const ALL: &str = "-p c -p python -p node -p rust -p go -p java -p git -w .";

fn build(t: &Scene, profile: &str, script: &str) -> Cmd {
    let run = t.run_sh(&format!("-p {profile} -w ."), script);
    run.timeout(Duration::from_secs(300))
}

fn with_path(command: Cmd, folder: &Path) -> Cmd {
    command.env("PATH", format!("{}:{SYSTEM_PATH}", folder.display()))
}

/// The folder of the developer's own `PATH` that has `program`.
fn folder_of(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).find(|folder| folder.join(program).exists())
}

#[apply(each_engine)]
fn c(t: &Scene) {
    t.put(
        "Makefile",
        "test: main\n\t./main\nmain: main.o libsum.a\nlibsum.a: sum.o\n\tar rc $@ $^\n",
    );
    t.put("sum.c", "int sum(int a, int b) { return a + b; }");
    t.put(
        "main.c",
        "#include <stdio.h>\nint sum(int, int);\nint main(void) { printf(\"=%d\\n\", sum(2, 3)); }",
    );
    assert!(build(t, "c", "make test").succeeds().contains("=5"));
}

#[apply(each_engine)]
fn python_in_a_virtual_environment_elsewhere(t: &Scene) {
    let install = "python3 -m venv --without-pip $O/venv && cd $O/venv/lib/*/site-packages && \
        echo 'FIVE = 5' >installed.py";
    t.sh(install).succeeds();
    t.put("$O/venv/pip.conf", "hunter2");
    t.put(
        "test_sum.py",
        "import installed, unittest\nclass Sum(unittest.TestCase):\n    \
        def test_sum(self): self.assertEqual(2 + 3, installed.FIVE)\n",
    );
    let run = |script| with_path(build(t, "python", script), &t.path("$O/venv/bin"));
    run("python3 -m unittest").exits(0).complains("Ran 1 test");
    assert_eq!(run("cat $O/venv/pip.conf").fails().stdout, "");
}

#[apply(each_engine)]
fn node(t: &Scene) {
    t.put(
        "package.json",
        r#"{"name": "sum", "scripts": {"test": "node --test"}}"#,
    );
    t.put("sum.js", "module.exports = (a, b) => a + b;");
    t.put(
        "sum.test.js",
        "require('node:test')('adds', () => require('assert').equal(require('./sum')(2, 3), 5));",
    );
    let said = build(t, "node", "npm install --offline --no-audit && npm test").exits(0);
    assert!(
        said.stdout.contains("pass 1") && said.stderr.is_empty(),
        "{said}"
    );
}

/// rustup's files are in the home folder of whoever builds ancho, so this runs as that user.
#[apply(each_engine)]
fn rust(t: &Scene) {
    let (Some(folder), Some(home)) = (folder_of("cargo"), std::env::home_dir()) else {
        skip!("cargo is not in PATH");
    };
    t.put(
        "Cargo.toml",
        "[workspace]\n[package]\nname = 'sum'\nedition = '2021'\n[dependencies]\nstrsim = '0.11'",
    );
    t.put(
        "src/lib.rs",
        "#[test] fn measures() { assert_eq!(strsim::levenshtein(\"a\", \"b\"), 1); }",
    );
    let user = User::current();
    user.own(&t.w);
    let mut run = with_path(build(t, "rust", "cargo test --offline --lib"), &folder);
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        run = run.env(
            name,
            std::env::var_os(name).unwrap_or(home.join(default).into()),
        );
    }
    assert!(run.user(user).succeeds().contains("1 passed"));
}

// Not over ptrace as well: each run compiles the standard library.
ancho_testkit::variants!(go: view = Variant::VIEW, agent = Variant::AGENT);

fn go(t: &Scene) {
    let Some(folder) = folder_of("go") else {
        skip!("go is not in PATH");
    };
    t.put("go.mod", "module sum\ngo 1.19\n");
    t.put(
        "sum.go",
        "package sum\nfunc Sum(a, b int) int { return a + b }\n",
    );
    t.put("sum_test.go", "package sum\nimport \"testing\"\nfunc TestSum(t *testing.T) { if Sum(2, 3) != 5 { t.Fail() } }\n");
    // The cache starts empty, so the standard library is compiled too: as quickly as can be.
    let run = build(
        t,
        "go",
        "go test -v -vet=off -gcflags='all=-N -l -dwarf=false'",
    );
    assert!(with_path(run, &folder).succeeds().contains("PASS: TestSum"));
    assert_eq!([t.list("$H"), t.list("$H/.cache")], [[".cache"], ["ancho"]]);
}

#[apply(each_engine)]
fn java(t: &Scene) {
    t.put(
        "Sum.java",
        "class Sum { static int of(int a, int b) { return a + b; } }",
    );
    t.put(
        "SumTest.java",
        "class SumTest { public static void main(String[] a) { System.out.print(Sum.of(2, 3)); } }",
    );
    let script = "javac -d out *.java && jar cfe sum.jar SumTest -C out . && java -jar sum.jar";
    assert_eq!(build(t, "java", script).succeeds(), "5");
}

#[apply(each_engine)]
fn a_toolchain_in_the_home_folder_is_found(t: &Scene) {
    let root = "$H/.nvm/versions/node/v22.0.0";
    t.put_program(
        &format!("{root}/bin/node"),
        "#!/bin/sh\ncat \"${0%/*}/../$1\"",
    );
    t.mkdir(&format!("{root}/include/node"));
    t.put(&format!("{root}/lib/node_modules/a"), "module");
    t.put(&format!("{root}/etc/npmrc"), "hunter2");
    let run = |script| with_path(build(t, "node", script), &t.path(root).join("bin"));
    assert_eq!(run("node lib/node_modules/a").succeeds(), "module");
    assert_eq!(run("node etc/npmrc").fails().stdout, "");
}

#[apply(each_engine)]
fn credentials_stay_hidden(t: &Scene) {
    #[rustfmt::skip]
    let files = [
        ".cargo/credentials.toml", ".cargo/config.toml", ".npmrc", ".netrc", ".pypirc",
        ".config/pip/pip.conf", ".pyenv/versions/3.12.0/pip.conf", ".git-credentials",
        ".m2/settings.xml", ".gradle/gradle.properties", ".config/go/env",
    ];
    for file in files {
        t.put(&format!("$H/{file}"), "token = 'hunter2'\n");
    }
    let script = format!("cd $H; cat {}", files.join(" "));
    assert_eq!(t.sh(&script).succeeds().lines().count(), files.len());
    assert_eq!(t.run_sh(ALL, &script).fails().stdout, "");
}

#[test]
fn a_proxys_login_stays_hidden_without_a_scheme_too() {
    let t = &ancho_testkit::scene!();
    let read = |proxy: &str| {
        t.put(
            "$H/.cargo/config.toml",
            format!("[http]\nproxy = '{proxy}'\n"),
        );
        t.run_sh("-p rust", "cat $H/.cargo/config.toml")
    };
    assert!(read("example.org:3128").succeeds().contains("3128"));
    assert_eq!(read("me:hunter2@example.org:3128").fails().stdout, "");
}

#[apply(each_engine)]
fn caches_can_be_read_and_not_poisoned(t: &Scene) {
    for cache in [
        ".cargo/registry",
        ".rustup/toolchains",
        "go/pkg/mod",
        ".m2/repository",
        ".pyenv/versions",
    ] {
        let file = format!("$H/{cache}/a");
        t.put(&file, "");
        t.sh(&format!("echo clean >{file}")).succeeds();
        let run = t.run_sh(ALL, &format!("cat {file}; echo poison >{file}"));
        assert_eq!(run.fails().stdout, "clean\n");
        assert_eq!(t.read(&file), "clean\n");
    }
}

#[test]
fn a_link_in_a_folder_of_the_path_earns_no_toolchain() {
    let t = &ancho_testkit::scene!();
    t.put("$O/go/pkg/tool/secret", "hidden");
    t.put_program("$O/go/bin/go", "#!/bin/sh\n");
    let read = |flags: &str, folders: &str| {
        let run = t.run_sh(flags, "cat $O/go/pkg/tool/secret || true");
        with_path(run, t.expand(folders).as_ref()).succeeds()
    };
    assert_eq!(read("-p go -w .", "$O/go/bin"), "hidden");
    let plant = "mkdir tools && ln -s $O/go/bin/go tools && ln -s $O/go/bin linked";
    t.run_sh("-p go -w .", plant).succeeds();
    for flags in ["-p go -w .", "-p go -r ."] {
        assert_eq!(read(flags, "$W/tools"), "", "{flags}");
        assert_eq!(read(flags, "$W/linked"), "", "{flags}");
    }
    assert_eq!(read("-p go -w .", "$W/tools:$O/go/bin"), "hidden");
    // The user's own link counts until a sandbox may write beside it.
    t.sh("mkdir $O/bin && ln -s $O/go/bin/go $O/bin").succeeds();
    assert_eq!(read("-p go", "$O/bin"), "hidden");
    assert_eq!(read("-p go -w $O/bin", "$O/bin"), "");
    t.put(
        "writes.toml",
        t.expand("include = ['go']\nwrite = ['$O/bin']"),
    );
    assert_eq!(read("-p ./writes.toml", "$O/bin"), "");
}

#[test]
fn a_virtual_environment_in_the_project_gets_its_python_and_no_other_environment() {
    let t = &ancho_testkit::scene!();
    t.put_program("$O/base/bin/python3.9", "#!/bin/sh\necho ran\n");
    t.put("$O/base/bin/python3-config", "");
    t.put("$O/base/lib/python3.9/os.py", "library\n");
    t.put_program("$O/other/bin/python3", "#!/bin/sh\n");
    t.put("$O/other/pyvenv.cfg", "");
    t.put("$O/other/lib/secret", "hidden");
    t.put(".venv/pyvenv.cfg", "");
    let run = |target: &str, script: &str| {
        let link = format!("mkdir -p .venv/bin && ln -sf {target} .venv/bin/python3");
        t.sh(&link).succeeds();
        with_path(build(t, "python", script), &t.path(".venv/bin"))
    };
    let honest = run(
        "$O/base/bin/python3.9",
        "python3 && cat $O/base/lib/*/os.py",
    );
    assert_eq!(honest.succeeds(), "ran\nlibrary\n");
    let planted = run("$O/other/bin/python3", "cat $O/other/lib/secret");
    assert_eq!(planted.fails().stdout, "");
}

#[apply(each_engine)]
fn a_link_in_the_project_earns_no_grant(t: &Scene) {
    t.put("$O/secret", "hidden");
    t.put(".venv/pyvenv.cfg", "");
    t.put_program(".venv/bin/python3", "#!/bin/sh\n");
    assert_eq!(
        t.sh("ln -s $O .venv/lib && cat .venv/lib/secret")
            .succeeds(),
        "hidden"
    );
    let run = with_path(build(t, "python", "cat $O/secret"), &t.path(".venv/bin"));
    assert_eq!(run.fails().stdout, "");
}
