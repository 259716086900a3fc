//! What a program may do with a socket factory.

use std::io::ErrorKind;
use std::net::TcpListener;

use ancho_policy::Rights;
use ancho_testkit::{Scene, apply, each_engine};

use crate::call;

/// Whether Perl's `code` works on a TCP socket `S`, in a sandbox that has a factory under `contract`.
fn works(t: &Scene, contract: Option<String>, code: &str) -> bool {
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        (
            "net",
            contract.as_deref().unwrap_or("any/c"),
            "socket-factory",
        ),
    ];
    let extra = if contract.is_some() { "[net]" } else { "[]" };
    let body = format!(
        r#"pkg-native("perl", tools)(["-MSocket", "-e", {:?}], extra = {extra}, timeout = 30)"#,
        program(code)
    );
    call(t, &parameters, &body).succeeds() == "0\n"
}

fn program(code: &str) -> String {
    format!("socket(S, AF_INET, SOCK_STREAM, 0) && {code} or exit 1")
}

fn factory(family: u8, kind: u8, rights: Rights) -> Option<String> {
    Some(format!(
        "socket-factory/c(+address-family {family}, +transfer-family {kind}, +permissions {{{rights}}})"
    ))
}

#[apply(each_engine)]
fn connecting_needs_a_factory_of_that_kind_with_those_privileges(t: &Scene) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let code = format!(
        "connect(S, sockaddr_in({}, INADDR_LOOPBACK))",
        listener.local_addr().unwrap().port()
    );
    let needed = Rights::CONNECT | Rights::SEND | Rights::RECV;
    let lacking = needed
        .iter()
        .map(|right| factory(2, 1, Rights::SOCKET - right));
    for contract in lacking.chain([
        None,
        factory(10, 1, Rights::SOCKET),
        factory(2, 2, Rights::SOCKET),
    ]) {
        assert!(!works(t, contract.clone(), &code), "{contract:?}");
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    assert!(works(t, factory(2, 1, needed), &code));
    listener.accept().unwrap();
}

#[apply(each_engine)]
fn serving_needs_its_privileges(t: &Scene) {
    let code = "bind(S, sockaddr_in(0, INADDR_LOOPBACK)) && listen(S, 1)";
    let needed = Rights::BIND | Rights::LISTEN | Rights::ACCEPT;
    assert!(works(
        t,
        factory(2, 1, needed | Rights::SEND | Rights::RECV),
        code
    ));
    for right in needed {
        assert!(
            !works(t, factory(2, 1, Rights::SOCKET - right), code),
            "{right}"
        );
    }
}

#[apply(each_engine)]
fn a_program_waits_on_a_socket_that_it_may_use_with_or_without_poll(t: &Scene) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let code = format!(
        "connect(S, sockaddr_in({}, INADDR_LOOPBACK)) && (vec($w, fileno S, 1) = 1) && select(undef, $w, undef, undef) == 1",
        listener.local_addr().unwrap().port()
    );
    let needed = Rights::CONNECT | Rights::SEND | Rights::RECV;
    assert!(works(t, factory(2, 1, needed | Rights::POLL), &code));
    assert!(works(t, factory(2, 1, needed), &code));
    assert!(!works(t, factory(2, 1, Rights::POLL), &code));
}

#[apply(each_engine)]
fn a_program_with_a_factory_has_a_name_server(t: &Scene) {
    // The answer comes from `/etc/hosts`, and ends with the address.
    let code = r#"connect(S, sockaddr_in(53, INADDR_LOOPBACK))
        && syswrite(S, pack("n/a", "id\1\0\0\1\0\0\0\0\0\0\11localhost\0\0\1\0\1"))
        && sysread(S, $answer, 512) && substr($answer, -4) eq INADDR_LOOPBACK"#;
    assert!(works(t, Some("any/c".to_owned()), code));
}
