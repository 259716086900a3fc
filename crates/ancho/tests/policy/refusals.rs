//! Policies that are wrong, or too large.

use ancho_testkit::scene;

#[test]
fn a_fault_is_named_with_its_line_and_a_remedy() {
    let t = scene!();
    t.mkdir("build");
    #[rustfmt::skip]
    let faults = [
        ("wirte = ['.']", "unknown key `wirte`", "did you mean `write`?"),
        ("keep_fd = 3", "unknown key `keep_fd`", "`keep-fd`"),
        ("limits.read = 'a'", "does not belong under [limits]", "above the first"),
        ("version = 2", "unknown version 2", "version = 1"),
        ("read = [1]", "found an integer", "a string"),
        ("read = ['bulid']", "cannot grant bulid", "did you mean build?"),
        ("read = ['$UNSET/']", "$UNSET has no value", "[optional]"),
        ("read = ['']", "the path is empty", "write ."),
        ("read = src", "", "TOML"),
        ("engine = 'veiw'", "unknown engine", "`view`"),
        ("bare = 'yes'", "found a string", "true or false"),
        ("timeout = 'soon'", "not a time", "10s"),
        ("memory = 'lots'", "not a size", "256M"),
        ("connect = ['example.org:99999']", "not a port", "65535"),
        ("grant = ['.=+raed']", "unknown privilege", "`read`"),
        ("include = ['pyton']", "no such file or profile", "`python`"),
        ("include = ['p']", "includes itself", "remove"),
        ("\"a\\u001b[2J\" = 1", "a\\u{1b}[2J", "write one of"),
        ("{ +raed }", "unknown privilege", "`read`"),
        ("{ +read, +read }", "listed twice", "write a set"),
        ("{ +read", "no closing", "write a set"),
    ];
    for (line, cause, help) in faults {
        t.put("p", format!("# a comment\n{line}\n"));
        let refused = t.run("-p p -w . -- touch marker").exits(125);
        refused
            .complains("error: p:2: ")
            .complains(cause)
            .complains(help);
        assert_eq!(t.ancho("check p").exits(125).stderr, refused.stderr);
    }
    assert!(!t.exists("marker"));
}

#[test]
fn size_and_depth_are_bounded() {
    let t = scene!();
    t.ancho("check /dev/zero").exits(125).complains("1 MiB");
    t.put("p", format!("read = {}", "[".repeat(100_000)));
    t.ancho("check p").exits(125).complains("p:1");
    t.put(
        "p",
        format!("read = '{}{}'", "${A:-".repeat(99), "}".repeat(99)),
    );
    t.ancho("check p").exits(125).complains("8 deep");
    t.put("q", "");
    t.put("p", format!("include = [{}]", "'q',".repeat(64)));
    t.ancho("check p").exits(125).complains("64 files");
    for depth in 0..17 {
        t.put(&format!("p{depth}"), format!("include = 'p{}'", depth + 1));
    }
    t.put("p17", "");
    t.ancho("check p1").succeeds();
    t.ancho("check p0").exits(125).complains("16 deep");
}

#[test]
fn paths_and_patterns_are_bounded() {
    let t = scene!();
    let check = |text: String| {
        t.put("p", text);
        t.sh("ulimit -t 20 -v 2000000; exec $ANCHO check p")
    };
    let deny = |length| format!("deny = '{}'", "?".repeat(length));
    check(deny(4095)).succeeds();
    let deep = "a/".repeat(400_000);
    for text in [
        deny(4096),
        deny(500_000),
        format!("deny = '{deep}'"),
        format!("optional.read = '{deep}'"),
        format!("{{ +read }}\n{deep}"),
    ] {
        check(text).exits(125).complains("longer than 4095 bytes");
    }
    let many = |count| format!("deny = [{}]", "'**/*.private-key',".repeat(count));
    check(many(1024)).succeeds();
    for count in [1025, 50_000] {
        check(many(count)).exits(125).complains("16 KiB");
    }
}

#[test]
fn the_cost_of_a_whole_policy_is_bounded() {
    let t = scene!();
    let list = |key: &str, item: &str, count| format!("{key} = [{}]", item.repeat(count));
    t.put("half", list("listen", "1,", 33_000));
    t.put(
        "wide",
        list("deny", &format!("'*{}',", "a".repeat(3999)), 4),
    );
    for number in 0..4 {
        std::os::unix::fs::symlink(".", t.path(&format!("loop{number}"))).unwrap();
    }
    for (text, bound) in [
        (list("include", "'half',", 2), "65,536 values"),
        (
            format!("{{ +read }}\n{}", ".\n".repeat(66_000)),
            "65,536 values",
        ),
        (format!("env = 'A={}'", "$LONG".repeat(200)), "16 MiB"),
        (
            list("read", &format!("'{}',", "a/".repeat(2000)), 132),
            "262,144 names",
        ),
        (list("include", "'wide',", 5), "64 KiB"),
        (list("rules", "{ path = 'a{999}{33}' },", 99), "64 MiB"),
        (list("when", "{ readable = '.' },", 1025), "1,024 finders"),
        (list("read", "'${real:.}',", 1025), "1,024 finders"),
        (
            format!("read = '${{absent:.{}/x}}'", "/*".repeat(12)),
            "65,536 names",
        ),
    ] {
        t.put("p", text);
        let check = t.sh("ulimit -t 20 -v 2000000; exec $ANCHO check p");
        check
            .env("LONG", "a".repeat(100_000))
            .exits(125)
            .complains(bound);
    }
}
