//! `ancho doctor`.

use crate::support::*;

fn it_picks_what_a_run_does(t: &Scene) {
    let found = parse(&t.ancho("doctor --json").succeeds());
    let (report, _) = reported(t, "--processes 9 --memory 1G -- true");
    assert_eq!(found["engine"], report["engine"]);
    for limit in ["processes", "memory"] {
        assert_eq!(
            found["limits"][limit],
            report["limits"][limit]["enforced_by"]
        );
    }
    for engine in ["view", "agent", "lean"] {
        let run = t.run(&format!("--engine {engine} -- true")).output();
        assert_eq!(found["engines"][engine]["works"], run.status.success());
    }
    let (engine, reason) = (found["engine"].as_str(), found["reason"].as_str());
    let line = format!("auto picks {}: {}\n", engine.unwrap(), reason.unwrap());
    assert!(t.ancho("doctor").succeeds().ends_with(&line));
    if t.variant.host != Host::Native {
        assert!(
            line.starts_with("auto picks agent: cannot build the view"),
            "{line}"
        );
    }
}

variants!(it_picks_what_a_run_does:
    native = Variant::AUTO,
    container = Variant::AUTO.on(Host::Container),
    no_mounts = Variant::AUTO.on(Host::NoMounts),
);

#[test]
fn a_host_that_can_confine_nothing_is_told_why() {
    let t = scene!(Variant::AUTO.on(Host::NoLandlock));
    let output = t.ancho("doctor --json").exits(125);
    let found = parse(&output.complains("CONFIG_SECURITY_LANDLOCK").stdout);
    assert_eq!(
        (&found["engine"], &found["landlock_abi"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(found["engines"]["agent"]["works"], false);
}
