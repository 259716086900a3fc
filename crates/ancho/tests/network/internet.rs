//! TCP and UDP, by address.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use ancho_testkit::{Scene, apply, each_engine, each_engine_and_lean, each_engine_and_root, skip};

use crate::support::{inside, outside, received, tcp_server, udp_socket};

#[apply(each_engine_and_root)]
fn only_the_granted_port_answers_however_it_is_spelt(t: &Scene) {
    let (_granted, other) = (
        tcp_server(t, "A", "127.0.0.1"),
        tcp_server(t, "B", "127.0.0.1"),
    );
    let script = "
for port in $A, $B:
    for host in '127.0.0.1', '0.0.0.0', '::ffff:127.0.0.1', 'localhost': attempt(fetch, (host, port))";
    assert_eq!(outside(t, script).succeeds(), "hello ".repeat(8));
    for grant in ["127.0.0.1:$A", "127.0.0.0/8:$A", "localhost:$A", "*:$A"] {
        let output = inside(t, &format!("--connect {grant}"), script).succeeds();
        assert_eq!(output, "hello ".repeat(4) + &"EACCES ".repeat(4), "{grant}");
    }
    assert_eq!(other.count(), 4);
}

#[apply(each_engine_and_lean)]
fn grant_is_for_one_family_and_protocol(t: &Scene) {
    if TcpListener::bind("[::1]:0").is_err() {
        skip!("no IPv6 loopback");
    }
    let server = tcp_server(t, "A", "::1");
    let script = "attempt(fetch, ('::1', $A)); attempt(fetch, ('::', $A))";
    assert_eq!(
        inside(t, "--connect [::1]:$A", script).succeeds(),
        "hello hello "
    );
    let flags = "--connect 127.0.0.1:$A --connect udp:[::1]:$A";
    assert_eq!(inside(t, flags, script).succeeds(), "EACCES EACCES ");
    assert_eq!(server.count(), 2);
}

#[apply(each_engine_and_lean)]
fn only_the_granted_udp_port_receives(t: &Scene) {
    let (granted, other) = (udp_socket(t, "A"), udp_socket(t, "B"));
    let script = "post(('127.0.0.1', $A)); post(('127.0.0.1', $B))";
    let output = inside(t, "--connect udp:127.0.0.1:$A", script).succeeds();
    assert_eq!(output, "2 3 4 EACCES EACCES EACCES ");
    assert_eq!(
        received(|buffer| granted.recv(buffer)),
        ["to", "msg", "sent"]
    );
    assert!(received(|buffer| other.recv(buffer)).is_empty());
    outside(t, script).succeeds();
    assert_eq!(received(|buffer| other.recv(buffer)).len(), 3);
}

/// IPv4 reads an address of the family `AF_UNSPEC` as one of its own.
#[apply(each_engine_and_lean)]
fn an_address_with_no_family_is_decided_like_any_other(t: &Scene) {
    let (granted, other) = (udp_socket(t, "A"), udp_socket(t, "B"));
    let script = "
import ctypes, struct
client = net.socket(type=net.SOCK_DGRAM)
for port in $A, $B:
    address = struct.pack('!2xH4s8x', port, net.inet_aton('127.0.0.1'))
    print(ctypes.CDLL(None).sendto(client.fileno(), b'x', 1, 0, address, 16), end=' ')";
    let arrived = || [&granted, &other].map(|socket| received(|buffer| socket.recv(buffer)).len());
    assert_eq!(outside(t, script).succeeds(), "1 1 ");
    assert_eq!(arrived(), [1, 1]);
    let output = inside(t, "--connect udp:127.0.0.1:$A", script).succeeds();
    assert_eq!((output.as_str(), arrived()), ("1 -1 ", [1, 0]));
}

#[apply(each_engine_and_lean)]
fn other_ways_to_a_port_are_closed(t: &Scene) {
    let other = tcp_server(t, "B", "127.0.0.1");
    t.free_port("A");
    let script = "
to = '127.0.0.1', $B
attempt(net.socket().sendto, b'x', net.MSG_FASTOPEN, to)
attempt(net.socket().sendmsg, [b'x'], [], net.MSG_FASTOPEN, to)
attempt(net.socket, net.AF_INET, net.SOCK_STREAM, net.IPPROTO_MPTCP)
attempt(net.socket, net.AF_INET, net.SOCK_DGRAM, net.IPPROTO_ICMP)
attempt(net.socket().setsockopt, net.SOL_IP, net.IP_OPTIONS, bytes([1, 1, 1, 1]))
attempt(datagram(to).sendmsg, [b'x'], [(net.SOL_IP, net.IP_RETOPTS, bytes([1, 1, 1, 1]))], 0, to)
attempt(net.socket().listen)
attempt(serve, ('127.0.0.1', 0))
attempt(serve, ('127.0.0.1', $A))";
    let output = inside(t, "--connect 127.0.0.1:$A", script).succeeds();
    let refused =
        "ENOTSUP ENOTSUP EPROTONOSUPPORT EPROTONOSUPPORT ENOPROTOOPT EPERM EACCES EACCES EACCES ";
    assert_eq!((output.as_str(), other.count()), (refused, 0));
    // Outside, the unbound listener would be open to other machines.
    let harmless = script.replace("attempt(net.socket().listen)", "");
    assert!(outside(t, &harmless).succeeds().contains("None 1 <socket"));
}

