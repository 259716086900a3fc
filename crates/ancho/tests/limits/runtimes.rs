//! Runtimes with a garbage collector learn how much memory they have.

use crate::support::*;

/// Asserts that a program which makes far more garbage than the limit runs to its end, quietly.
#[track_caller]
fn collects_in_time(t: &Scene, arguments: &str) {
    let (report, output) = reported(t, &format!("-r $W {arguments}"));
    let seen = (&report["verdict"], &*output.stdout, &*output.stderr);
    assert_eq!(seen, (&json!("exited"), "done\n", ""));
}

#[apply(each_engine)]
fn java_sizes_its_heap_by_the_limit(t: &Scene) {
    let source = r#"class Churn { public static void main(String[] a) {
        byte[][] held = new byte[64][];
        for (int i = 0; i < 20000; i++) held[i % 64] = new byte[100000];
        System.out.println(Runtime.getRuntime().maxMemory() < 256 << 20 ? "done" : "unaware");
    } }"#;
    t.put("Churn.java", source);
    t.command("javac -J-XX:TieredStopAtLevel=1 Churn.java")
        .succeeds();
    collects_in_time(t, "-p java --memory 256M -- java Churn");
}

#[apply(each_engine)]
fn node_sizes_its_heap_by_the_limit(t: &Scene) {
    let source = "const held = [];
        for (let i = 0; i < 4000; i++) held[i % 200] = new Array(30000).fill(i);
        console.log(require('v8').getHeapStatistics().heap_size_limit <= 256 << 20 ? 'done' : 'unaware');";
    t.put("churn.js", source);
    collects_in_time(t, "-p node --memory 256M -- node churn.js");
}

#[apply(each_engine)]
fn go_is_told_the_limit_unless_the_user_has_told_it(t: &Scene) {
    let told = |flags| t.run_sh(flags, "echo $GOMEMLIMIT").succeeds();
    assert_eq!(told(""), "\n");
    assert_eq!(told("--memory 100000000"), "80000000\n");
    assert_eq!(told("--memory 1G --env GOMEMLIMIT=off"), "off\n");
}

#[apply(each_engine)]
fn sysinfo_differs_only_in_memory(t: &Scene) {
    let source = r#"#include <stdio.h>
        #include <sys/sysinfo.h>
        int main(void) {
            struct sysinfo info;
            if (sysinfo(&info)) return 1;
            printf("%lu %d ", info.totalram * info.mem_unit, info.freeram <= info.totalram);
            printf("%d %d\n", info.uptime > 0, info.procs > 0);
        }"#;
    t.define("SYSINFO", compile("sysinfo", source).display());
    let limited = t.run("--memory 64M -- $SYSINFO").succeeds();
    assert_eq!(limited, "67108864 1 1 1\n");
    assert_ne!(t.command("$SYSINFO").succeeds(), limited);
}

#[test]
fn a_containers_limit_is_passed_on() {
    if !Host::allows_views() {
        skip!("only a mount namespace can stand in for a container's cgroup");
    }
    let t = scene!();
    t.put("cgroup/memory.max", "268435456\n");
    let show =
        "echo $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE))); cat /sys/fs/cgroup/memory.max";
    t.put("show", show);
    for engine in ["view", "agent"] {
        let run = format!("$ANCHO run --engine {engine} -r . -- sh show");
        let script = format!("mount --bind cgroup /sys/fs/cgroup && {run}");
        let seen = t.command("unshare -rm sh -c").arg(t.expand(&script));
        assert_eq!(seen.succeeds(), "268435456\n268435456\n");
    }
}
