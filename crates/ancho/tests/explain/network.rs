//! Denials on the network. Every server is the test's own, on loopback.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use ancho_testkit::{Scene, apply, each_engine, scene};

use crate::ask::{answer, asking};
use crate::explain::suggested;
use crate::learn::learn;
use crate::log::records;

const CONNECT: &str =
    "import socket; socket.create_connection(('127.0.0.1', $PORT)); print('<in>')";

fn server(t: &Scene) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    t.define("PORT", listener.local_addr().unwrap().port());
    listener
}

fn python(code: &str) -> String {
    format!("python3 -I -c \"{code}\"")
}

#[track_caller]
fn needs(t: &Scene, code: &str, act: &str, flag: &str) {
    t.sh(&python(code)).succeeds();
    let output = t.run_sh("--explain", &python(code)).fails();
    assert_eq!(suggested(&output, act), [t.expand(flag)], "{output}");
    t.run_sh(flag, &python(code)).succeeds();
}

#[apply(each_engine)]
fn each_suggested_flag_works(t: &Scene) {
    let listener = server(t);
    needs(t, CONNECT, "connect to", "--connect localhost:$PORT");
    drop(listener);
    let serve = "import socket; socket.create_server(('127.0.0.1', $PORT))";
    needs(t, serve, "listen on", "--listen $PORT");
    needs(t, &serve.replace("$PORT", "0"), "listen on", "--loopback");
    let _listener = UnixListener::bind(t.path("$O/socket")).unwrap();
    t.user.own(t.path("$O/socket"));
    let unix = "import socket; socket.socket(socket.AF_UNIX).connect('$O/socket')";
    needs(t, unix, "connect to", "--connect unix:$O/socket");
}

#[apply(each_engine)]
fn a_refused_name_is_explained(t: &Scene) {
    // Should the sandbox ever let the query out, it goes no further than loopback.
    t.put("resolv.conf", "nameserver 127.0.0.1\n");
    let code = "import socket; socket.getaddrinfo('ancho.invalid.', 443)";
    let output = t
        .run_sh(
            "--explain --map /etc/resolv.conf=resolv.conf",
            &python(code),
        )
        .fails();
    assert_eq!(
        suggested(&output, "resolve the name"),
        ["--connect 'ancho.invalid:*'"]
    );
}

#[apply(each_engine)]
fn a_connection_can_be_asked_for(t: &Scene) {
    let _listener = server(t);
    let mut terminal = asking(t, "", &format!("{0}; {0}", python(CONNECT)));
    answer(&mut terminal, &t.expand("--connect localhost:$PORT"), "o");
    terminal.expect("<in>\r\n");
    answer(&mut terminal, &t.expand("--connect localhost:$PORT"), "n");
    assert!(!terminal.finish().contains("<in>\r\n"));
}

#[test]
fn connections_are_logged_and_learned() {
    let t = scene!();
    let _listener = server(&t);
    t.run_sh("--log log", &python(CONNECT)).fails();
    let address = t.expand("localhost:$PORT");
    let all = records(&t, "log");
    assert!(
        all.iter()
            .any(|record| record["event"] == "deny" && record["address"] == address)
    );

    learn(&t, &format!("-- {}", python(CONNECT)));
    t.run_sh("-p policy.toml", &python(CONNECT)).succeeds();
    let _other = server(&t);
    t.run_sh("-p policy.toml", &python(CONNECT)).fails();
}

#[apply(each_engine)]
fn being_watched_opens_no_port(t: &Scene) {
    let code = "import socket, select, sys; s = socket.socket(type=socket.SOCK_DGRAM)
GET_PORT; print(s.getsockname()[1], flush=True)
input(); print(len(select.select([s], [], [], 0.2)[0]))";
    let received = |command: ancho_testkit::Cmd| {
        let mut running = command.spawn();
        let port: u16 = running.read_line().parse().unwrap();
        let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        sender.send_to(b"x", ("127.0.0.1", port)).unwrap();
        running.send("\n");
        running.read_line()
    };
    let outside = code.replace("GET_PORT", "s.bind(('127.0.0.1', 0))");
    assert_eq!(received(t.sh(&python(&outside))), "1");
    // This goes to the sandbox's own name server, and leaves the socket with a port.
    let inside = code.replace("GET_PORT", "s.sendto(b'x', ('127.0.0.1', 53))");
    assert_eq!(received(t.run_sh("--explain", &python(&inside))), "0");
}
