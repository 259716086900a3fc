//! Sandboxes that one process runs do not wait for each other.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use ancho_policy::rule::{Call, Decision, Rule};
use ancho_policy::{Engine, Grant, Policy};
use ancho_sandbox::Command;
use ancho_testkit::User;

use crate::support::*;

/// Meets the test at the barrier when the file `old` is renamed, and again before it allows that.
#[derive(Debug)]
struct Stall(Arc<Barrier>);

impl Rule for Stall {
    fn calls(&self) -> Vec<String> {
        vec!["rename".into()]
    }

    fn check(&self, call: &Call<'_>) -> Decision {
        if call.path.is_some_and(|path| path.ends_with("old")) {
            self.0.wait();
            self.0.wait();
        }
        Decision::Allow
    }
}

#[test]
fn a_stuck_rename_does_not_stall_another_sandbox() {
    let t = Scene::with(Variant::AUTO.for_root(User::current().is_root()), None);
    let policy = || {
        let mut policy = Policy::default();
        policy.grants.push(Grant::write(&t.w));
        policy.engine = Some(Engine::Agent);
        policy.limits.timeout = Some(Duration::from_secs(30));
        policy
    };
    let rename = |policy, from, to| {
        let files = [t.put(from, ""), t.path(to)];
        let command = Command::new(policy, "/bin/mv").args(files);
        command.spawn().unwrap()
    };
    let barrier = Arc::new(Barrier::new(2));
    let mut ruled = policy();
    ruled.rules.add(Stall(Arc::clone(&barrier)));

    let stuck = rename(ruled, "old", "new");
    barrier.wait();
    let other = rename(policy(), "first", "second").wait().unwrap();
    barrier.wait();
    assert_eq!(other.exit_code, 0);
    assert_eq!(stuck.wait().unwrap().exit_code, 0);
    assert_eq!(t.list("."), ["new", "second"]);
}
