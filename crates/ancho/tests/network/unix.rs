//! Unix sockets.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use ancho_testkit::{Scene, apply, each_engine, each_engine_and_lean};

use crate::support::{inside, outside, received, unix_server};

/// An abstract name that no other test has. It becomes `$name`.
fn abstract_name(t: &Scene, name: &str) -> SocketAddr {
    let text = t.expand(&format!("$W/{name}"));
    t.define(name, &text);
    SocketAddr::from_abstract_name(text).unwrap()
}

#[apply(each_engine_and_lean)]
fn socket_pairs_are_not_network(t: &Scene) {
    let script = "
import asyncio, time
print(asyncio.run(asyncio.to_thread(lambda: time.sleep(1) or 'woke')))
a, b = net.socketpair()
a.setsockopt(net.SOL_SOCKET, net.SO_SNDBUF, 9000)
a.sendmsg([b'a', b'b'])
attempt(b.recv, 9)
attempt(net.socket)";
    assert_eq!(inside(t, "", script).succeeds(), "woke\nab EACCES ");
}

#[apply(each_engine)]
fn only_the_granted_stream_socket_answers(t: &Scene) {
    let servers = ["$O/granted", "$O/other", "$W/planted"].map(|path| unix_server(t, path));
    let script = "for path in '$O/granted', '$O/other', 'planted': attempt(fetch, path)";
    assert_eq!(outside(t, script).succeeds(), "hello hello hello ");
    assert_eq!(
        inside(t, "-w $W", script).succeeds(),
        "ENOENT ENOENT EACCES "
    );
    let granted = inside(t, "-w $W --connect unix:$O/granted", script);
    assert_eq!(granted.succeeds(), "hello ENOENT EACCES ");
    assert_eq!(servers.map(|server| server.count()), [2, 1, 1]);
}

#[apply(each_engine_and_lean)]
fn only_the_granted_datagram_socket_receives(t: &Scene) {
    let [granted, other] = ["$O/granted", "$O/other"].map(|path| {
        let socket = UnixDatagram::bind(t.path(path)).unwrap();
        t.user.own(t.path(path));
        socket.set_nonblocking(true).unwrap();
        socket
    });
    let script = "post('$O/granted'); post('$O/other')";
    outside(t, script).succeeds();
    assert_eq!(received(|buffer| other.recv(buffer)).len(), 3);
    assert_eq!(received(|buffer| granted.recv(buffer)).len(), 3);
    assert_eq!(inside(t, "-w $O", script).succeeds(), "EACCES ".repeat(6));
    let output = inside(t, "-w $O --connect unix:$O/granted", script).succeeds();
    assert_eq!(output, "2 3 4 EACCES EACCES EACCES ");
    assert_eq!(
        received(|buffer| granted.recv(buffer)),
        ["to", "msg", "sent"]
    );
    assert!(received(|buffer| other.recv(buffer)).is_empty());
}

#[apply(each_engine_and_lean)]
fn only_the_granted_abstract_socket_answers(t: &Scene) {
    let _servers = ["A", "B"].map(|name| UnixListener::bind_addr(&abstract_name(t, name)).unwrap());
    let script = r"for name in '\0$A', '\0$B': attempt(stream(name).connect, name)";
    assert_eq!(outside(t, script).succeeds(), "None None ");
    assert_eq!(
        inside(t, "--connect unix:@$A", script).succeeds(),
        "None ECONNREFUSED "
    );
    assert_eq!(
        inside(t, "", script).succeeds(),
        "ECONNREFUSED ECONNREFUSED "
    );
}

#[apply(each_engine)]
fn own_sockets_work_under_the_names_they_were_given(t: &Scene) {
    abstract_name(t, "A");
    let script = r"
import os
os.umask(0o027)
for name in 'near', '$W/far', '/tmp/private', b'\0$A':
    server = serve(name)
    assert server.getsockname() == name, server.getsockname()
    attempt(visit, server)
attempt(visit, serve(''))
attempt(serve, 'near')
attempt(fetch, 'near')
attempt(serve, '$O/new')
print(oct(os.stat('near').st_mode))";
    let output = inside(t, "-w $W -r $O", script)
        .succeeds()
        .replace("EROFS", "EACCES");
    assert_eq!(
        output,
        "own own own own own EADDRINUSE ECONNREFUSED EACCES 0o140750\n"
    );
    assert!(t.list("$O").is_empty());
}

#[apply(each_engine_and_lean)]
fn datagram_server_answers_its_clients_address(t: &Scene) {
    let script = "
server, client = datagram(''), datagram('')
server.bind('server'); client.bind('client')
client.sendto(b'ping', 'server')
server.sendto(b'pong', server.recvfrom(9)[1])
attempt(client.recv, 9)";
    assert_eq!(inside(t, "-w $W", script).succeeds(), "pong ");
}

#[apply(each_engine)]
fn multiprocessing_manager_works(t: &Scene) {
    let script = "
import multiprocessing
with multiprocessing.get_context('fork').Manager() as manager: print(manager.list([1, 2]))";
    assert_eq!(inside(t, "", script).succeeds(), "[1, 2]\n");
}

#[apply(each_engine_and_lean)]
fn abstract_name_takes_no_outsiders_connection(t: &Scene) {
    let name = abstract_name(t, "A");
    let script = r"server = serve('\0$A'); print('bound'); input()";
    for (python, is_reached) in [(outside(t, script), true), (inside(t, "", script), false)] {
        let mut server = python.spawn();
        assert_eq!(server.read_line(), "bound");
        assert_eq!(UnixStream::connect_addr(&name).is_ok(), is_reached);
        server.stop();
    }
}

#[apply(each_engine)]
fn outside_socket_renamed_onto_a_reachable_name_stays_refused(t: &Scene) {
    let (_granted, other) = (unix_server(t, "granted"), unix_server(t, "other"));
    let script = "
import os
server = serve('own')
os.rename('other', 'own'); attempt(fetch, 'own')
os.rename('own', 'granted'); attempt(fetch, 'granted')";
    let output = inside(t, "-w $W --connect unix:granted", script).succeeds();
    assert_eq!((output.as_str(), other.count()), ("EACCES EACCES ", 0));
}

#[apply(each_engine_and_lean)]
fn addressed_message_carries_the_callers_descriptors(t: &Scene) {
    let script = "
import array, os
server = datagram(''); server.bind('server')
read, write = os.pipe()
rights = lambda fd: [(net.SOL_SOCKET, net.SCM_RIGHTS, array.array('i', [fd]))]
client = datagram('')
attempt(client.sendmsg, [b'x'], rights(99), 0, 'server')
client.sendmsg([b'x'], rights(write), 0, 'server')
os.write(net.recv_fds(server, 1, 1)[1][0], b'through')
attempt(os.read, read, 9)";
    assert_eq!(
        inside(t, "-w $W --loopback", script).succeeds(),
        "EBADF through "
    );
}

#[apply(each_engine)]
fn waiting_connect_holds_up_nobody_and_yields_to_a_signal(t: &Scene) {
    let script = "
import signal, threading
server = stream(''); server.bind('full'); server.listen(0)
first = stream(''); first.connect('full')
def interrupt(*_): raise OSError(errno.EINTR, '')
signal.signal(signal.SIGALRM, interrupt); signal.setitimer(signal.ITIMER_REAL, 0.5)
attempt(stream('').connect, 'full')
waiter = threading.Thread(target=attempt, args=(stream('').connect, 'full')); waiter.start()
attempt(visit, serve('free'))
server.accept(); waiter.join()";
    assert_eq!(inside(t, "-w $W", script).succeeds(), "EINTR own None ");
}
