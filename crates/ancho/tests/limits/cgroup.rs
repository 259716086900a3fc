//! Limits in a tree of cgroups that the test makes and delegates.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::*;

const ROOT: &str = "/sys/fs/cgroup";

/// A cgroup with a leaf, `shell`, for ancho to start in.
struct Tree(PathBuf);

impl Tree {
    fn make() -> Option<Tree> {
        let offered = fs::read_to_string(format!("{ROOT}/cgroup.subtree_control")).ok()?;
        (offered.contains("memory") && offered.contains("pids")).then_some(())?;
        let tree = Tree(TempDir::with_prefix_in("ancho-test-", ROOT).ok()?.keep());
        fs::write(tree.0.join("cgroup.subtree_control"), "+memory +pids").unwrap();
        fs::create_dir(tree.0.join("shell")).unwrap();
        Some(tree)
    }

    fn delegate(&self, user: User) {
        user.own(&self.0);
        user.own(self.0.join("cgroup.procs"));
    }

    fn report(&self, t: &Scene, arguments: &str) -> (Value, String) {
        let line = format!("read -r _; exec $RUN --report $O/report {arguments}");
        let shell = t.sh(&line).spawn();
        fs::write(self.0.join("shell/cgroup.procs"), shell.pid().to_string()).unwrap();
        let printed = shell.wait().stdout;
        (parse(&t.read("$O/report")), printed)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("shell"));
        let _ = fs::remove_dir(&self.0);
    }
}

#[apply(each_engine)]
fn a_cgroup_is_used_once_it_is_delegated(t: &Scene) {
    let Some(tree) = Tree::make().filter(|_| User::current().is_root()) else {
        skip!("needs root, and cgroups of version 2 for memory and processes");
    };
    add_load(t);
    let means = |report: &Value, limit: &str| report["limits"][limit]["enforced_by"].clone();
    let (report, _) = tree.report(t, "--memory 32M -- true");
    assert_eq!(means(&report, "memory"), "supervision");

    tree.delegate(t.user);
    let (report, _) = tree.report(t, "--memory 32M -- $LOAD private 96");
    assert_eq!(
        (means(&report, "memory"), &report["verdict"]),
        (json!("cgroup"), &json!("memory"))
    );
    let (report, _) = tree.report(t, "--cpu 150ms -- $LOAD relay_unseen 5000");
    assert_eq!(
        (means(&report, "cpu"), &report["verdict"]),
        (json!("cgroup"), &json!("cpu"))
    );
    let (report, printed) = tree.report(t, "--processes 9 -- $LOAD children 40");
    assert_eq!(
        (means(&report, "processes"), &*printed),
        (json!("cgroup"), "8\n")
    );
    let has_a_run = || {
        let names = t.list(tree.0.to_str().unwrap());
        names.iter().any(|name| name.starts_with("ancho-"))
    };
    assert!(!has_a_run());

    // Nor is one left when ancho is killed.
    let line = "read -r _; exec $RUN --memory 32M -- sh -c 'echo ready; read -r _'";
    let mut killed = t.sh(line).spawn();
    fs::write(tree.0.join("shell/cgroup.procs"), killed.pid().to_string()).unwrap();
    killed.send("\n");
    assert_eq!(killed.read_line(), "ready");
    assert!(has_a_run());
    killed.signal(Signal::KILL);
    eventually("the run's cgroup has gone", || !has_a_run());

    // A run must not shed the limits of the cgroup that ancho is in.
    fs::write(tree.0.join("shell/memory.max"), "200M").unwrap();
    let (report, _) = tree.report(t, "--memory 1G -- true");
    assert_eq!(means(&report, "memory"), "supervision");
}

#[apply(each_engine)]
fn a_delegated_cgroup_that_holds_ancho_alone_is_used(t: &Scene) {
    let Some(tree) = Tree::make().filter(|_| User::current().is_root()) else {
        skip!("needs root, and cgroups of version 2 for memory and processes");
    };
    for name in ["", "cgroup.procs", "cgroup.subtree_control"] {
        t.user.own(tree.0.join("shell").join(name));
    }
    // The run stays beneath this limit.
    fs::write(tree.0.join("shell/memory.max"), "200M").unwrap();
    let (report, printed) = tree.report(t, "--memory 32M -- cat /proc/self/cgroup");
    fs::remove_dir(tree.0.join("shell/ancho")).unwrap();
    assert_eq!(report["limits"]["memory"]["enforced_by"], "cgroup");
    assert!(printed.contains("/shell/ancho-run-"), "{printed}");
}
