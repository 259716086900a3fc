//! `ancho-gzip` beside GNU gzip and bzip2, as an ordinary user.

use ancho_cap::Rights;
use ancho_testkit::{Host, Process, Scene, Signal, Variant, eventually, stage};

/// A scene with `$GZIP`, the file `text`, and a copy of that in `$O`.
fn scene() -> Scene {
    scene_on(Host::Native)
}

fn scene_on(host: Host) -> Scene {
    let t = Scene::with(Variant::AUTO.on(host), None);
    t.define("GZIP", stage(env!("CARGO_BIN_EXE_ancho-gzip")).display());
    t.sh("seq 40000 | tee $O/text >text").succeeds();
    t
}

#[test]
fn interoperates_with_gnu_gzip_both_ways() {
    for host in [Host::Native, Host::Container] {
        let t = scene_on(host);
        t.on_host("$GZIP text").succeeds();
        assert_eq!(t.list("."), ["text.gz"]);
        t.sh("gzip -d text.gz && cmp text $O/text && gzip text")
            .succeeds();
        t.on_host("$GZIP -d text").succeeds();
        assert_eq!(t.list("."), ["text"]);
        t.sh("cmp text $O/text").succeeds();
    }
}

#[test]
fn works_in_pipes_and_under_tar() {
    let t = scene();
    t.sh("cat text | $GZIP | gzip -d | gzip | $GZIP -d | cmp - text")
        .succeeds();
    assert_eq!(t.sh(": | $GZIP | $GZIP -d").succeeds(), "");
    t.sh("tar -I $GZIP -cf a.tgz text && $GZIP -d a.tgz")
        .succeeds();
    assert_eq!(t.sh("tar -tf a.tar").succeeds(), "text\n");
    assert_eq!(t.sh("echo plain | $GZIP -cdf").succeeds(), "plain\n");
    let cut = t.sh("gzip text && $GZIP -dc text.gz | head -1").exits(0);
    assert_eq!((&*cut.stdout, &*cut.stderr), ("1\n", ""));
}

#[test]
fn unpacks_bzip2_and_joined_members() {
    let t = scene();
    t.sh("bzip2 text && $GZIP -d text.bz2 && cmp text $O/text")
        .succeeds();
    for packer in ["gzip", "bzip2"] {
        let joined = format!("(echo a | {packer}; echo b | {packer}; head -c 9 /dev/zero)");
        assert_eq!(t.sh(&format!("{joined} | $GZIP -d")).succeeds(), "a\nb\n");
    }
}

#[test]
fn the_level_reaches_the_compartment() {
    let t = scene();
    let packed = |flags: &str| {
        t.sh(&format!("$GZIP -c {flags} text >out")).succeeds();
        std::fs::read(t.path("out")).unwrap()
    };
    let (fast, best) = (packed("-1"), packed("-9"));
    assert!(best.len() < fast.len());
    assert!(packed("-9 --fast") == fast && packed("-1 --best") == best);
    assert!(packed("") == packed("-6") && packed("") != fast);
}

#[test]
fn keeps_mode_time_and_name() {
    let t = scene();
    let status = |name: &str| t.command("stat -c '%a %Y'").arg(name).succeeds();
    t.sh("chmod 640 text && touch -d @1000000 text && $GZIP text")
        .succeeds();
    assert_eq!(status("text.gz"), "640 1000000\n");
    for unpacker in ["$GZIP", "gzip"] {
        t.sh(&format!("cp text.gz b.gz && {unpacker} -dN b.gz"))
            .succeeds();
        assert_eq!(status("text"), "640 1000000\n");
        t.sh("mv text $O").succeeds();
    }
    t.sh("$GZIP -nc $O/text >c.gz && gzip -dN c.gz && cmp c $O/text")
        .succeeds();
}

#[test]
fn a_stored_name_cannot_leave_the_folder_or_replace_the_archive() {
    let t = scene();
    let archive = |name: &str| {
        let mut bytes = Vec::new();
        let header = flate2::GzBuilder::new().filename(name);
        header
            .write(&mut bytes, Default::default())
            .finish()
            .unwrap();
        t.put("in/a.gz", bytes);
    };
    archive("../text");
    t.sh("$GZIP -dfN in/a.gz && cmp text $O/text").succeeds();
    assert_eq!(t.list("in"), ["text"]);
    archive("a.gz");
    t.sh("$GZIP -dfN in/a.gz")
        .exits(1)
        .complains("leave out -N");
    t.sh("gzip -t in/a.gz").succeeds();
}

