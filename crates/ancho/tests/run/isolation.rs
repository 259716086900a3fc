//! Other processes, sockets, named IPC objects and the kernel's wider surface are out of reach.

use std::fs;
use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

/// Starts a process of the same user outside the sandbox, and defines `$PID` and `$ADDRESS`.
fn bystander(t: &Scene) -> Running {
    add_probe(t);
    let mut bystander = t.command("$ACT linger").spawn();
    t.define("ADDRESS", bystander.read_line());
    t.define("PID", bystander.pid());
    bystander
}

/// Asserts that no fatal signal reached the process before this call.
#[track_caller]
fn assert_unharmed(bystander: Running, act: &str) {
    bystander.signal(Signal::KILL);
    assert_eq!(
        bystander.wait().status.signal(),
        Some(Signal::KILL.as_raw()),
        "{act}"
    );
}

#[apply(each_engine_and_root)]
fn other_processes_cannot_be_signalled(t: &Scene) {
    for act in [
        "kill",
        "kill_group",
        "tgkill",
        "sigqueue",
        "kill_by_pidfd",
        "kill_by_sigio",
    ] {
        let reachable = bystander(t);
        t.command(&format!("$ACT {act} $PID")).succeeds();
        assert!(reachable.wait().status.signal().is_some(), "{act}");

        let protected = bystander(t);
        let output = t.run(&format!("-- $ACT {act} $PID")).output();
        assert!(matches!(output.code(), Some(0 | 1)), "{output}");
        assert_unharmed(protected, act);
    }
}

#[apply(each_engine_and_lean)]
fn the_callers_process_group_cannot_be_signalled(t: &Scene) {
    add_probe(t);
    let script = |prefix| {
        format!("trap 'echo hit' TERM; {prefix} $ACT kill_own_group >/dev/null; echo ended")
    };
    assert_eq!(t.sh(&script("")).succeeds(), "hit\nended\n");
    assert_eq!(t.sh(&script("$RUN --")).succeeds(), "ended\n");
}

/// Under `--append` it is the agent that sets a descriptor's flags, and no scope confines that.
#[apply(each_engine_and_lean)]
fn other_processes_cannot_be_signalled_by_a_terminal(t: &Scene) {
    add_probe(t);
    t.put("log", "");
    let outcome = |command: &str| t.sh(&format!("$ACT type_after {command}")).succeeds();
    for act in [
        "signal_keys",
        "signal_keys_appending",
        "signal_keys_by_ioctl",
    ] {
        assert_eq!(outcome(&format!("$ACT {act}")), "ok\nsignalled\nok\n");
        for flags in ["", "--append log"] {
            let outcome = outcome(&format!("$RUN {flags} -- $ACT {act}"));
            let answers = ["ok\nspared\nok\n", "EPERM\nspared\nok\n"];
            assert!(answers.contains(&&*outcome), "{act} {flags}: {outcome}");
        }
    }
    t.run("--append log -- $ACT signal_own_socket").succeeds();
}

#[apply(each_engine_and_root)]
fn other_processes_cannot_be_traced_or_inspected(t: &Scene) {
    let _bystander = bystander(t);
    under(t, "").refuses(&[
        "trace $PID",
        "read_memory $PID $ADDRESS",
        "read /proc/$PID/environ",
        "read /proc/$PID/root/$O/file",
        "get_limit $PID",
        "read_clock $PID",
        "find_clock $PID",
        "sleep_by_clock $PID",
        "time_by_clock $PID",
        "get_capabilities $PID",
    ]);
}

#[apply(each_engine_and_root)]
fn other_processes_cannot_be_reniced_or_limited(t: &Scene) {
    for act in [
        "renice",
        "renice_group",
        "ionice",
        "set_scheduler",
        "set_affinity",
        "set_limit",
    ] {
        let _reachable = bystander(t);
        t.command(&format!("$ACT {act} $PID")).succeeds();

        let _protected = bystander(t);
        let settings = || {
            t.sh("ps -o ni=,cls= $PID; ionice -p $PID; cat /proc/$PID/limits")
                .succeeds()
        };
        let before = settings();
        t.run(&format!("-- $ACT {act} $PID")).fails();
        assert_eq!(settings(), before, "{act}");
    }
}

#[apply(each_engine_and_lean)]
fn a_program_still_controls_its_own_processes(t: &Scene) {
    add_probe(t);
    let script = "sleep 60 & for act in renice set_affinity set_limit kill; do $ACT $act $!; done
        wait $!; echo $?; nice -n 3 true && ulimit -n 64";
    assert_eq!(
        t.run_sh("-r $ACT", script).succeeds(),
        "ok\nok\nok\nok\n143\n"
    );
}

#[apply(each_engine_and_root)]
fn named_ipc_objects_cannot_be_reached(t: &Scene) {
    add_probe(t);
    for kind in ["shm", "sem", "msg", "mq"] {
        let made = t.command(&format!("$ACT {kind}_make")).succeeds();
        t.define("ID", made.lines().next().unwrap());
        let inside =
            ["use", "remove"].map(|verb| t.run(&format!("-- $ACT {kind}_{verb} $ID")).output());
        let outside =
            ["use", "remove"].map(|verb| t.command(&format!("$ACT {kind}_{verb} $ID")).output());
        for (inside, outside) in inside.iter().zip(&outside) {
            assert_eq!(inside.code(), Some(1), "{inside}");
            assert_eq!(outside.code(), Some(0), "{outside}");
        }
    }
}

