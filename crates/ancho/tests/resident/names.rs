//! A name's life, and who can reach it.

use ancho_testkit::{
    Process, Scene, User, apply, each_engine, each_engine_and_root, eventually, scene, skip,
};

use crate::{Started, listed, name, start};

#[apply(each_engine_and_root)]
fn stop_ends_every_process_and_frees_the_name(t: &Scene) {
    let sandbox = start(t, "-w $W");
    let server = "trap 'touch told; exit' TERM; touch ready; sleep 600 & wait";
    sandbox
        .sh(&format!("({server}) >/dev/null 2>&1 &"))
        .succeeds();
    eventually("the server runs", || sandbox.count("sleep") == 1);
    let entry = listed(t).unwrap();
    assert_eq!(
        (entry["engine"].as_str(), entry["directory"].as_str()),
        (Some(t.variant.engine), t.w.to_str())
    );
    t.ancho("start $BOX").exits(125).complains("is taken");
    let family: Vec<_> = Process::family(sandbox.pid())
        .iter()
        .map(|it| it.pid)
        .collect();
    assert_eq!(t.ancho("stop $BOX").exits(0).stderr, "");
    assert!(t.exists("told") && listed(t).is_none());
    assert!(Process::all().iter().all(|it| !family.contains(&it.pid)));
    sandbox
        .exec("-- true")
        .exits(125)
        .complains("no sandbox is named");
    t.ancho("stop $BOX").exits(125);
    start(t, "").exec("-- true").succeeds();
}

#[apply(each_engine)]
fn a_killed_sandbox_leaves_no_name_and_no_process(t: &Scene) {
    for signal in ["KILL", "TERM"] {
        let sandbox = start(t, "");
        sandbox.sh("setsid sleep 600 >/dev/null 2>&1 &").succeeds();
        let family: Vec<_> = Process::family(sandbox.pid())
            .iter()
            .map(|it| it.pid)
            .collect();
        t.sh(&format!("kill -{signal} {}", family[0])).succeeds();
        eventually("all have gone", || {
            Process::all().iter().all(|it| !family.contains(&it.pid))
        });
        assert_eq!(listed(t), None);
    }
}

#[test]
fn a_start_that_fails_says_why_and_leaves_no_name() {
    let t = &scene!();
    name(t);
    let _sandbox = Started(t);
    t.ancho("start $BOX -r missing")
        .exits(125)
        .complains("cannot grant missing");
    t.ancho("start $BOX --ask")
        .exits(125)
        .complains("--explain");
    t.put(
        "rule.toml",
        "[[rules]]\ncalls = 'setsid'\naction = 'deny'\n",
    );
    t.ancho("start $BOX -p rule.toml")
        .exits(125)
        .complains("ended as it started");
    t.ancho("start a/b").exits(125).complains("letters, digits");
    assert_eq!(listed(t), None);
}

#[test]
fn start_holds_only_the_descriptors_that_it_is_told_to_keep() {
    let t = &scene!();
    name(t);
    let sandbox = Started(t);
    t.put("$O/kept", "kept\n");
    // `cat` ends only when nobody holds descriptor 7.
    t.sh("echo 'env = \"A=b\"' | $ANCHO start $BOX -p /dev/stdin --keep-fd 5 5<$O/kept 7>&1 | cat")
        .succeeds();
    assert_eq!(sandbox.sh("echo $A; cat <&5").succeeds(), "b\nkept\n");
}

/// Asks the sandbox at the address in its argument to describe itself, with the key if it can read that.
const CLIENT: &str = r#"
import socket, struct, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect("\0" + sys.argv[1])
greeting = peer.recv(100)
try:
    key = open(f"/proc/{sys.argv[2]}/fd/{greeting[-1] // 2}", "rb").read()
except (OSError, IndexError):
    key = bytes(32)
try:
    peer.sendall(struct.pack("II", 33, 0) + key + b"\0")
    print("answered" if peer.recv(100) else "refused")
except ConnectionError:
    print("refused")
"#;

/// Defines the names in [`ASK`], and shows that `sandbox` answers it from outside.
fn define_client(t: &Scene, sandbox: &Started<'_>) {
    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
    let address = sockets
        .lines()
        .find(|line| line.ends_with(&t.expand("/$BOX")));
    t.define("ADDRESS", address.unwrap().split_once('@').unwrap().1);
    t.put("client.py", CLIENT);
    t.define("PID", sandbox.pid());
    assert_eq!(t.command(ASK).succeeds(), "answered\n");
}

const ASK: &str = "python3 -IS client.py $ADDRESS $PID";

#[apply(ancho_testkit::each_engine_and_lean)]
fn no_sandbox_reaches_it_even_with_a_grant_of_its_address(t: &Scene) {
    let sandbox = start(t, "-r $W");
    define_client(t, &sandbox);
    let granted = t.run(&format!("-r / -r /proc --connect unix:@$ADDRESS -- {ASK}"));
    assert_eq!(granted.succeeds(), "refused\n");
    sandbox
        .exec(&format!("-- {ASK}"))
        .fails()
        .complains("ConnectionRefusedError");
    t.run("-- $ANCHO exec $BOX -- true").exits(125);
}

#[test]
fn another_user_is_refused_and_has_names_of_their_own() {
    if !User::current().is_root() {
        skip!("needs root");
    }
    let t = &scene!();
    let sandbox = start(t, "");
    define_client(t, &sandbox);
    // Even root, who can read the key.
    assert_eq!(t.command(ASK).user(User::ROOT).succeeds(), "refused\n");
    sandbox
        .exec("-- true")
        .user(User::ROOT)
        .exits(125)
        .complains("no sandbox is named");
}
