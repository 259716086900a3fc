//! Limits through `Command::spawn`.

use std::time::Duration;

use ancho_policy::{Engine, Policy, Size};
use ancho_sandbox::{Child, Command, Verdict};

use crate::support::*;

#[test]
fn sandboxes_that_run_at_once_are_each_held_to_their_own() {
    let load = add_load(&Scene::new());
    // None of this is the programs', though they begin in this process's memory.
    let ballast = std::hint::black_box(vec![1u8; 64 << 20]);
    let cases = [
        (["private", "16"], Verdict::Exited),
        (["private", "96"], Verdict::Memory),
        (["spin", "9000"], Verdict::Cpu),
        (["shm", "16"], Verdict::Exited),
    ];
    let start = |engine, arguments: [&str; 2]| -> Child {
        let mut policy = Policy::default();
        policy.engine = engine;
        policy.limits.timeout = Some(scaled(Duration::from_secs(60)));
        policy.limits.memory = Some(Size(24 * MIB));
        policy.limits.cpu = (arguments[0] == "spin").then_some(Duration::from_millis(200));
        Command::new(policy, &load).args(arguments).spawn().unwrap()
    };
    let each = |engine| cases.map(|(arguments, verdict)| (start(engine, arguments), verdict));
    let running = [None, Some(Engine::Agent)].map(each);
    for (child, verdict) in running.into_iter().flatten() {
        let report = child.wait().unwrap();
        assert_eq!(report.verdict, verdict, "{report:?}");
        let peak = report.usage.unwrap().peak_memory;
        assert!(verdict == Verdict::Memory || peak < 24 * MIB, "{report:?}");
    }
    drop(ballast);
}
