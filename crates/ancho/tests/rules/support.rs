//! What the tests of rules share.

pub use ancho_testkit::{Host, Scene, Variant, apply, compile, eventually, scene, stage, variants};

pub const NOTIFY: Variant = Variant::new("auto", &["--intercept", "notify"]);
pub const PTRACE: Variant = Variant::new("auto", &["--intercept", "ptrace"]);

/// Repeats a test over each transport, under the best engine and under `agent` in a container.
macro_rules! each_transport {
    (fn $test:ident $($rest:tt)+) => {
        fn $test $($rest)+
        variants!($test:
            notify = NOTIFY,
            ptrace = PTRACE,
            agent_notify = Variant::AGENT,
            agent_ptrace = Variant::PTRACE,
            lean = Variant::LEAN,
            beneath_a_listener = Variant::AUTO.on(Host::Listener),
        );
    };
}
pub(crate) use each_transport;

/// Defines `$CALL`, the program that makes one raw call for each of its arguments.
pub fn add_probe(t: &Scene) {
    t.define(
        "CALL",
        compile("call", include_str!("probes/call.c")).display(),
    );
}

/// Defines `$CALL`, and `$RULED` as the policy file that holds `rules`.
pub fn declare(t: &Scene, rules: &str) {
    add_probe(t);
    t.define("RULED", t.put("$O/rules.toml", t.expand(rules)).display());
}

/// Makes the calls outside any sandbox, where each must work.
#[track_caller]
pub fn work_outside(t: &Scene, calls: &str) {
    let results = t.command(&format!("$CALL {calls}")).succeeds();
    assert!(
        results.lines().all(|line| line == "ok"),
        "{calls}: {results}"
    );
}

/// Makes the calls under `$RULED`, and gives the result of each.
#[track_caller]
pub fn results(t: &Scene, calls: &str) -> Vec<String> {
    let output = t
        .run(&format!("-w $W -p $RULED -- $CALL {calls}"))
        .succeeds();
    output.lines().map(str::to_owned).collect()
}
