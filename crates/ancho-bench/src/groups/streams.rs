//! Moving much data into and out of a sandbox.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use ancho_testkit::Scene;

use super::Named;
use crate::sandbox;
use crate::workload::{Workload, timed};

pub const GROUP: &[Named] = &[("pipe", pipe), ("download", download)];

fn pipe(t: &Scene) -> Workload<'_> {
    let description = "Writing 200 MB to a pipe whose reader is outside the sandbox";
    Workload::new(description, 6).rows(sandbox::bare_and_ancho(""), |prefix| {
        timed(t.sh(&format!("{prefix} head -c 200MB /dev/zero | wc -c")))
    })
}

fn download(t: &Scene) -> Workload<'_> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
    t.define("PORT", listener.local_addr().expect("an address").port());
    thread::spawn(move || {
        let megabyte = vec![0; 1_000_000];
        for mut client in listener.incoming().flatten() {
            // A client that leaves early prints a short count, which fails the workload.
            let _ = (0..500).try_for_each(|_| client.write_all(&megabyte));
        }
    });
    let sandboxes = sandbox::bare_and_ancho("--connect 127.0.0.1:$PORT");
    let job = "bash -c 'wc -c </dev/tcp/127.0.0.1/$PORT'";
    Workload::new("Reading 500 MB from a granted TCP connection", 6).timing(t, sandboxes, job)
}
