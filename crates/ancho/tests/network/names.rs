//! Names. Each test has a network of its own, with a name server that logs what it is asked.

use std::collections::BTreeSet;

use ancho_testkit::{Host, Scene, apply, compile_go, each_engine, each_engine_and_lean, skip};

/// Runs `script` in a new network, and checks what it prints, the names that the name server was
/// asked, and the addresses at which pages were served.
#[track_caller]
fn check(t: &Scene, script: &str, printed: &str, names: &[&str], addresses: &[&str]) {
    if !Host::allows_views() {
        skip!("this host allows no user and network namespaces");
    }
    let world = t
        .command("unshare -Urmn python3 -ISc")
        .arg(include_str!("probes/world.py"));
    let output = world
        .arg(t.expand(&format!("cd $W; {script}")))
        .current_dir(&t.o)
        .output();
    assert_eq!(output.stdout, printed, "{output}");
    for (log, expected) in [("$O/queries", names), ("$O/requests", addresses)] {
        let log = t.read(log);
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(log.lines())), expected);
    }
}

#[apply(each_engine_and_lean)]
fn https_to_a_granted_name_needs_no_file_flag(t: &Scene) {
    let script = "$RUN --connect granted.test:443 -- sh -c '
        curl -sS https://granted.test; curl -s http://granted.test; echo $?; cat $O/elsewhere/secret'";
    check(t, script, "page\n7\n", &["granted.test"], &["203.0.113.1"]);
}

#[apply(each_engine)]
fn go_java_and_node_reach_the_granted_name_alone(t: &Scene) {
    t.define(
        "GO",
        compile_go("fetch", include_str!("probes/fetch.go")).display(),
    );
    t.put("Fetch.java", include_str!("probes/Fetch.java"));
    t.put("fetch.js", include_str!("probes/fetch.js"));
    let script = "for client in $GO 'java -XX:TieredStopAtLevel=1 Fetch.java' 'node fetch.js'; do
        $RUN -r . --connect granted.test:80 -- $client granted.test other.test 203.0.113.2
    done";
    let printed = "page\nrefused\nrefused\n".repeat(3) + "203.0.113.1\n";
    check(t, script, &printed, &["granted.test"], &["203.0.113.1"]);
}

#[apply(each_engine)]
fn wildcard_covers_subdomains_alone(t: &Scene) {
    let script = "curl -s other.test; : >$O/queries; $RUN --connect '*.Granted.test.:80' -- sh -c '
        for host in DEEP.sub.granted.test granted.test other.test; do curl -s $host || echo $?; done'";
    let addresses = ["203.0.113.1", "203.0.113.2"];
    check(
        t,
        script,
        "page\npage\n6\n6\n",
        &["deep.sub.granted.test"],
        &addresses,
    );
}

#[apply(each_engine)]
fn private_address_needs_its_own_grant_or_the_hosts_file(t: &Scene) {
    let script = "
        $RUN --connect private.test:80 -- curl -s private.test || echo $?
        $RUN --connect private.test:80 --connect 10.0.0.0/8:80 -- curl -s private.test
        $RUN --connect listed.test:80 -- curl -s listed.test";
    check(
        t,
        script,
        "7\npage\npage\n",
        &["private.test"],
        &["10.0.0.1", "127.0.0.1"],
    );
}

#[apply(each_engine)]
fn queries_over_tcp_are_answered_alike(t: &Scene) {
    let script = "$RUN --connect granted.test:80 --env RES_OPTIONS=use-vc -- sh -c '
        curl -s granted.test; curl -s other.test; echo $?'";
    check(t, script, "page\n6\n", &["granted.test"], &["203.0.113.1"]);
}

#[apply(each_engine)]
fn an_answer_comes_with_its_control_messages(t: &Scene) {
    t.put("ask.py", include_str!("probes/ask.py"));
    let script = "python3 -IS ask.py; $RUN -r . --connect granted.test:80 -- python3 -IS ask.py";
    let printed = "46 [(0, 8, 12), (0, 2, 4)] 0 ('127.0.0.53', 53)\n\
                   20 [(0, 8, 12)] 40 ('127.0.0.53', 53)\n";
    check(t, script, &printed.repeat(2), &["granted.test"], &[]);
}

#[apply(each_engine)]
fn every_call_names_the_server_that_was_asked(t: &Scene) {
    t.put("peer.py", include_str!("probes/peer.py"));
    let script = "python3 -IS peer.py; $RUN -r . --connect granted.test:80 -- python3 -IS peer.py";
    let printed = "('127.0.0.53', 53)\n".to_owned() + &"1 46 127.0.0.53 53\n".repeat(2) + "-1\n";
    check(t, script, &printed.repeat(2), &["granted.test"], &[]);
}

#[apply(each_engine)]
fn a_connection_over_tcp_names_the_server_that_was_asked(t: &Scene) {
    let script = r#"$RUN --connect granted.test:80 -- python3 -ISc 'import socket
print(*socket.create_connection(("127.0.0.53", 53)).getpeername())'"#;
    check(t, script, "127.0.0.53 53\n", &[], &[]);
}

#[apply(each_engine)]
fn no_name_leaves_without_a_grant_of_one(t: &Scene) {
    let script = "for flag in --loopback --connect=203.0.113.1:80 ''; do
        $RUN $flag -- curl -s granted.test || echo $?
    done";
    check(t, script, "6\n6\n6\n", &[], &[]);
}

/// Prints how many addresses each argument has, or why it has none.
const COUNT: &str = "python3 -ISc 'import socket, sys
for name in sys.argv[1:]:
    try: print(len(socket.getaddrinfo(name, 80, socket.AF_INET, socket.SOCK_STREAM)), end=\" \")
    except socket.gaierror as error: print(\"again\" if error.errno == socket.EAI_AGAIN else \"none\", end=\" \")'";

#[apply(each_engine)]
fn failures_long_answers_and_search_domains_are_as_outside(t: &Scene) {
    let names = ["failing.test", "many.test", "more.test", "db.prod"];
    let grants = names.map(|name| format!("--connect {name}:80")).join(" ");
    let count = format!("{COUNT} {}", names.join(" "));
    // The second time the host has a module, so that ancho asks getent.
    let script = format!(
        "{count}; $RUN {grants} -- {count}
        echo 'hosts: files absent dns' >/etc/nsswitch.conf; $RUN {grants} -- {count}; : >$O/queries"
    );
    check(t, &script, &"again 20 60 1 ".repeat(3), &[], &[]);
}

#[test]
fn search_domains_take_no_name_out_of_a_wildcard() {
    let script = format!(
        "{COUNT} x.granted.test; : >$O/queries; $RUN --connect '*.granted.test:80' -- {COUNT} x.granted.test"
    );
    check(
        &ancho_testkit::scene!(),
        &script,
        "1 none ",
        &["x.granted.test"],
        &[],
    );
}
