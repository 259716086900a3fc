//! Network grants: their text, and the decisions on them.

use std::net::SocketAddr;

use ancho_policy::{Listen, Network, Protocol, Rights, SocketFactory, Target, is_public};

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

#[test]
fn grants_print_in_one_form_that_reads_back() {
    for (typed, printed) in [
        (" Example.ORG.:443 ", "example.org:443"),
        ("tcp:*.example.org:1-9", "*.example.org:1-9"),
        ("*", "*:*"),
        ("udp:10.1.2.3/8:53", "udp:10.0.0.0/8:53"),
        ("[fd00::/8]:*", "[fd00::]/8:*"),
        ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
        ("[::ffff:10.0.0.0]/104:80", "10.0.0.0/8:80"),
        ("unix:@a:b", "unix:@a:b"),
    ] {
        let target: Target = typed.parse().unwrap();
        assert_eq!(target.to_string(), printed);
        assert_eq!(printed.parse(), Ok(target));
    }
    for (typed, printed) in [
        ("localhost:80", "80"),
        ("udp:*:53", "udp:0.0.0.0:53"),
        ("[::1]:1-2", "[::1]:1-2"),
    ] {
        assert_eq!(typed.parse::<Listen>().unwrap().to_string(), printed);
    }
}

#[test]
fn wildcard_stops_at_a_label() {
    let mut network = Network::default();
    network.connect.push("*.example.org:443".parse().unwrap());
    let names = [
        "a.example.org",
        "a.b.example.org",
        "example.org",
        "badexample.org",
    ];
    assert_eq!(
        names.map(|name| network.allows_lookup(name)),
        [true, true, false, false]
    );
}

#[test]
fn addresses_that_lead_inward_are_not_public() {
    let inward = "0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.2 169.254.0.1 172.16.0.1 192.168.0.1 224.0.0.1 \
                  :: ::1 fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
    for text in inward.split_whitespace() {
        assert!(!is_public(text.parse().unwrap()), "{text}");
    }
    for text in ["203.0.113.1", "2001:db8::1", "64:ff9b::cb00:7101"] {
        assert!(is_public(text.parse().unwrap()), "{text}");
    }
}

#[test]
fn wildcard_listener_narrows_to_its_grant() {
    let mut network = Network::default();
    network.listen = ["80", "192.0.2.1:81", "*:82"]
        .map(|text| text.parse().unwrap())
        .into();
    for (asked, is_dual_stack, bound) in [
        ("0.0.0.0:80", false, Some("127.0.0.1")),
        ("[::]:80", true, Some("127.0.0.1")),
        ("[::]:80", false, Some("::1")),
        ("192.0.2.1:80", false, None),
        ("0.0.0.0:81", false, Some("192.0.2.1")),
        ("127.0.0.1:81", false, None),
        ("[::]:82", true, Some("::")),
        ("127.0.0.1:83", false, None),
    ] {
        let given = network.listening_address(Protocol::Tcp, address(asked), is_dual_stack);
        assert_eq!(given, bound.map(|text| text.parse().unwrap()), "{asked}");
    }
}

#[test]
fn factory_is_for_one_family_and_type() {
    let mut network = Network::default();
    let rights = Rights::CONNECT | Rights::SEND | Rights::RECV;
    network
        .factories
        .push(SocketFactory::new(Some(2), Some(1), rights));
    assert!(network.factory_allows(2, 1, Rights::CONNECT));
    assert!(!network.factory_allows(2, 1, Rights::BIND));
    assert!(!network.factory_allows(2, 2, Rights::CONNECT));
    assert!(!network.factory_allows(10, 1, Rights::CONNECT));
}