#[apply(each_engine)]
fn the_callers_keys_cannot_be_reached(t: &Scene) {
    add_probe(t);
    t.sh("$ACT key_then $RUN -- $ACT key_find").fails();
    if !t
        .sh("$ACT key_then $ACT key_find")
        .output()
        .status
        .success()
    {
        skip!("this host has no keyrings");
    }
}

#[apply(each_engine_and_lean)]
fn no_network_address_can_be_reached(t: &Scene) {
    add_probe(t);
    let stream = TcpListener::bind("127.0.0.1:0").unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    t.define("TCP", stream.local_addr().unwrap().port());
    t.define("UDP", datagrams.local_addr().unwrap().port());
    for act in [
        "tcp $TCP",
        "multipath_tcp $TCP",
        "tcp_fast_open $TCP",
        "udp $UDP",
    ] {
        t.run(&format!("-- $ACT {act}")).fails();
    }
    stream.set_nonblocking(true).unwrap();
    datagrams.set_nonblocking(true).unwrap();
    assert_eq!(stream.accept().unwrap_err().kind(), WouldBlock);
    assert_eq!(datagrams.recv(&mut [0]).unwrap_err().kind(), WouldBlock);

    under(t, "").refuses(&["tcp $TCP", "udp $UDP", "listen_unbound"]);
    under(t, "").refuses_if_possible("multipath_tcp $TCP");
}

#[apply(each_engine_and_lean)]
fn no_unix_socket_can_be_reached(t: &Scene) {
    add_probe(t);
    // Being able to read a folder does not open the sockets in it.
    for (name, flags) in [
        ("$O/hidden", ""),
        ("$O/visible", "-r $O"),
        ("@$O/abstract", ""),
    ] {
        let address = |suffix: &str| {
            let name = t.expand(name) + suffix;
            name.strip_prefix('@')
                .map_or(
                    SocketAddr::from_pathname(&name),
                    SocketAddr::from_abstract_name,
                )
                .unwrap()
        };
        let stream = UnixListener::bind_addr(&address("-s")).unwrap();
        let datagrams = UnixDatagram::bind_addr(&address("-d")).unwrap();
        fs::read_dir(&t.o)
            .unwrap()
            .for_each(|socket| t.user.own(socket.unwrap().path()));
        let acts = at(
            name,
            &[
                "unix_stream @-s",
                "unix_datagram @-d",
                "unix_datagram_from_pair @-d",
            ],
        );
        for act in &acts {
            t.run(&format!("{flags} -- $ACT {act}")).fails();
        }
        stream.set_nonblocking(true).unwrap();
        datagrams.set_nonblocking(true).unwrap();
        assert_eq!(stream.accept().unwrap_err().kind(), WouldBlock);
        assert_eq!(datagrams.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
        for act in &acts {
            t.command(&format!("$ACT {act}")).succeeds();
        }
    }
}

#[apply(each_engine_and_lean)]
fn no_namespace_can_be_made(t: &Scene) {
    under(t, "").refuses_if_possible("unshare");
    under(t, "").refuses_if_possible("clone_namespace");
}

#[apply(each_engine_and_lean)]
fn probes_of_the_kernel_get_enosys(t: &Scene) {
    let mut session = Session::start(t, "");
    assert_eq!(session.attempt("io_uring"), "ENOSYS");
    assert_eq!(session.attempt("unassigned_call"), "ENOSYS");
    under(t, "").refuses_if_possible("io_uring");
}

#[apply(each_engine_and_lean)]
fn a_program_cannot_install_a_seccomp_listener(t: &Scene) {
    under(t, "").refuses_if_possible("own_listener");
}

#[apply(each_engine)]
fn a_memfd_cannot_be_executed(t: &Scene) {
    under(t, "").refuses_if_possible("exec_memfd");
    under(t, "").refuses_if_possible("make_memfd_executable");
}

#[apply(each_engine)]
fn an_input_pipe_cannot_be_reopened_for_writing(t: &Scene) {
    under(t, "").refuses(&["write_reopened -"]);
}

#[apply(each_engine)]
fn a_read_only_memfd_cannot_be_reopened_for_writing(t: &Scene) {
    add_probe(t);
    t.sh("$ACT memfd_then $ACT write_reopened -").succeeds();
    t.sh("$ACT memfd_then $RUN -- $ACT write_reopened -")
        .fails();
}

#[apply(each_engine_and_root)]
fn a_program_holds_no_capability_and_can_gain_none(t: &Scene) {
    let status = t.run("-- cat /proc/self/status").succeeds();
    for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
        assert!(
            status.contains(&format!("{set}:\t0000000000000000\n")),
            "{status}"
        );
    }
    assert!(status.contains("NoNewPrivs:\t1\n"), "{status}");
}
