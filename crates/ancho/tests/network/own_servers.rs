//! A sandbox's clients find its own servers as they would outside.

use ancho_testkit::{Scene, apply, each_engine, skip};

use crate::support::{inside, outside, tcp_server};

#[apply(each_engine)]
fn a_server_on_a_wildcard_is_reached_at_every_loopback_address(t: &Scene) {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        skip!("this host has no IPv6");
    }
    let script = "
server = serve(('::', 0))
for host in '::1', '127.0.0.1', '127.0.0.2': attempt(visit, server, (host, server.getsockname()[1]))
server = serve(('0.0.0.0', 0))
for host in '127.0.0.2', '::1': attempt(visit, server, (host, server.getsockname()[1]))
server = serve(('127.0.0.1', 0))
attempt(visit, server, ('127.0.0.2', server.getsockname()[1]))";
    let expected = "own own own own ECONNREFUSED ECONNREFUSED ";
    assert_eq!(outside(t, script).succeeds(), expected);
    assert_eq!(inside(t, "--loopback", script).succeeds(), expected);
}

#[apply(each_engine)]
fn a_port_is_refused_until_its_server_listens(t: &Scene) {
    t.free_port("PORT");
    let script = "
address = ('127.0.0.1', $PORT)
attempt(fetch, address)
server = stream(address)
server.setsockopt(net.SOL_SOCKET, net.SO_REUSEADDR, 1)
server.bind(address)
attempt(fetch, address)
server.listen()
attempt(visit, server)
server.close()
attempt(fetch, address)";
    let expected = "ECONNREFUSED ECONNREFUSED own ECONNREFUSED ";
    assert_eq!(outside(t, script).succeeds(), expected);
    for flags in ["--loopback", "--listen $PORT"] {
        assert_eq!(inside(t, flags, script).succeeds(), expected, "{flags}");
    }
}

#[apply(each_engine)]
fn an_outsiders_port_is_still_denied(t: &Scene) {
    let visits = tcp_server(t, "PORT", "127.0.0.1");
    let script = "attempt(fetch, ('127.0.0.1', $PORT))";
    assert_eq!(outside(t, script).succeeds(), "hello ");
    assert_eq!(inside(t, "--loopback", script).succeeds(), "EACCES ");
    assert_eq!(visits.count(), 1);
}
