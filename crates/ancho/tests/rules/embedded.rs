//! Rules in a program that embeds ancho.

use std::sync::Arc;
use std::time::Duration;

use ancho_policy::rule::{Call, Decision, Rule};
use ancho_policy::{Grant, Intercept, Policy};
use ancho_sandbox::Command;
use ancho_sandbox::watch::{Denial, Observer};

use crate::support::*;

#[derive(Debug)]
struct KeepLogs(&'static str);

impl Rule for KeepLogs {
    fn calls(&self) -> Vec<String> {
        vec![self.0.into()]
    }

    fn check(&self, call: &Call<'_>) -> Decision {
        match call.path.and_then(|path| path.extension()?.to_str()) {
            Some("log") => Decision::deny(),
            Some("odd") => panic!("a rule may panic"),
            _ => Decision::Allow,
        }
    }
}

#[test]
fn a_trait_decides_and_a_panic_denies() {
    for intercept in [Intercept::Notify, Intercept::Ptrace] {
        let t = Scene::with(
            Variant::AUTO.for_root(ancho_testkit::User::current().is_root()),
            None,
        );
        let files = ["a.log", "b.odd", "c.tmp"].map(|name| t.put(name, ""));
        let mut policy = Policy::default();
        policy.grants.push(Grant::write(&t.w));
        policy.rules.add(KeepLogs("unlink"));
        policy.intercept = Some(intercept);
        policy.limits.timeout = Some(Duration::from_secs(60));
        let log = std::fs::File::create(t.path("$O/errors")).unwrap();
        let child = Command::new(policy, "/bin/rm")
            .args(files)
            .stderr(log)
            .spawn()
            .unwrap();
        assert_eq!(child.wait().unwrap().exit_code, 1);
        assert_eq!(t.list("."), ["a.log", "b.odd"]);
    }
}

struct Panics;

impl Observer for Panics {
    fn denied(&self, _: &Denial) {
        panic!("an observer panics on a thread of the agent");
    }
}

#[test]
fn a_panic_in_the_agent_ends_the_run() {
    for intercept in [Intercept::Notify, Intercept::Ptrace] {
        let mut policy = Policy::default();
        policy.intercept = Some(intercept);
        policy.limits.timeout = Some(Duration::from_secs(60));
        let command = Command::new(policy, "/bin/cat").args(["/etc/shadow"]);
        let child = command.observe(Arc::new(Panics)).spawn().unwrap();
        assert_eq!(child.wait().unwrap().exit_code, 128 + 9);
    }
}

#[test]
fn a_rule_on_an_unknown_call_is_refused() {
    let mut policy = Policy::default();
    policy.rules.add(KeepLogs("delete"));
    let error = Command::new(policy, "/bin/true").spawn().unwrap_err();
    assert!(
        error
            .to_string()
            .contains("\"delete\" is not a system call")
    );
}
