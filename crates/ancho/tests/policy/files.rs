//! What a policy file gives.

use ancho_testkit::{Scene, apply, each_engine, scene};

#[apply(each_engine)]
fn relative_paths_start_at_the_files_folder(t: &Scene) {
    t.put("$O/p.toml", "read = ['data']\nwrite = ['out']");
    t.put("$O/data/a", "granted");
    t.put("$O/secret", "hidden");
    t.mkdir("$O/out");
    t.run("-p $O/p.toml -- cp $O/data/a $O/out/a").succeeds();
    assert_eq!(t.read("$O/out/a"), "granted");
    assert_eq!(t.sh("cat $O/secret").succeeds(), "hidden");
    assert_eq!(t.run("-p $O/p.toml -- cat $O/secret").fails().stdout, "");
}

#[apply(each_engine)]
fn a_missing_path_starts_nothing_unless_it_is_optional(t: &Scene) {
    t.put("p.toml", "write = ['.']\nread = ['absent']");
    let refused = t.run("-p p.toml -- touch marker").exits(125);
    refused.complains("p.toml:2: cannot grant absent");
    assert!(!t.exists("marker"));
    t.put(
        "p.toml",
        "write = ['.']\n[optional]\nread = ['absent', '$UNSET/x']",
    );
    t.run("-p p.toml -- touch marker").succeeds();
    assert!(t.exists("marker"));
}

#[apply(each_engine)]
fn denying_part_of_a_profile_holds_from_any_folder(t: &Scene) {
    t.put("$H/.cargo/registry/open", "open");
    t.put("$H/.cargo/registry/private/a", "private");
    t.put(
        "$O/p.toml",
        "include = ['rust']\ndeny = ['~/.cargo/registry/private']",
    );
    let cat = "cat $H/.cargo/registry/open $H/.cargo/registry/private/a";
    assert_eq!(t.run_sh("-p rust", cat).succeeds(), "openprivate");
    for folder in [&t.w, &t.home] {
        let run = t.run_sh("-p $O/p.toml", cat).current_dir(folder);
        assert_eq!(run.fails().stdout, "open");
    }
}

#[test]
fn flags_override_a_file_which_overrides_what_it_includes() {
    let t = scene!();
    t.put(
        "base.toml",
        "write = '.'\nenv = ['A=base', 'B=base', 'C=base']\n[limits]\ntimeout = '1ms'",
    );
    t.put(
        "p.toml",
        "include = 'base.toml'\nenv = ['A=first', 'A=own', 'B=own']\ntimeout = 50",
    );
    let said = t.run_sh(
        "-p p.toml --env B=flag",
        "sleep 0.1; touch made; echo $A $B $C",
    );
    assert_eq!(said.succeeds(), "own flag base\n");
    assert!(t.exists("made"));
    t.run("-p p.toml -r . -- touch other").fails();
    assert!(!t.exists("other"));
    t.run("-p p.toml --timeout 50ms -- sleep 30").exits(124);
    t.run("-p p.toml -p base.toml -- sleep 30").exits(124);
}

#[test]
fn variables_are_filled_in() {
    let t = scene!();
    t.put(
        "p.toml",
        "env = ['X=~/a:$SET:${SET}b:${UNSET:-~/c}:$$SET', 'SET']",
    );
    let run = t.run("-p p.toml -- printenv X SET").env("SET", "s");
    let home = t.home.display();
    assert_eq!(run.succeeds(), format!("{home}/a:s:sb:{home}/c:$SET\ns\n"));
}

#[test]
fn a_file_can_ask_for_a_log_a_report_and_an_explanation() {
    let t = scene!();
    t.put("$O/secret", "hidden");
    t.put(
        "sub/p.toml",
        "log = 'log'\nreport = 'report'\nexplain = true",
    );
    t.run("-p sub/p.toml -- cat $O/secret")
        .fails()
        .complains("-r ");
    assert!(t.read("sub/log").contains("secret"));
    assert!(t.read("sub/report").contains("exited"));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let t = scene!();
    t.mkdir("data");
    for text in [
        "# c\nread = [\n'data',\n]\n",
        "# c\n{ +lookup, +read }\ndata\n",
    ] {
        t.put("p", text);
        let clean = t.ancho("check p").succeeds();
        assert!(clean.contains("/w/data"), "{clean}");
        t.put("p", format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(t.ancho("check p").succeeds(), clean);
    }
}

#[test]
fn a_pasted_character_that_only_looks_right_is_named() {
    let t = scene!();
    for (line, named) in [
        ("read\u{a0}= ['.']", "a special space, U+00A0"),
        ("read = ['.',\u{202f}'/usr']", "a special space, U+202F"),
        ("read = [“.”]", "a curly quote, U+201C"),
        ("read = ['.']\u{200b}", "an invisible character, U+200B"),
        ("```toml", "a Markdown fence"),
        ("bare = true\rnest = true", "a lone carriage return"),
        ("read = [é]", "a policy is TOML"),
    ] {
        t.put("p", format!("# “quoted”\nversion = 1\n{line}\n"));
        t.ancho("check p")
            .exits(125)
            .complains("p:3")
            .complains(named);
    }
}

#[test]
fn a_comment_in_shills_format_may_be_indented() {
    let t = scene!();
    t.put("p", "{ +lookup, +read }\n.\n");
    let clean = t.ancho("check p").succeeds();
    t.put("p", "  # one\n{ +lookup, +read }\n  # two\n.\n");
    assert_eq!(t.ancho("check p").succeeds(), clean);
}

#[test]
fn a_file_cannot_stand_in_for_a_profile() {
    let t = scene!();
    t.put("$O/secret", "hidden");
    t.put("c", "read = '../o'");
    assert_eq!(t.run("-p ./c -- cat $O/secret").succeeds(), "hidden");
    t.run("-p c -- cat $O/secret").fails();
}

#[apply(each_engine)]
fn shills_format_gives_exactly_its_privileges(t: &Scene) {
    t.put("notes/a b", "note");
    let sets = "# comment\n{ +lookup { +read, +stat }, +content }\nnotes\n";
    t.put(
        "p",
        format!("{sets}{{ +write, +append, +stat }}\n&stdout\n"),
    );
    assert_eq!(t.run("-p p -- cat 'notes/a b'").succeeds(), "note");
    assert_eq!(t.run("-p p -- cat p").fails().stdout, "");
    t.run("-p p -- rm -f 'notes/a b'").fails();
    assert!(t.exists("notes/a b"));
}
