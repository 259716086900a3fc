//! Unix sockets.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use ancho_testkit::{Scene, Variant, apply, each_engine, each_engine_and_lean};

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

#[apply(each_engine)]
fn a_socket_is_granted_through_a_link_in_a_mapped_folder(t: &Scene) {
    let servers = ["$O/app-1", "$O/other"].map(|path| unix_server(t, path));
    std::os::unix::fs::symlink("app-1", t.path("$O/app")).unwrap();
    let script = "for name in 'app', 'app-1', 'other': attempt(fetch, '$O/' + name)";
    assert_eq!(outside(t, script).succeeds(), "hello hello hello ");
    let flags = "--map /run/mapped=$O --connect unix:/run/mapped/app";
    let mapped = inside(t, flags, &script.replace("$O", "/run/mapped"));
    assert_eq!(mapped.succeeds(), "hello hello EACCES ");
    assert_eq!(servers.map(|server| server.count()), [4, 1]);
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
for move in os.rename, os.link:
    try: move('own', 'granted')
    except OSError: attempt(fetch, 'granted')";
    let output = inside(t, "-w $W --connect unix:granted", script).succeeds();
    assert_eq!((output.as_str(), other.count()), ("EACCES hello hello ", 0));
}

/// Connects to `path` for each line of its input.
const FETCH_ON_REQUEST: &str = "
import sys
for line in sys.stdin: attempt(fetch, path); print()";

#[apply(each_engine)]
fn granted_socket_follows_its_name_when_its_server_restarts(t: &Scene) {
    for (flags, path) in [("", "$O/app"), ("-r $O", "$O/read"), ("-w $W", "$W/app")] {
        let first = unix_server(t, path);
        let flags = format!("{flags} --connect unix:{path}");
        let mut client = inside(t, &flags, &format!("path = '{path}'{FETCH_ON_REQUEST}")).spawn();
        let mut fetch = || {
            client.send("\n");
            client.read_line()
        };
        assert_eq!(fetch(), "hello ");
        std::fs::remove_file(t.path(path)).unwrap();
        assert_eq!(fetch(), "ENOENT ", "{flags}");
        let second = unix_server(t, path);
        assert_eq!(fetch(), "hello ", "{flags}");
        assert_eq!((first.count(), second.count()), (1, 1));
    }
}

#[apply(each_engine)]
fn link_in_place_of_a_granted_socket_leads_nowhere(t: &Scene) {
    let (_granted, other) = (unix_server(t, "$O/app"), unix_server(t, "$O/other"));
    let script = format!("path = '$O/app'{FETCH_ON_REQUEST}");
    let mut client = inside(t, "-r $O --connect unix:$O/app", &script).spawn();
    client.send("\n");
    assert_eq!(client.read_line(), "hello ");
    std::fs::remove_file(t.path("$O/app")).unwrap();
    std::os::unix::fs::symlink("other", t.path("$O/app")).unwrap();
    assert_eq!(outside(t, "attempt(fetch, '$O/app')").succeeds(), "hello ");
    client.send("\n");
    assert_ne!(client.read_line(), "hello ");
    assert_eq!(other.count(), 1);
}

#[apply(each_engine)]
fn no_other_socket_takes_a_granted_name_while_its_server_is_down(t: &Scene) {
    let (_granted, other) = (unix_server(t, "app"), unix_server(t, "other"));
    let script = "
import os
print('started'); input()
for move in os.link, os.rename:
    try: move('other', 'app')
    except OSError: pass
    attempt(fetch, 'app')
print()";
    let run = |python: ancho_testkit::Cmd| {
        let mut client = python.spawn();
        assert_eq!(client.read_line(), "started");
        std::fs::remove_file(t.path("app")).unwrap();
        client.send("\n");
        client.read_line()
    };
    let output = run(inside(t, "-w $W --connect unix:app", script));
    assert_eq!((output.as_str(), other.count()), ("ENOENT ENOENT ", 0));
    let _granted = unix_server(t, "app");
    assert_eq!(run(outside(t, script)), "hello hello ");
}

#[apply(each_engine)]
fn own_abstract_sockets_work_beside_a_granted_one(t: &Scene) {
    let _server = UnixListener::bind_addr(&abstract_name(t, "A")).unwrap();
    let script = r"
attempt(stream('').connect, '\0$A')
attempt(visit, serve('\0$A-own'))
attempt(visit, serve('/tmp/own'))";
    let output = inside(t, "--connect unix:@$A", script).succeeds();
    assert_eq!(output, "None own own ");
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

#[test]
fn in_a_plain_view_unix_sockets_are_as_outside() {
    if !ancho_testkit::Host::allows_views() {
        ancho_testkit::skip!("this host allows no view");
    }
    let t = Scene::with(Variant::VIEW, Some(env!("CARGO_BIN_EXE_ancho")));
    if t.ancho("check --plan --engine view")
        .succeeds()
        .contains("SOCKETS")
    {
        ancho_testkit::skip!("this kernel's Landlock does not guard sockets");
    }
    abstract_name(&t, "A");
    let script = r"
import os, struct
for name in 'server', b'\0$A':
    server, client = serve(name), stream(name)
    client.connect(name)
    peer = server.accept()[0].getsockopt(net.SOL_SOCKET, net.SO_PEERCRED, 12)
    print(client.getpeername() == name, struct.unpack('3i', peer)[0] == os.getpid())
server = datagram(''); server.bind('\0$A-datagram')
attempt(datagram('').sendmsg, [b'x'], [], 0, server.getsockname())
os.unlink('server')";
    let expected = "True True\nTrue True\n1 ";
    assert_eq!(outside(&t, script).succeeds(), expected);
    assert_eq!(inside(&t, "-w $W", script).succeeds(), expected);
}
