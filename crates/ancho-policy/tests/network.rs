//! Network grants: their text, and the decisions on them.

use ancho_policy::{Listen, Network, Rights, SocketFactory, Target, is_public};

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
