//! Which address a server is bound to.

use ancho_listen::listening_address;
use ancho_policy::{Network, Protocol};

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
        let given = listening_address(
            &network,
            Protocol::Tcp,
            asked.parse().unwrap(),
            is_dual_stack,
        );
        assert_eq!(given, bound.map(|text| text.parse().unwrap()), "{asked}");
    }
}