#[test]
fn walks_tests_and_lists() {
    let t = scene();
    t.put("tree/deep/a b", "12345");
    t.sh("$GZIP -rk -S .x tree && $GZIP -rt -S .x tree")
        .succeeds();
    assert_eq!(t.list("tree/deep"), ["a b", "a b.x"]);
    let listed = t.sh("$GZIP -lq -S .x tree/deep/*.x").succeeds();
    assert_eq!(listed.split_whitespace().nth(1), Some("5"));
    t.sh("$GZIP -rdfv -S .x tree")
        .exits(0)
        .complains("-> tree/deep/a b");
    assert_eq!(t.list("tree/deep"), ["a b"]);
}

#[test]
fn leaves_alone_what_gzip_does() {
    let t = scene();
    t.put("text.gz", "older");
    t.sh("ln -s text soft && echo >one && ln one hard && mkfifo fifo && mkdir folder")
        .succeeds();
    let before = t.list(".");
    for (arguments, code, complaint) in [
        ("text", 2, "text.gz exists"),
        ("text.gz", 0, "already"),
        ("-d text", 2, "no suffix"),
        ("soft", 1, "symbolic link"),
        ("hard", 2, "hard links"),
        ("fifo", 2, "not a regular file"),
        ("folder", 2, "use -r"),
        ("missing", 1, "No such file"),
        ("-S '' text", 1, "cannot be empty"),
    ] {
        t.command(&format!("$GZIP {arguments}"))
            .exits(code)
            .complains(complaint);
        assert_eq!(t.list("."), before);
    }
    assert_eq!(t.read("text.gz"), "older");
    t.sh("$GZIP -f missing text").exits(1);
    t.sh("gzip -dc text.gz | cmp - $O/text").succeeds();
}

#[test]
fn bad_data_costs_neither_the_input_nor_an_older_output() {
    let t = scene();
    for damage in [
        "gzip <text | head -c 999",
        "bzip2 <text | head -c 999",
        "gzip <text | head -c -8; echo checksum",
        "echo plain",
        ":",
    ] {
        t.sh(&format!("({damage}) >text.gz")).succeeds();
        t.sh("$GZIP -df text.gz")
            .exits(1)
            .complains("error: text.gz: ");
        t.sh("$GZIP -t text.gz").exits(1);
        assert_eq!(t.list("."), ["text", "text.gz"]);
        t.sh("cmp text $O/text").succeeds();
    }
    t.sh("(echo a | gzip; echo more) >text.gz && $GZIP -df text.gz")
        .exits(2);
    assert!(t.read("text") == "a\n" && t.exists("text.gz"));
}

#[test]
fn a_failed_write_keeps_the_input() {
    let t = scene();
    t.sh("ulimit -c 0; ulimit -f 8; $GZIP text").exits(1);
    t.sh("$GZIP -c text >/dev/full")
        .exits(1)
        .complains("No space left");
    t.sh("chmod a-w . && $GZIP text")
        .exits(1)
        .complains("cannot write text.gz");
    assert_eq!(t.list("."), ["text"]);
    t.sh("cmp text $O/text").succeeds();
}

#[test]
fn the_compartment_holds_two_files_and_an_interruption_loses_nothing() {
    let t = scene();
    t.sh("truncate -s 64G large").succeeds();
    let running = t.command("$GZIP large").spawn();
    let mut confined = None;
    eventually("a compartment is at work", || {
        let family = Process::family(running.pid()).into_iter();
        let mut seen = family.filter_map(|process| ancho_cap::inspect(process.pid).ok());
        confined = seen.find(|process| process.sandboxed == Some(true));
        confined.is_some()
    });
    let held = confined.unwrap().descriptors.into_iter();
    let files = held.filter(|held| held.kind != "socket" && !held.target.starts_with("/dev/null"));
    let rights: Vec<_> = files.map(|file| file.limit.unwrap().rights()).collect();
    assert_eq!(rights, [Rights::READ, Rights::WRITE]);
    running.signal(Signal::TERM);
    assert_eq!(running.wait().code(), None);
    assert_eq!(t.list("."), ["large", "text"]);
}

#[test]
fn manual_page_has_every_flag() {
    let page = include_str!("../ancho-gzip.1").replace("\\-", "-");
    let help = scene().command("$GZIP --help").succeeds();
    let words = help.split([' ', ',', '\n']);
    let flags: Vec<_> = words.filter(|word| word.starts_with("--")).collect();
    assert!(flags.contains(&"--keep"), "{help}");
    for flag in flags {
        assert!(page.contains(flag), "{flag} is missing");
    }
}
