//! `/proc` lists the sandbox's own sockets and mounts, and none of the host's.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use crate::support::*;

/// The ways to one file of a process's folder, as a shell spells them.
fn spellings(name: &str) -> [String; 4] {
    [
        format!("cat /proc/self/{name}"),
        format!("cat /proc/$$/task/$$/{name}"),
        format!("cd /proc/thread-self; cat {name}"),
        format!(
            "python3 -c \"import os; print(open('/dev/fd/%d' % os.open('/proc/self/{name}', os.O_PATH)).read())\""
        ),
    ]
}

#[apply(each_engine)]
fn the_hosts_sockets_are_not_listed(t: &Scene) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(t.path("$O/socket")).unwrap();
    let port = |address: std::net::SocketAddr| format!("0100007F:{:04X}", address.port());
    let tables = [
        ("tcp", port(tcp.local_addr().unwrap())),
        ("udp", port(udp.local_addr().unwrap())),
        ("unix", t.expand("$O/socket")),
    ];
    for (table, mark) in tables {
        let scripts = spellings(&format!("net/{table}"));
        for script in scripts
            .into_iter()
            .chain([format!("cat /proc/net/{table}")])
        {
            let outside = t.sh(&script).succeeds();
            assert!(outside.contains(&mark), "{script}");
            let inside = t.run_sh("", &script).succeeds();
            assert!(!inside.contains(&mark), "{script}");
            assert_eq!(inside.lines().next(), outside.lines().next(), "{script}");
        }
        let granted = t.run(&format!("--loopback -- cat /proc/net/{table}"));
        assert!(!granted.succeeds().contains(&mark), "{table}");
    }
}

#[apply(each_engine)]
fn its_own_sockets_are_listed(t: &Scene) {
    let script = "import os, socket
pair = socket.socketpair()
print(sum(line.split()[6] in [str(os.fstat(end.fileno()).st_ino) for end in pair]
          for line in open('/proc/net/unix')))";
    assert_eq!(t.run("-- python3 -c").arg(script).succeeds(), "2\n");
}

#[apply(each_engine)]
fn no_interface_but_the_loopback_is_listed(t: &Scene) {
    let script = "tail -qn+3 /proc/net/dev | cut -d: -f1; tail -qn+2 /proc/net/route /proc/net/arp";
    assert_eq!(t.run_sh("", script).succeeds().trim(), "lo");
}

#[apply(each_engine)]
fn the_hosts_mounts_are_not_listed(t: &Scene) {
    let others = ["cat /proc/mounts", "cat /proc/self/mountstats"].map(String::from);
    for script in spellings("mountinfo").into_iter().chain(others) {
        assert!(t.sh(&script).succeeds().contains(" /sys "), "{script}");
        let inside = t.run_sh("-w $W", &script).succeeds();
        assert!(!inside.contains(" /sys "), "{script}: {inside}");
        assert!(inside.contains(&t.expand(" $W ")), "{script}: {inside}");
    }
}

#[apply(each_engine)]
fn df_and_findmnt_describe_a_grant_as_they_do_outside(t: &Scene) {
    t.mkdir("two words");
    let script = "df --output=source,fstype,size 'two words'; df >/dev/null
        findmnt -no FSTYPE,MAJ:MIN -T 'two words'; findmnt >/dev/null";
    let inside = t.run_sh("-w 'two words'", &format!("set -e; {script}"));
    assert_eq!(inside.succeeds(), t.sh(script).succeeds());
    let target = t.run("-w 'two words' -- findmnt -no TARGET -T 'two words'");
    assert_eq!(target.succeeds(), t.expand("$W/two words\n"));
}

#[apply(each_engine)]
fn only_its_own_locks_are_listed(t: &Scene) {
    t.put("$O/locked", "");
    t.put("own", "");
    let locked = std::fs::File::open(t.path("$O/locked")).unwrap();
    locked.lock().unwrap();
    let mark = |name| format!(":{} ", t.path(name).metadata().unwrap().ino());
    let script = "import fcntl
own = open('own', 'w')
fcntl.lockf(own, fcntl.LOCK_EX)
print(open('/proc/locks').read())";
    let outside = t.command("python3 -c").arg(script).succeeds();
    assert!(outside.contains(&mark("$O/locked")), "{outside}");
    let inside = t.run("-w . -- python3 -c").arg(script).succeeds();
    assert!(inside.contains(&mark("own")), "{inside}");
    assert!(!inside.contains(&mark("$O/locked")), "{inside}");
}

#[apply(each_engine)]
fn the_hosts_mounted_devices_are_not_named(t: &Scene) {
    let script = "find /proc/fs -mindepth 2 2>/dev/null; true";
    if t.sh(script).succeeds().is_empty() {
        ancho_testkit::skip!("needs a file system that names its devices in /proc/fs");
    }
    assert_eq!(t.run_sh("", script).succeeds(), "");
}

#[apply(each_engine)]
fn the_hosts_keys_and_shared_memory_are_not_listed(t: &Scene) {
    // Both go with the process: the key is in its own keyring, and the segment is marked for removal.
    let holder = "
import ctypes, subprocess, sys
libc = ctypes.CDLL(None)
ADD_KEY, PROCESS_KEYRING, IPC_RMID = 248, -2, 0
libc.syscall(ADD_KEY, b'user', b'a-key-of-this-test', b'x', 1, ctypes.c_long(PROCESS_KEYRING))
segment = libc.shmget(0, 987654, 0o600)
libc.shmat(segment, None, 0)
libc.shmctl(segment, IPC_RMID, None)
subprocess.run(sys.argv[1:])";
    t.put("hold.py", holder);
    let list = "cat /proc/keys /proc/sysvipc/shm /proc/version";
    let outside = t.sh(&format!("python3 hold.py {list}")).succeeds();
    let marks = ["a-key-of-this-test", " 987654 "];
    if !marks.iter().any(|mark| outside.contains(mark)) {
        ancho_testkit::skip!("needs keyrings or System V IPC");
    }
    let inside = t.sh(&format!("python3 hold.py $RUN -- {list}")).succeeds();
    assert!(inside.contains("Linux version"), "{inside}");
    assert!(!marks.iter().any(|mark| inside.contains(mark)), "{inside}");
}
