//! Calls that ancho changes: connections through a SOCKS server, and filtered sockets.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use ancho_testkit::{
    Running, Scene, apply, each_engine_and_lean, each_engine_and_root, eventually,
};

use crate::support::{inside, outside, tcp_server};

/// A SOCKS server on port `$S`, whose own connections come from 127.0.0.9.
fn microsocks(t: &Scene) -> Running {
    let port = t.free_port("S");
    let server = t
        .command("microsocks -i 127.0.0.1 -p $S -b 127.0.0.9")
        .spawn();
    eventually("microsocks listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    server
}

#[apply(each_engine_and_lean)]
fn granted_connections_run_through_the_socks_server(t: &Scene) {
    let (proxy, other) = (microsocks(t), tcp_server(t, "B", "127.0.0.1"));
    let _granted = tcp_server(t, "A", "127.0.0.1");
    t.free_port("C");
    let flags = "--socks 127.0.0.1:$S --connect 127.0.0.1:$A --connect 127.0.0.1:$C";
    let script = "
for port in $A, $B, $C, $S: attempt(fetch, ('127.0.0.1', port))
attempt(lambda: net.create_connection(('127.0.0.1', $A), timeout=30).recv(9))";
    assert_eq!(
        inside(t, flags, script).succeeds(),
        "hello EACCES ECONNREFUSED EACCES hello "
    );
    proxy.stop();
    let output = inside(t, flags, "attempt(fetch, ('127.0.0.1', $A))").succeeds();
    assert_eq!((output.as_str(), other.count()), ("ECONNREFUSED ", 0));
}

#[apply(each_engine_and_lean)]
fn last_words_reach_their_server_from_the_socks_server(t: &Scene) {
    let (_proxy, listener) = (microsocks(t), TcpListener::bind("127.0.0.1:0").unwrap());
    t.define("A", listener.local_addr().unwrap().port());
    let reader = std::thread::spawn(move || {
        let (client, from) = listener.accept().unwrap();
        (
            from.ip().to_string(),
            client.take(u64::MAX).read_to_end(&mut Vec::new()).unwrap(),
        )
    });
    let script = "import os; client = net.create_connection(('127.0.0.1', $A)); client.sendall(bytes(5_000_000)); os._exit(0)";
    inside(t, "--socks localhost:$S --connect 127.0.0.1:$A", script).succeeds();
    eventually("the upload ends", || reader.is_finished());
    assert_eq!(reader.join().unwrap(), ("127.0.0.9".to_owned(), 5_000_000));
}

#[apply(each_engine_and_lean)]
fn socket_filter_drops_packets_and_cannot_be_removed(t: &Scene) {
    t.free_port("A");
    let script = "
DETACH, LOCK = 27, 44
here = '127.0.0.1', $A
server, client = datagram(here), datagram(here); server.bind(here)
attempt(server.setsockopt, net.SOL_SOCKET, LOCK, 0)
attempt(server.setsockopt, net.SOL_SOCKET, DETACH, 0)
for word in b'xenon', b'argon': client.sendto(word, here)
attempt(server.recv, 9)";
    assert_eq!(outside(t, script).succeeds(), "None ENOENT xenon ");
    let flags = "--listen udp:$A --socket-filter '4,48 0 0 8,21 0 1 120,6 0 0 0,6 0 0 65535'";
    assert_eq!(inside(t, flags, script).succeeds(), "EPERM EPERM argon ");
}

#[apply(each_engine_and_root)]
fn tcp_is_filtered_or_the_run_is_refused(t: &Scene) {
    let script = "
DETACH = 27
listener = serve(('127.0.0.1', 0)); client = net.create_connection(listener.getsockname())
accepted = listener.accept()[0]
attempt(accepted.setsockopt, net.SOL_SOCKET, DETACH, 0)
import select
client.send(b'data'); print(len(select.select([accepted], [], [], 1)[0]), end='')";
    assert_eq!(outside(t, script).succeeds(), "ENOENT 1");
    // It drops each segment that has the flag PSH.
    let flags = "--loopback --socket-filter '4,48 0 0 13,69 0 1 8,6 0 0 0,6 0 0 65535'";
    let output = inside(t, flags, script).output();
    match output.code() {
        Some(125) => {
            assert_eq!(output.complains("filter TCP").stdout, "");
            ancho_testkit::skip!("this kernel lets only its administrator filter TCP");
        }
        code => assert_eq!((code, output.stdout.as_str()), (Some(0), "EPERM 0")),
    }
}
