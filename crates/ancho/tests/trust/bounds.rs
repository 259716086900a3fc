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
fn a_program_that_needs_itself_under_many_names_is_refused() {
    let t = scene!();
    let spelling = |cut: usize| format!(".{}app", "/".repeat(4000 - cut));
    let names: Vec<String> = (0..2000).map(spelling).collect();
    t.put_program("app", needing("/bin/true", &names));
    let refused = t.sh(&format!("{CAPPED} $RUN -- ./app")).exits(125);
    refused.complains("cannot run ./app: the search for its libraries takes more than 64 MiB");
}

#[test]
fn libraries_and_tables_stop_at_their_stated_limits() {
    let t = scene!();
    let run = |names: Vec<String>| {
        t.put_program("app", needing("/bin/true", &names));
        t.sh(&format!("{CAPPED} $RUN -- ./app")).output()
    };
    // The loader is one of the libraries. The table also has `DT_STRTAB` and `DT_NULL`.
    let distinct: fn(usize) -> Vec<String> = |count| (1..count).map(|n| format!("/{n}")).collect();
    let repeated: fn(usize) -> Vec<String> = |count| vec!["/absent".to_owned(); count - 2];
    for (names, most, cause) in [
        (distinct, 2048, "more than 2048 libraries"),
        (repeated, 4096, "table of more than 64 KiB"),
    ] {
        // It is handed to the kernel, which cannot make sense of it.
        let within = run(names(most));
        assert!(matches!(within.code(), Some(126 | 139)), "{within}");
        let beyond = run(names(most + 1));
        assert_eq!(beyond.code(), Some(125), "{beyond}");
        beyond.complains(cause);
    }
}

#[test]
fn a_long_search_path_is_searched_to_its_end() {
    let t = scene!();
    t.put("lib.c", "int answer(void) { return 42; }");
    t.put(
        "app.c",
        "int answer(void); int main(void) { return answer(); }",
    );
    let absent: String = (0..600).map(|n| format!("/absent/{n}:")).collect();
    t.sh(&format!(
        "cc -shared -fPIC -o $O/libanswer.so lib.c && cc -o app app.c -L$O -lanswer -Wl,-rpath,{absent}$O"
    ))
    .succeeds();
    // The library is the user's own, so the program's header alone does not get it granted.
    let help = t.expand("add -r $O/libanswer.so");
    t.run("-- ./app").exits(125).complains(&help);
    t.run("-r $O/libanswer.so -- ./app").exits(42);
}

#[test]
fn nested_sandboxes_stop_at_their_stated_number() {
    let t = scene!();
    // Each says that it runs, and then waits on a FIFO that nobody writes.
    let script = "mkfifo /tmp/never /tmp/up; exec 3<>/tmp/never 4<>/tmp/up
        for run in $(seq 64); do
            $ANCHO run -- sh -c 'echo; read line' <&3 >&4 & read line <&4
        done; echo full; $ANCHO run -- true";
    let refused = t.run_sh("--nest -r $ANCHO", script).exits(125);
    assert_eq!(refused.stdout, "full\n");
    refused.complains("64 are running within this one");
}

#[test]
fn a_nested_request_stops_at_its_stated_size() {
    let t = scene!();
    let script = "word=$(printf %0100000d 0); for n in $(seq $1); do set -- \"$@\" $word; done
        exec $ANCHO run -- true \"$@\"";
    t.put("nest", t.expand(script));
    let nested = |words| {
        t.sh(&format!(
            "ulimit -s 65536; exec $RUN --nest -r $ANCHO -r nest -- sh nest {words}"
        ))
    };
    nested(41).succeeds();
    nested(42).exits(125).complains("exceed 4 MiB");
}

#[test]
fn interpreters_stop_at_their_stated_limit() {
    let t = scene!();
    t.put_program("loop", "#!./loop\n");
    let refused = t.sh(&format!("{CAPPED} $RUN -- ./loop")).exits(126);
    refused.complains("cannot run the interpreter ./loop: a script may go through 8");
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
