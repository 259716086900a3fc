//! With no `--engine`, ancho gives the same results on every kind of host.

use crate::support::*;

fn the_default_engine_keeps_the_promise(t: &Scene) {
    under(t, "-w $W")
        .allows(&["read file", "chmod file", "create new", "create /tmp/new"])
        .refuses(&[
            "read $O/file",
            "stat $O/file",
            "chmod $O/file",
            "create $O/new",
        ]);
    let output = t
        .run_sh(
            "-w $W",
            "echo once >>count; ls -A /tmp; cat /proc/self/comm; exit 3",
        )
        .exits(3);
    assert_eq!((&*output.stdout, &*output.stderr), ("cat\n", ""));
    assert_eq!(t.read("count"), "once\n");
}

variants!(the_default_engine_keeps_the_promise:
    native = Variant::AUTO,
    container = Variant::AUTO.on(Host::Container),
    container_as_root = Variant::AUTO.on(Host::Container).for_root(true),
    no_mounts = Variant::AUTO.on(Host::NoMounts),
    agent_by_choice = Variant::AGENT.on(Host::Native),
);
