//! Unix sockets, in a script and in its programs.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixListener;

use ancho_testkit::{Cmd, Scene, apply, each_engine, scene};

use crate::{blames, call, gives};

const FACTORY: &str = "socket-factory/c(+address-family af-unix,
    +permissions {+bind, +listen, +accept, +connect, +send, +recv})";

fn with_sockets(t: &Scene, folder: &str, body: &str) -> Cmd {
    t.sh("rm -rf d; mkdir d").succeeds();
    call(
        t,
        &[
            ("net", FACTORY, "socket-factory"),
            ("d", folder, r#"open-dir("d")"#),
        ],
        body,
    )
}

#[test]
fn a_script_serves_and_connects_through_a_file_or_an_abstract_name() {
    let t = scene!();
    let name = format!("@{}", t.path("abstract").display());
    for (kind, address, shown) in [
        (
            "sock-stream",
            r#"socket-bind(server, d, "s")"#.to_owned(),
            "s",
        ),
        (
            "sock-seqpacket",
            r#"socket-bind(server, d, "s")"#.to_owned(),
            "s",
        ),
        (
            "sock-stream",
            format!("{{ socket-bind(server, {name:?}); {name:?} }}"),
            &name,
        ),
    ] {
        let body = format!(
            r#"server = create-socket(net, af-unix, {kind}); client = create-socket(net, af-unix, {kind});
            address = {address}; socket-listen(server); socket-connect(client, address);
            socket-send(client, "hello");
            [socket-recv(socket-accept(server)), socket-address(server), socket-address(client)]"#
        );
        let folder = "dir/c(+create-file with {+append})";
        gives(
            with_sockets(&t, folder, &body),
            &format!(r##"[#"hello", [{shown:?}], []]"##),
        );
    }
}

#[test]
fn a_path_takes_a_capability_with_its_privileges() {
    let t = scene!();
    let attempt = |folder: &str, act: &str| {
        let body = format!("s = create-socket(net, af-unix, sock-dgram); {act}");
        with_sockets(&t, folder, &body)
    };
    let both = r#"socket-connect(s, socket-bind(s, d, "s")); socket-send(s, "a"); socket-recv(s)"#;
    gives(attempt("dir/c(+create-file, +append)", both), r##"#"a""##);
    blames(
        attempt("dir/c(+create-file, +read, +write)", both),
        "lib.cap",
    )
    .complains("needs +append");
    blames(attempt("dir/c(+append)", both), "lib.cap").complains("needs +create-file");
    assert!(!t.exists("d/s"));
    for act in [
        r#"socket-bind(s, "$W/d/s")"#,
        r#"socket-connect(s, "$W/d/s")"#,
    ] {
        attempt("dir?", act).exits(1).complains("an abstract name");
    }
    attempt("dir?", r#"socket-bind(s, d, "../s")"#)
        .exits(1)
        .complains("the name of one entry");
    let internet = (
        "net",
        "socket-factory/c(+address-family af-inet)",
        "socket-factory",
    );
    blames(
        call(&t, &[internet], "create-socket(net, af-unix, sock-stream)"),
        "lib.cap",
    );
}

#[apply(each_engine)]
fn a_program_connects_with_a_factory_and_the_sockets_file(t: &Scene) {
    let listener = UnixListener::bind(t.path("socket")).unwrap();
    listener.set_nonblocking(true).unwrap();
    t.user.own(t.path("socket"));
    let status = |file: &str, extra: &str| {
        let parameters = [
            ("tools", "wallet?", "system-wallet()"),
            ("net", FACTORY, "socket-factory"),
            ("f", file, r#"open-file("socket")"#),
        ];
        let code = "socket(S, AF_UNIX, SOCK_STREAM, 0); exit !(connect(S, sockaddr_un shift) && print S q(hello))";
        let body = format!(
            r#"pkg-native("perl", tools)(["-MSocket", "-e", {code:?}, f], extra = {extra})"#
        );
        call(t, &parameters, &body).succeeds()
    };
    assert_eq!(status("file/c(+path, +append)", "[]"), "1\n");
    assert_eq!(status("read-only-file/c", "[net]"), "1\n");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(status("file/c(+path, +append)", "[net]"), "0\n");
    let mut received = String::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_string(&mut received)
        .unwrap();
    assert_eq!(received, "hello");
}
