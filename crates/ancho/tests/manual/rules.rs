use ancho_testkit::Scene;

use crate::page::page;
use crate::{project, shell};

page! { "docs/rules.md":
    "Declared rules" => declared_rules,
    "Plug-ins" => plug_in,
}

fn declared_rules(t: &Scene, [policy]: [&str; 1]) {
    t.put("$O/rules.toml", policy);
    let ruled = |script: &str| t.run_sh("-w . -p $O/rules.toml", script);
    t.run_sh("-w .", "echo >main.c && rm main.c").succeeds();
    ruled("echo >main.o && echo >/dev/null").succeeds();
    ruled("rm main.o").fails().complains("not permitted");
    ruled("echo >main.c").fails().complains("Read-only");
    assert_eq!(t.list("."), ["main.o"]);
    ruled("git push; echo $?").exits(0).complains("not a git");
    let forced = ruled("git push origin --force; echo $?").exits(0);
    forced.complains("force-pushing is not allowed");
    assert_eq!(forced.stdout, "126\n");
}

fn plug_in(t: &Scene, [source, commands]: [&str; 2]) {
    let header = include_str!("../../../../include/ancho/rule.h");
    t.put("$H/.local/include/ancho/rule.h", header);
    t.put("keep_logs.c", source);
    project(t, "clean:\n\t-rm main.o build.log\n");
    t.sh("touch main.o build.log").succeeds();
    shell(t, commands).succeeds();
    assert!(t.exists("build.log") && !t.exists("main.o"));
}
