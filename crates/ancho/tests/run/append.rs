//! `--append`: adding to the end of a file, and nothing else.

use crate::support::*;

#[apply(each_engine_and_lean)]
fn appended_text_lands_at_the_end(t: &Scene) {
    t.put("$O/log", "first\n");
    t.run_sh(
        "--append $O/log",
        "echo second >>$O/log && echo third | tee -a $O/log",
    )
    .succeeds();
    assert_eq!(t.read("$O/log"), "first\nsecond\nthird\n");
}

#[apply(each_engine_and_lean)]
fn nothing_else_can_be_done_to_the_file(t: &Scene) {
    let acts = [
        "read @",
        "write @",
        "truncate @",
        "open_truncating @",
        "write_mapped @",
        "chmod @",
        "utimes @",
        "unlink @",
        "link @ $W/new",
        "rename @ $W/new",
        "rename $W/dir/inner @",
    ];
    under(t, "-w $W --append $O/file").refuses(&at("$O/file", &acts));
    under(t, "-w $W --append $W/file").refuses(&at("$W/file", &acts[1..]));
}

#[apply(each_engine_and_lean)]
fn an_appending_descriptor_cannot_be_turned_to_overwriting(t: &Scene) {
    let acts = [
        "append_cleared @",
        "append_truncated @",
        "append_punched @",
        "append_reopened @",
    ];
    for (flags, file) in [
        ("--append $O/file", "$O/file"),
        ("-w . --append file", "file"),
    ] {
        under(t, flags).refuses(&at(file, &acts));
        under(t, flags).refuses_if_possible(&format!("append_overridden {file}"));
    }
}

#[apply(each_engine)]
fn other_files_keep_their_ordinary_ways(t: &Scene) {
    let acts = [
        "append_cleared file",
        "append_truncated file",
        "append_punched file",
    ];
    under(t, "-w . --append $O/file").allows(&acts);
}

#[apply(each_engine)]
fn a_log_that_does_not_exist_yet_is_made(t: &Scene) {
    t.run_sh("--append $O/log", "echo first >>$O/log")
        .succeeds();
    assert_eq!(t.read("$O/log"), "first\n");
}
