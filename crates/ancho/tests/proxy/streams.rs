//! What is sent on an opened connection arrives whole, and when it is sent.

use std::io::Write;
use std::net::TcpListener;

use ancho_testkit::{Scene, apply, eventually};

use crate::support::{Site, both_engines};

const RULED: &str = "--http '* https://api.test:$S' --http '* http://api.test:$P'";
const WITH_SECRET: &str = "--secret KEY@api.test --connect 'api.test:*'";

#[apply(both_engines)]
fn an_event_arrives_before_the_next_is_sent(t: &Scene) {
    let site = Site::start(t);
    let script = r#"for version in --http1.1 --http2; do
        curl -sSN $version https://api.test:$S/events |
            { read -r first; echo "$first"; curl -sS https://api.test:$S/next; cat; }
        curl -s $version https://api.test:$S/broken >/dev/null || echo broken
    done"#;
    for flags in [RULED, WITH_SECRET] {
        let each = "data: 1\n\ndata: 2\n\nbroken\n";
        assert_eq!(site.sh(flags, script).succeeds(), each.repeat(2));
    }
}

#[apply(both_engines)]
fn large_bodies_pass_both_ways_unchanged(t: &Scene) {
    let site = Site::start(t);
    t.sh("head -c 3M /dev/urandom >data").succeeds();
    let script = "for url in '--http1.1 https://api.test:$S' '--http2 https://api.test:$S' http://api.test:$P; do
        curl -sS -T data $url/mirror | cmp - data && echo same
    done";
    let flags = format!("-r . {WITH_SECRET}");
    assert_eq!(site.sh(&flags, script).succeeds(), "same\n".repeat(3));
}

#[apply(both_engines)]
fn websockets_carry_messages_both_ways(t: &Scene) {
    let site = Site::start(t);
    let script = "websocket(secure($S)); websocket(plain($P))";
    let printed = site.python(RULED, script).succeeds();
    assert_eq!(printed, "no key at all|sk-l|ping\n".repeat(2));
}

#[apply(both_engines)]
fn a_request_in_the_handshakes_last_packet_is_not_lost(t: &Scene) {
    let site = Site::start(t);
    let script = "for name, address in ('api.test', '127.0.0.1'), ('other.test', '127.0.0.2'):
    it, incoming, outgoing = plain($S, address), ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname=name)
    def until_done(step, cut=99999):
        while True:
            try: return step()
            except ssl.SSLWantReadError:
                data = outgoing.read(); it.sendall(data[:cut]); it.sendall(data[cut:])
                incoming.write(it.recv(99999) or exit('closed'))
    until_done(tls.do_handshake, cut=7)
    tls.write(head('GET /', host=name))
    print(tls.version(), until_done(tls.read).split()[1].decode())";
    let printed = site.python(&format!("{RULED} --connect other.test:$S"), script);
    assert_eq!(printed.succeeds(), "TLSv1.3 200\n".repeat(2));
}

#[apply(both_engines)]
fn an_upload_outlives_the_program(t: &Scene) {
    let site = Site::start(t);
    let script = "it = plain($P); it.sendall(head('PUT /store', 'Content-Length: 5000000') + bytes(5_000_000)); os._exit(0)";
    site.python(RULED, script).succeeds();
    eventually("the server has the whole body", || {
        t.exists("$O/stored") && t.read("$O/stored") == "5000000"
    });
}

#[apply(both_engines)]
fn other_protocols_reach_a_secrets_host_unchanged(t: &Scene) {
    let (site, listener) = (Site::start(t), TcpListener::bind("127.0.0.1:0").unwrap());
    t.define("A", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        listener
            .accept()
            .unwrap()
            .0
            .write_all(b"220 hello")
            .unwrap();
        let echo = listener.accept().unwrap().0;
        std::io::copy(&mut &echo, &mut &echo).unwrap();
    });
    let script = "print(plain($A).recv(99).decode())
it = plain($A); it.send(b'SSH-2.0-x\\r\\n'); it.shutdown(socket.SHUT_WR); print(it.makefile().read(), end='')";
    assert_eq!(
        site.python(WITH_SECRET, script).succeeds(),
        "220 hello\nSSH-2.0-x\n"
    );
}
