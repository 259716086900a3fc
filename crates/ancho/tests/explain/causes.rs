//! What `--explain` says beyond single files: refused calls, the order of causes, and what it leaves out.

use ancho_testkit::{Output, Scene, Terminal, apply, compile, each_engine, scene};
use serde_json::{Value, json};

use crate::log::records;

/// The line of the denial that comes first.
fn first(output: &Output) -> &str {
    let mut lines = output.stderr.lines();
    let line = lines.find(|line| line.starts_with("  ") && line.contains("could not"));
    line.unwrap_or_else(|| panic!("no denial: {output}"))
}

#[apply(each_engine)]
fn a_refused_system_call_is_named_and_keeps_its_error(t: &Scene) {
    let source = r#"
        #include <stdio.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            if (syscall(SYS_adjtimex, 0) < 0) perror("adjtimex");
            syscall(SYS_name_to_handle_at, -1, 0, 0, 0, 0);
            return 1;
        }"#;
    t.define("P", compile("refused", source).display());
    let unwatched = t.run("-- $P").fails();
    assert_eq!(unwatched.stderr, "adjtimex: Operation not permitted\n");
    let output = t.run("--explain -- $P").fails();
    assert!(output.stderr.starts_with(&unwatched.stderr), "{output}");
    assert!(first(&output).contains("the system call adjtimex (EPERM)"));
    output.complains("name_to_handle_at (ENOSYS)");
}

#[apply(each_engine)]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_named(t: &Scene) {
    t.put("exit.s", "mov $1, %eax; mov $0, %ebx; int $0x80; hlt\n");
    t.sh("as --32 exit.s -o exit.o && ld -m elf_i386 exit.o -o old 2>&1")
        .succeeds();
    let output = t.run_sh("--explain -r .", "./old").fails();
    assert!(first(&output).contains(&t.expand("32-bit program $W/old")));
}

#[apply(each_engine)]
fn a_descriptor_that_was_not_passed_is_named(t: &Scene) {
    t.put("input", "text");
    t.put("job", "cat <&7");
    for command in ["cat /dev/fd/7", "sh job"] {
        let run = |flags: &str| t.sh(&format!("$RUN -r job {flags} -- {command} 7<input"));
        let output = run("--explain").fails();
        output.complains("descriptor 7").complains("--keep-fd 7");
        assert_eq!(run("--keep-fd 7").succeeds(), "text");
    }
    let unused = t.sh("$RUN --explain -- true 7<input").exits(0);
    assert!(!unused.stderr.contains("descriptor"), "{unused}");
}

#[apply(each_engine)]
fn the_likeliest_cause_comes_first_and_one_line_allows_all(t: &Scene) {
    for path in ["$O/early", "$O/needed", "$H/.toolrc"] {
        t.put(path, "");
    }
    let script = "cat $O/early; cat $O/needed; status=$?; cat $H/.toolrc; exit $status";
    let output = t.run_sh("--explain", script).fails();
    assert!(first(&output).contains("/needed"), "{output}");
    let (_, flags) = output.stderr.split_once("flags together: ").unwrap();
    let again = t.run_sh(&format!("--explain {}", flags.trim()), script);
    again
        .exits(0)
        .complains("no file or network access was denied");
}

#[test]
fn a_flood_does_not_push_the_last_denial_off_the_list() {
    let t = scene!();
    let script = "exec 2>/dev/null; for i in $(seq 300) last; do true >$O/$i; done";
    assert!(first(&t.run_sh("--explain", script).fails()).contains("/last"));
}

#[test]
fn what_is_hidden_on_purpose_is_neither_listed_nor_asked_about() {
    let t = scene!();
    t.put("$H/.toolrc", "token");
    t.put("p.toml", "hidden = '~/.tool*'");
    let read = "-- cat $H/.toolrc";
    t.run(&format!("--explain {read}")).fails().complains("-r ");
    let output = t.run(&format!("-p p.toml --explain --log log {read}"));
    let output = output.fails();
    output.complains("but for what a profile hides on purpose");
    assert!(!output.stderr.contains("could not"), "{output}");
    assert!(records(&t, "log").iter().all(|it| it["event"] != "deny"));
    let shown = Terminal::start(&t, &format!("$RUN -p p.toml --ask {read}")).finish();
    assert!(shown.contains("No such file") && !shown.contains("allow it?"));
    let write = t.run_sh("-p p.toml --explain", "echo >$H/.toolrc");
    write.fails().complains("could not write");
}

#[apply(each_engine)]
fn a_report_lists_the_denials_under_explain(t: &Scene) {
    t.put("$O/f", "");
    let report = |flags: &str| -> Value {
        t.run(&format!("--report report {flags} -- cat $O/f $O/f"))
            .fails();
        serde_json::from_str(&t.read("report")).unwrap()
    };
    assert_eq!(report("").get("denials"), Some(&Value::Null));
    let explained = report("--explain");
    let denial = &explained["denials"][0];
    assert_eq!(denial["path"], t.expand("$O/f"));
    assert_eq!(denial["rights"], json!(["read"]));
    assert_eq!(denial["count"], 2);
    assert_eq!(denial["flag"], t.expand("-r $O/f"));
    assert_eq!(explained["flags"], denial["flag"]);
}

#[test]
fn a_log_is_added_to_and_can_hold_denials_alone() {
    let t = scene!();
    t.put("$O/f", "");
    t.run("--log log -r . -- true").succeeds();
    let earlier = records(&t, "log");
    t.run("--log log --denials-only -r . -- cat $O/f").fails();
    let all = records(&t, "log");
    let (kept, added) = all.split_at(earlier.len());
    assert_eq!(kept, earlier);
    let events = Vec::from_iter(added.iter().map(|it| &it["event"]));
    assert_eq!(events, ["start", "deny", "end"]);
    assert_ne!(kept[0]["run"], added[0]["run"]);

    t.put("log", "{\"cut");
    t.run("--log log --denials-only -- true").succeeds();
    assert!(t.read("log").starts_with("{\"cut\n{"));
    t.run("--denials-only -- true")
        .exits(125)
        .complains("--log");
}
