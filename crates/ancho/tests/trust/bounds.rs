//! A hostile program costs ancho a bounded amount, whether by its headers or by its calls.

use ancho_testkit::*;

/// Caps what ancho may use, so that a missing bound fails soon and harms nothing else.
const CAPPED: &str = "ulimit -t 20 -d 1000000; exec";

/// A shared object that is its own interpreter, and needs each of `names`.
fn needing(interpreter: &str, names: &[String]) -> Vec<u8> {
    const DYNAMIC: u64 = 64 + 3 * 56;
    let strings = DYNAMIC + 16 * (names.len() as u64 + 2);
    let mut text = format!("{interpreter}\0");
    #[rustfmt::skip]
    let mut words = vec![
        0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, 0, 0x38_0040_0000_0000, 3,
        // PT_INTERP, PT_LOAD and PT_DYNAMIC, then DT_STRTAB.
        3, strings, 0, 0, text.len() as u64, 0, 0,
        1, 0, 0, 0, u64::MAX, 0, 0,
        2, DYNAMIC, 0, 0, strings - DYNAMIC, 0, 0,
        5, strings,
    ];
    for name in names {
        words.extend([1, text.len() as u64]);
        text.extend([name, "\0"]);
    }
    let words = words.into_iter().chain([0, 0]).flat_map(u64::to_le_bytes);
    words.chain(text.bytes()).collect()
}

/// Read in full, each of its 2,000 names would add 8 MB of further names.
#[test]
fn a_program_that_needs_itself_under_many_names_is_not_followed_for_long() {
    let t = scene!();
    let spelling = |cut: usize| format!(".{}app", "/".repeat(4000 - cut));
    let names: Vec<String> = (0..2000).map(spelling).collect();
    t.put_program("app", needing("/bin/true", &names));
    let run = t.sh(&format!("{CAPPED} $RUN -- ./app")).output();
    assert!(matches!(run.code(), Some(126 | 139)), "{run}");
}

#[test]
fn interpreters_stop_at_their_stated_limit() {
    let t = scene!();
    t.put_program("loop", "#!./loop\n");
    let refused = t.sh(&format!("{CAPPED} $RUN -- ./loop")).exits(126);
    refused.complains("cannot run the interpreter ./loop");
}

#[test]
fn a_nested_policy_stops_at_its_stated_limits() {
    let t = scene!();
    let nested = |flags: String| t.sh(&format!("{CAPPED} $RUN -- $ANCHO run {flags} -- true"));
    let deep = |parts| format!("--deny {}", "/a".repeat(parts));
    let wide = |count| format!("--deny '/*{}' ", "a".repeat(3999)).repeat(count);
    for (within, beyond) in [(deep(127), deep(128)), (wide(16), wide(17))] {
        nested(within).succeeds();
        nested(beyond).exits(125).complains("too many or too long");
    }
}

/// ancho's memory in KiB, and its descriptors.
fn holdings(t: &Scene, ancho: &Running) -> (usize, usize) {
    let status = t.read(&format!("/proc/{}/status", ancho.pid()));
    let number = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
    };
    (number("RssAnon:"), number("FDSize:"))
}

fn prepare(t: &Scene) {
    t.define(
        "FLOOD",
        compile_with("flood", include_str!("flood.c"), &["-pthread"]).display(),
    );
    t.define(
        "DEEP",
        t.mkdir(&format!("$O{}", format!("/{:0250}", 0).repeat(8)))
            .display(),
    );
    assert_eq!(t.sh("echo | $FLOOD $DEEP 8").succeeds(), "16\n");
}

/// Each flood names 4 MB of new paths.
#[apply(each_engine)]
fn a_flood_of_calls_does_not_make_ancho_grow(t: &Scene) {
    prepare(t);
    let mut ancho = t.run("--explain -r $O -- $FLOOD $DEEP 1000").spawn();
    let mut flood = || {
        ancho.send("\n");
        assert_eq!(ancho.read_line(), "0");
        holdings(t, &ancho)
    };
    let (before, _, after) = (flood(), flood(), flood());
    assert!(after.0 < before.0 + 3000, "{before:?} grew to {after:?}");
    assert!(after.1 <= 256, "{after:?}");
}

#[apply(each_engine)]
fn a_flood_holds_off_no_timeout(t: &Scene) {
    prepare(t);
    let flags = "--timeout 200ms --log $H/log -r $O";
    let flood = t.run(&format!("{flags} -- $FLOOD $DEEP 1000000000000"));
    flood.input("\n").exits(124);
    let log = t.read("$H/log");
    assert!(log.lines().last().unwrap().contains(r#""exit_code":124"#));
}

const NEGATIVE: &str = "#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
int main(void) {
    struct sockaddr_in to = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    struct { struct cmsghdr head; int fd; } passed = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}, -7};
    struct msghdr message = {&to, sizeof to, 0, 0, &passed, sizeof passed};
    return !(sendmsg(-7, &message, 0) < 0 && errno == EBADF &&
             sendmsg(socket(AF_UNIX, SOCK_DGRAM, 0), &message, 0) < 0 && errno == EBADF);
}";

#[apply(each_engine)]
fn a_negative_descriptor_is_a_bad_one(t: &Scene) {
    t.define("NEGATIVE", compile("negative", NEGATIVE).display());
    t.command("$NEGATIVE").succeeds();
    t.run("--loopback -- $NEGATIVE").succeeds();
}