#[apply(each_engine_and_lean)]
fn listener_on_the_wildcard_gets_loopback(t: &Scene) {
    let port = t.free_port("A");
    let script = "
server = serve(('0.0.0.0', $A))
print(server.getsockname()[0])
server.accept()[0].send(b'served')";
    let mut server = inside(t, "--listen $A", script).spawn();
    assert_eq!(server.read_line(), "127.0.0.1");
    let mut page = String::new();
    TcpStream::connect(("127.0.0.1", port))
        .unwrap()
        .read_to_string(&mut page)
        .unwrap();
    assert_eq!((page.as_str(), server.wait().code()), ("served", Some(0)));
}

#[apply(each_engine_and_lean)]
fn loopback_reaches_the_sandboxs_own_listeners_alone(t: &Scene) {
    let other = tcp_server(t, "B", "127.0.0.1");
    let script = "
attempt(visit, serve(('127.0.0.1', 0)))
unbound = net.socket(); unbound.listen(); attempt(lambda: unbound.getsockname()[0])
attempt(fetch, ('127.0.0.1', $B))
here = '127.0.0.1', 0
server, client = datagram(here), datagram(here)
server.bind(here); client.sendto(b'ping', server.getsockname())
server.sendto(b'pong', server.recvfrom(9)[1]); attempt(client.recv, 9)";
    assert_eq!(
        inside(t, "--loopback", script).succeeds(),
        "own 127.0.0.1 EACCES pong "
    );
    assert_eq!(other.count(), 0);
}

#[apply(each_engine)]
fn port_that_the_sandbox_gave_up_is_no_longer_its_own(t: &Scene) {
    for end in ["close()", "shutdown(net.SHUT_RD)"] {
        let script = format!(
            "server = serve(('127.0.0.1', 0)); address = server.getsockname(); server.{end}
print(address[1]); input(); attempt(stream(address).connect, address)"
        );
        let mut sandbox = inside(t, "--loopback", &script).spawn();
        let _outsider = TcpListener::bind(format!("127.0.0.1:{}", sandbox.read_line())).unwrap();
        sandbox.send("\n");
        assert_eq!(sandbox.wait().stdout, "EACCES ");
    }
}

#[apply(each_engine)]
fn outsiders_port_cannot_be_shared(t: &Scene) {
    t.free_port("A");
    let share = "share = lambda: net.create_server(('127.0.0.1', $A), reuse_port=True)\n";
    let mut first = outside(t, &format!("{share}server = share(); print(); input()")).spawn();
    first.read_line();
    let script = format!("{share}attempt(lambda: bool(share()))");
    assert_eq!(outside(t, &script).succeeds(), "True ");
    assert_eq!(inside(t, "--loopback", &script).succeeds(), "EADDRINUSE ");
}

#[apply(each_engine)]
fn inherited_socket_gains_no_address(t: &Scene) {
    let other = tcp_server(t, "B", "127.0.0.1");
    let script = "
import os
os.dup2(net.socket().detach(), 9)
use = 'import socket; s = socket.socket(fileno=9); print(s.connect_ex((\"127.0.0.1\", $B))); s.listen()'
os.execvp('sh', ['sh', '-c', '$RUN --keep-fd 9 -- python3 -ISc \"$0\"', use])";
    let output = outside(t, script).fails();
    assert_eq!(output.complains("PermissionError").stdout, "13\n");
    assert_eq!(other.count(), 0);
}

#[apply(each_engine)]
fn long_addressed_send_arrives_whole_and_then_breaks_the_pipe(t: &Scene) {
    let script = "
import os, signal, threading
server = serve(('127.0.0.1', 0)); address = server.getsockname()
client = net.create_connection(address); peer = server.accept()[0]
data, got = os.urandom(8_000_000), []
reader = threading.Thread(target=lambda: got.append(peer.makefile('rb').read())); reader.start()
attempt(client.sendmsg, [data[:7], data[7:]], [], 0, address)
client.shutdown(net.SHUT_WR); reader.join(); print(got == [data])
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
client.sendto(b'x', address)";
    assert_eq!(
        inside(t, "--loopback", script).exits(141).stdout,
        "8000000 True\n"
    );
}

#[apply(ancho_testkit::each_engine)]
fn tcp_grant_lets_no_outsiders_datagram_in(t: &Scene) {
    let script = "
client = net.socket(type=net.SOCK_DGRAM); client.bind(('127.0.0.1', 0))
print(client.getsockname()[1]); input()
attempt(client.recv, 9, net.MSG_DONTWAIT); print()";
    let _server = tcp_server(t, "A", "127.0.0.1");
    let confined = inside(t, "--connect 127.0.0.1:$A", script);
    for (python, expected) in [(outside(t, script), "hello "), (confined, "EAGAIN ")] {
        let mut python = python.spawn();
        let port: u16 = python.read_line().parse().unwrap();
        let sender = udp_socket(t, "B");
        sender.send_to(b"hello", ("127.0.0.1", port)).unwrap();
        python.send("\n");
        assert_eq!(python.read_line(), expected);
    }
}
