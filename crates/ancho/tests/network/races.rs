//! A second thread rewrites an address, or replaces a socket, while the agent decides.

use std::time::Duration;

use ancho_testkit::{Cmd, Host, Scene, compile, variants};

use crate::support::{received, udp_socket};

/// In a container a round can take a millisecond on an idle machine.
const PATIENCE: Duration = Duration::from_secs(900);

/// Runs one race outside, where it must get through, and then inside.
fn race(t: &Scene, mode: &str, flags: &str) {
    let rounds = rounds(t);
    let (_granted, forbidden) = (udp_socket(t, "A"), udp_socket(t, "B"));
    let program = compile("network-race", include_str!("probes/race.c"));
    let line = format!("{} {mode} {rounds} $A $B", program.display());
    let run = |command: Cmd| {
        let output = command.timeout(PATIENCE).succeeds();
        let counts: Vec<usize> = output
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        (
            counts[0],
            counts[1],
            counts[2] + received(|buffer| forbidden.recv(buffer)).len(),
        )
    };
    ancho_testkit::eventually("the race is won outside", || run(t.command(&line)).2 > 0);
    let (allowed, refused, escaped) =
        run(t.run(&format!("--connect udp:127.0.0.1:$A {flags} -- {line}")));
    assert_eq!(escaped, 0, "{mode}");
    assert!(
        allowed > 0 && refused > 0,
        "{mode} did not race: {allowed} and {refused}"
    );
}

/// Where `pidfd_getfd` is refused, a new thread of the caller must send the agent its socket. That
/// takes some forty switches between threads in every round.
fn rounds(t: &Scene) -> u64 {
    let is_slow = t.variant.host == Host::Container;
    ancho_testkit::race_rounds(if is_slow { 2_000 } else { 20_000 })
}

/// One test for each row: the probe's mode, and the flags that it needs.
macro_rules! races {
    ($($test:ident: $mode:literal, $flags:literal;)+) => {$(
        fn $test(t: &Scene) {
            race(t, $mode, $flags);
        }
        variants!($test:
            view = Variant::VIEW, agent = Variant::new("agent", &[]), container = Variant::AGENT);
    )+};
}

races! {
    the_port_of_a_datagram_is_rewritten:   "sendto",      "";
    the_port_of_a_connection_is_rewritten: "connect",     "";
    a_message_is_given_an_address:         "name",        "";
    a_socket_that_may_listen_is_replaced:  "dup2-listen", "";
    a_socket_that_may_send_is_replaced:    "dup2-send",   "--loopback";
}
