//! `-w FILE` grants one file, even if it does not exist yet or is saved by rename.

use crate::support::*;

#[apply(each_engine_and_lean)]
fn a_report_that_does_not_exist_yet_can_be_written(t: &Scene) {
    let script = "test ! -e $O/report && echo text >$O/report && cat $O/report";
    assert_eq!(t.run_sh("-w $O/report", script).succeeds(), "text\n");
    assert_eq!(t.read("$O/report"), "text\n");
}

#[apply(each_engine_and_lean)]
fn no_file_appears_unless_the_program_makes_it(t: &Scene) {
    t.run("-w $O/report -- true").succeeds();
    assert!(t.list("$O").is_empty());
}

#[apply(each_engine)]
fn its_neighbours_stay_hidden_and_unchanged(t: &Scene) {
    let changes = [
        "write $O/file",
        "chmod $O/file",
        "unlink $O/file",
        "rmdir $O/empty",
        "chmod $O",
    ];
    let thefts = ["rename $O/file $O/report", "link $O/file $O/report"];
    under(t, "-w $O/report")
        .refuses(&[
            "read $O/file",
            "stat $O/file",
            "read $O/dir/inner",
            "lstat $O/link",
        ])
        .refuses(&changes)
        .refuses(&thefts);
    let script = "ls -A $O; ln -s file $O/report; cat $O/report; true";
    assert_eq!(t.run_sh("-w $O/report", script).succeeds(), "");
}

#[apply(each_engine)]
fn one_file_can_be_saved_by_rename(t: &Scene) {
    t.put("$O/neighbour", "neighbour");
    for text in ["made", "replaced"] {
        let script = format!(
            "draft=$(mktemp $O/.report.XXXXXX) && echo {text} >$draft && mv $draft $O/report"
        );
        t.run_sh("-w $O/report", &script).succeeds();
        assert_eq!(t.read("$O/report"), format!("{text}\n"));
    }
    t.run("-w $O/report -- sed -i s/replaced/edited/ $O/report")
        .succeeds();
    assert_eq!(t.read("$O/report"), "edited\n");
    assert_eq!(t.list("$O"), ["neighbour", "report"]);
}

#[apply(each_engine)]
fn a_draft_cannot_replace_a_neighbour_or_stay_behind(t: &Scene) {
    t.put("$O/neighbour", "neighbour");
    let script = "echo planted >$O/draft; mv $O/draft $O/neighbour; echo planted >$O/neighbour";
    t.run_sh("-w $O/report", &format!("{script}; true"))
        .succeeds();
    assert_eq!(t.read("$O/neighbour"), "neighbour");
    assert_eq!(t.list("$O"), ["neighbour"]);
    t.sh(script).succeeds();
    assert_eq!(t.read("$O/neighbour"), "planted\n");
}
