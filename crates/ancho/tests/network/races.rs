//! A second thread rewrites an address, or replaces a socket, while the agent decides.

use std::time::Duration;

use ancho_testkit::{Cmd, Scene, compile, variants};

use crate::support::{received, udp_socket};

const ROUNDS: usize = 100_000;
/// In a container a round can take a millisecond on an idle machine.
const PATIENCE: Duration = Duration::from_secs(900);

/// Runs one race outside, where it must get through, and then inside.
fn race(t: &Scene, mode: &str, flags: &str, rounds: usize) {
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

fn all(t: &Scene, rounds: usize) {
    for mode in ["sendto", "connect", "name", "dup2-listen"] {
        race(t, mode, "", rounds);
    }
    race(t, "dup2-send", "--loopback", rounds);
}

fn no_round_is_lost(t: &Scene) {
    all(t, ROUNDS);
}
variants!(no_round_is_lost: view = Variant::VIEW, agent = Variant::new("agent", &[]));

/// There each round stops the caller to fetch its socket, which takes far longer. `make soak`
/// plays them all.
fn no_round_is_lost_in_a_container(t: &Scene) {
    let soaks = std::env::var_os("ANCHO_TEST_SOAK").is_some();
    all(t, if soaks { ROUNDS } else { ROUNDS / 50 });
}
variants!(no_round_is_lost_in_a_container: agent = Variant::AGENT);
