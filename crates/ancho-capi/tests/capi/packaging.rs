//! Headers, link names and manual pages.

use std::process::Command;

use ancho_cap::Rights;
use ancho_testkit::Scene;

use crate::installed::{self, prefix, run};

const CONFINED: &str = "#include <sys/capsicum.h>
int main(void) {
    cap_rights_t rights;
    if (open(\".\", O_RDONLY) < 0 || cap_rights_limit(1, cap_rights_init(&rights, CAP_WRITE)) || cap_enter())
        return 1;
    return open(\".\", O_RDONLY) == -1 && errno == ECAPMODE ? 0 : 2;
}";

fn files(folder: &std::path::Path, test: &[&str]) -> Vec<String> {
    run(Command::new("find").arg(folder).args(test))
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn each_header_stands_alone_in_c_and_cpp() {
    let headers = files(&prefix().join("include"), &["-name", "*.h"]);
    assert!(headers.len() >= 12, "{headers:?}");
    for language in [&["-xc", "-std=c99"], &["-xc++", "-std=c++11"]] {
        let options = [
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            "-I",
        ];
        run(Command::new("cc")
            .args(language)
            .args(options)
            .arg(prefix().join("include"))
            .args(&headers));
    }
}

#[test]
fn no_header_defeats_a_later_define() {
    let t = Scene::new();
    let headers = files(&prefix().join("include"), &["-name", "*.h"]);
    let includes = headers.iter().map(|it| format!("#include \"{it}\"\n"));
    let later = "#define SYSLOG_NAMES\n#include <syslog.h>\n#define NDEBUG\n#include <assert.h>\n\
        int main(void) { assert(undeclared); return !prioritynames[0].c_name; }";
    t.put("later.c", includes.collect::<String>() + later);
    t.command("cc -fsyntax-only later.c -I")
        .arg(prefix().join("include"))
        .succeeds();
}

#[test]
fn links_by_every_route() {
    let t = Scene::new();
    t.define("P", prefix().display());
    t.define("SHARED", installed::flags(&[]).join(" "));
    t.define("STATIC", installed::flags(&["--static"]).join(" "));
    t.put("confined.c", CONFINED);
    for build in [
        "c++ -xc++ confined.c $SHARED",
        "cc confined.c -I$P/include -L$P/lib -Wl,-rpath,$P/lib -lcaprights",
        "cc -static -s confined.c $STATIC",
    ] {
        t.sh(&format!("{build} && ./a.out")).succeeds();
    }
}

#[test]
fn program_may_define_a_function_that_the_library_replaces() {
    let t = Scene::new();
    t.define("STATIC", installed::flags(&["--static"]).join(" "));
    t.put(
        "own.c",
        format!("int getlogin(void) {{ return 0; }}\nint fstat64;\n{CONFINED}"),
    );
    t.sh("cc -static -s own.c $STATIC && ./a.out").succeeds();
}

#[test]
fn header_and_rust_agree_on_every_right() {
    let checks = Rights::all().iter_names().map(|(name, rights)| {
        let [low, high] = rights.words();
        format!(
            "_Static_assert(CAP_{name} == CAPRIGHT({}, {}ULL), \"{name}\");\n",
            u8::from(low == 0),
            low | high
        )
    });
    let [low, high] = Rights::all().words();
    let all = format!(
        "_Static_assert(CAP_ALL0 == CAPRIGHT(0, {low}ULL) && CAP_ALL1 == CAPRIGHT(1, {high}ULL), \"all\");"
    );
    let t = Scene::new();
    t.put(
        "agree.c",
        format!(
            "#include <sys/capsicum.h>\n{}{all}",
            checks.collect::<String>()
        ),
    );
    t.command("cc -fsyntax-only agree.c -I")
        .arg(prefix().join("include"))
        .succeeds();
}

#[test]
fn uninstall_removes_every_file() {
    let t = Scene::new();
    installed::make("install-library", &t.o);
    assert!(t.exists("$O/lib/libcaprights.so"));
    installed::make("uninstall-library", &t.o);
    assert_eq!(files(&t.o, &["!", "-type", "d"]), [""; 0]);
}
