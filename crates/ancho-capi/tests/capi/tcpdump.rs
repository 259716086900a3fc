//! Debian's tcpdump, unchanged, built by `examples/tcpdump` and compared with Debian's binary.

use std::time::Duration;

use ancho_cap::Rights;
use ancho_testkit::{Host, Scene, User, compile_with, eventually};

use crate::installed::{CRATE, prefix};

const LONG: Duration = Duration::from_secs(900);

/// A capture of one empty UDP packet from 127.0.0.1 to its port 9, at midnight in Greenwich.
const CAPTURE: &[u8] = b"\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\xff\xff\0\0\x65\0\0\0\
    \x80\x51\x01\0\0\0\0\0\x1c\0\0\0\x1c\0\0\0\
    \x45\0\0\x1c\0\0\0\0\x40\x11\x7c\xcf\x7f\0\0\x01\x7f\0\0\x01\0\x09\0\x09\0\x08\0\0";

/// Stands in for a flaw in a dissector: makes a file once the packets have been printed.
const FLAW: &str = r#"
    #include <fcntl.h>
    __attribute__((destructor)) static void flaw(void) { creat("planted", 0600); }
"#;

#[test]
fn tcpdump_works_in_capability_mode() {
    let t = Scene::new();
    let build = t.program(format!("{CRATE}/../../examples/tcpdump/build"));
    let build = build.arg(prefix()).env("CFLAGS", "-O0");
    build.user(User::current()).timeout(LONG).succeeds();
    t.put("one.pcap", CAPTURE);

    prints_its_own_samples_as_debians_does(&t);
    resolves_names_and_local_time(&t);
    holds_a_capture_that_it_can_only_read(&t);
    a_flaw_can_make_no_file(&t);
}

fn prints_its_own_samples_as_debians_does(t: &Scene) {
    let [stock, confined] = ["tcpdump", "./tcpdump"].map(|program| {
        let samples = "tcpdump-*/tests/*.pcap";
        let each = format!("for file in {samples}; do {program} -nv -r $file 2>&1; echo $?; done");
        t.sh(&each).timeout(LONG).succeeds()
    });
    assert!(stock.matches("reading from file").count() > 500);
    for (stock, confined) in stock.lines().zip(confined.lines()) {
        assert_eq!(stock, confined);
    }
    assert_eq!(stock.len(), confined.len());
}

fn resolves_names_and_local_time(t: &Scene) {
    for program in ["tcpdump", "./tcpdump"] {
        let printed = t
            .command(program)
            .args(["-r", "one.pcap"])
            .env("TZ", "Asia/Tokyo")
            .succeeds();
        assert!(
            printed.starts_with("09:00:00.000000 IP localhost."),
            "{printed}"
        );
    }
    if Host::allows_views() {
        let script =
            "mount --bind /usr/share/zoneinfo/Asia/Tokyo /etc/localtime && ./tcpdump -nr one.pcap";
        let printed = t.command("unshare -Urm sh -c").arg(script).succeeds();
        assert!(printed.starts_with("09:00:00"), "{printed}");
    }
}

fn holds_a_capture_that_it_can_only_read(t: &Scene) {
    let waiting = t.command("./tcpdump -r -").input(CAPTURE).spawn();
    let inspect = || ancho_cap::inspect(waiting.pid()).unwrap();
    eventually("tcpdump is in capability mode", || {
        inspect().sandboxed == Some(true)
    });
    let capture = inspect().descriptors.remove(0);
    assert_eq!(capture.limit.unwrap().rights(), Rights::READ);
}

fn a_flaw_can_make_no_file(t: &Scene) {
    let flaw = compile_with("flaw.so", FLAW, &["-shared", "-fPIC"]);
    for (program, plants) in [("./tcpdump", false), ("tcpdump", true)] {
        let run = t.command(program).args(["-r", "one.pcap"]);
        run.env("LD_PRELOAD", &flaw).succeeds();
        assert_eq!(t.exists("planted"), plants);
    }
}
