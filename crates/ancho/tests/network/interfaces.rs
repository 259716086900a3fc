//! Listing the interfaces. A test that needs more than loopback has a network of its own.

use ancho_testkit::{Host, Scene, apply, compile, compile_go, each_engine, each_engine_and_lean};
use ancho_testkit::{skip, variants};

use crate::support::{inside, outside};

const PROBE: &str = include_str!("probes/interfaces.c");

/// Runs its argument as an ordinary user, in a network whose two links lead only to each other.
const NETWORK: &str = r#"
    ip link set lo up
    ip link add near type veth peer name far
    for link in near far; do ip link set $link addrgenmode none; ip link set $link up; done
    ip address add 192.0.2.1/24 dev near
    ip address add 192.0.2.2/24 dev near
    ip address add 2001:db8::1/64 dev near nodad
    ip address add 198.51.100.1/24 dev far
    until ip link show near | grep -q 'state UP'; do sleep 0.01; done
    exec unshare --map-user=1000 --map-group=1000 sh -ec "$0""#;

/// Checks the sorted lines that `script` prints there.
#[track_caller]
fn check(t: &Scene, script: &str, expected: &[&str]) {
    if !Host::allows_views() {
        skip!("this host allows no user and network namespaces");
    }
    let world = t.command("unshare -Urn sh -ec").arg(NETWORK);
    let output = world.arg(t.expand(script)).succeeds();
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    assert_eq!(lines, expected, "{script}");
}

#[apply(each_engine_and_lean)]
fn sandbox_lists_loopback_and_where_it_may_listen(t: &Scene) {
    t.define("LIST", compile("interfaces", PROBE).display());
    let all = [
        "far 198.51.100.1",
        "lo 127.0.0.1",
        "lo ::1",
        "near 192.0.2.1",
        "near 192.0.2.2",
        "near 2001:db8::1",
    ];
    check(t, "$LIST", &all);
    check(t, "$RUN --listen '*:8000' -- $LIST", &all);
    check(t, "$RUN --loopback -- $LIST", &all[1..3]);
    check(t, "$RUN --listen 8000 -- $LIST", &all[1..3]);
    check(t, "$RUN --listen udp:192.0.2.1:8000 -- $LIST", &all[1..4]);
    check(t, "$RUN --connect '*:*' -- $LIST", &all[1..3]);
    check(t, "$RUN -- $LIST", &all[1..3]);
    check(t, "$RUN --explain -- $LIST", &all[1..3]);
}

fn other_clients_get_the_same_list(t: &Scene) {
    let go = compile_go("interfaces", include_str!("probes/interfaces.go"));
    t.define("GO", go.display());
    t.put("Interfaces.java", include_str!("probes/Interfaces.java"));
    t.put("list.c", PROBE);
    t.command("musl-gcc -static -o musl list.c").succeeds();
    let lists = |client: &str, expected: &[&str]| {
        let script = format!("$RUN -r . --listen 192.0.2.1:8000 -- {client}");
        check(t, &script, expected);
    };
    lists("./musl", &["lo 127.0.0.1", "lo ::1", "near 192.0.2.1"]);
    let expected = [
        "lo 127.0.0.1/8 true",
        "lo ::1/128 true",
        "near 192.0.2.1/24 false",
    ];
    lists("$GO", &expected);
    let node = "node -e 'for (const [name, all] of Object.entries(os.networkInterfaces()))
        for (const it of all) console.log(name, it.cidr, it.internal)'";
    lists(node, &expected);
    let java = "java -XX:TieredStopAtLevel=1 Interfaces.java";
    lists(java, &[expected[0], expected[2]]);
    let ip = "ip -json address | jq -r '.[].addr_info[].local'";
    lists(ip, &["127.0.0.1", "192.0.2.1", "::1"]);
    for client in ["$GO", node] {
        check(t, &format!("$RUN -- {client}"), &expected[..2]);
    }
}
variants!(other_clients_get_the_same_list: view = Variant::VIEW, agent = Variant::AGENT);

#[apply(each_engine)]
fn short_list_does_not_keep_glibc_from_resolving(t: &Scene) {
    let script = "$RUN --loopback -- python3 -ISc 'from socket import *
for host, family in (\"192.0.2.9\", AF_INET), (\"2001:db8::9\", AF_INET6):
    print(getaddrinfo(host, 80, family, flags=AI_ADDRCONFIG)[0][4][0])'";
    check(t, script, &["192.0.2.9", "2001:db8::9"]);
}

#[apply(each_engine)]
fn stand_in_is_no_netlink_socket_and_answers_nothing_else(t: &Scene) {
    let script = "
import struct
def route(): return net.socket(net.AF_NETLINK, net.SOCK_RAW, net.NETLINK_ROUTE)
def dump_routes():
    with route() as client:
        client.sendto(struct.pack('IHHII12x', 28, 26, 0x301, 7, 0), (0, 0))
        kind, sequence, code = struct.unpack_from('4xH2xI4xi', client.recv(65536))
        return sequence, errno.errorcode[-code] if kind == 2 else 'routes'
attempt(lambda: route().getsockopt(net.SOL_SOCKET, net.SO_DOMAIN) == net.AF_NETLINK)
attempt(dump_routes)
attempt(lambda: route().bind((0, 1)))
attempt(lambda: net.socket(net.AF_NETLINK, net.SOCK_RAW, 4).close())";
    assert_eq!(
        outside(t, script).succeeds(),
        "True (7, 'routes') None None "
    );
    for flags in ["", "--loopback"] {
        let confined = inside(t, flags, script).succeeds();
        assert_eq!(confined, "False (7, 'ENOTSUP') EPERM EAFNOSUPPORT ");
    }
}

#[apply(each_engine)]
fn stand_in_takes_no_abstract_name_of_the_hosts(t: &Scene) {
    let script = "
def name(fd): net.socket(net.AF_UNIX, net.SOCK_SEQPACKET, fileno=fd).bind(b'\\0$W')
attempt(name, net.socketpair(type=net.SOCK_SEQPACKET)[0].detach())
attempt(name, net.socket(net.AF_NETLINK, net.SOCK_RAW).detach())";
    assert_eq!(inside(t, "", script).succeeds(), "None EINVAL ");
}

#[apply(each_engine)]
fn open_stand_ins_are_bounded_and_come_back(t: &Scene) {
    let script = "
held = []
attempt(lambda: [held.append(net.socket(net.AF_NETLINK, net.SOCK_RAW)) for _ in range(200)])
held.clear()
while True:
    try: print(net.if_nameindex(), end=''); break
    except OSError: pass";
    assert_eq!(
        inside(t, "--loopback", script).succeeds(),
        "ENOBUFS [(1, 'lo')]"
    );
}

#[apply(each_engine)]
fn stand_in_that_holds_itself_and_the_output_lets_the_run_end(t: &Scene) {
    let script = "
import struct
client = net.socket(net.AF_NETLINK, net.SOCK_RAW | net.SOCK_NONBLOCK)
request = struct.pack('IHHII4x', 20, 22, 0x301, 7, 0)
try:
    for _ in range(20000):
        try: net.send_fds(client, [request], [client.fileno(), 1])
        except BlockingIOError: pass
except OSError: pass
print('sent', end='')";
    assert_eq!(inside(t, "--loopback", script).succeeds(), "sent");
}
