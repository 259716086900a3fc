//! The client against Debian's dnsmasq, in namespaces that an ordinary user makes.

use std::time::Duration;

use ancho_cap::Rights;
use ancho_testkit::{Process, Scene, skip, stage};

const LEASE: &str = "bound 192.0.2.50/24 for 3600s router 192.0.2.1 dns 192.0.2.53";

fn scene() -> Scene {
    let t = Scene::new();
    t.define("DHCP", stage(env!("CARGO_BIN_EXE_confined-dhcp")).display());
    t
}

/// A monitor answers only in its own network namespace, so this runs again there.
fn check_confinement(client: u32) {
    let family = Process::family(client).into_iter();
    let mut seen = family.filter_map(|process| ancho_cap::inspect(process.pid).ok());
    let parser = seen
        .find(|process| process.sandboxed == Some(true))
        .unwrap();
    // Below these are its empty streams and the channel to its host.
    let held = parser
        .descriptors
        .into_iter()
        .filter(|held| held.number > 3);
    let held: Vec<_> = held
        .map(|held| (held.kind, held.limit.unwrap().rights()))
        .collect();
    assert_eq!(
        held,
        [("socket", Rights::READ | Rights::WRITE | Rights::EVENT)]
    );
}

#[test]
fn a_confined_parser_gets_and_renews_a_lease() {
    if let Ok(client) = std::env::var("CLIENT_TO_INSPECT") {
        return check_confinement(client.parse().unwrap());
    }
    let t = scene();
    let probe = t.command("unshare -Urn ip link add type veth").output();
    if !probe.status.success() {
        skip!("this host allows no network namespaces with veth");
    }
    t.put("demo", include_str!("../demo"));
    let demo = t.command("sh demo $DHCP --dhcp-option=option:T1,3");
    let mut client = demo.timeout(Duration::from_secs(120)).spawn();
    assert_eq!(client.read_line(), LEASE);

    let pid = client.pid();
    t.define("PID", pid);
    let inside = || t.command("nsenter --target $PID --user --net --preserve-credentials");
    let addresses = inside().args(["ip", "-4", "address"]).succeeds();
    assert!(
        addresses.contains("192.0.2.50/24") && addresses.contains("dynamic"),
        "{addresses}"
    );
    let routes = inside().args(["ip", "route"]).succeeds();
    assert!(
        routes.contains("default via 192.0.2.1 dev client"),
        "{routes}"
    );
    let again = inside().arg(stage(std::env::current_exe().unwrap()));
    let again = again
        .arg("a_confined_parser")
        .env("CLIENT_TO_INSPECT", pid.to_string());
    assert!(again.succeeds().contains("1 passed"));

    assert_eq!(client.read_line(), LEASE);
}

#[test]
fn a_wrong_interface_is_explained() {
    let t = scene();
    t.command("$DHCP missing0")
        .exits(1)
        .complains("no such interface");
    t.command("$DHCP")
        .exits(2)
        .complains("expected one interface");
}
