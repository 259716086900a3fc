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

#[apply(each_engine)]
fn a_compressor_fails_and_the_granted_file_stays(t: &Scene) {
    for tool in ["gzip", "xz", "bzip2"] {
        t.put("$O/notes", "text");
        t.command(&format!("{tool} -f $O/notes")).succeeds();
        assert!(!t.exists("$O/notes"));
        t.sh("rm $O/notes.*").succeeds();

        t.put("$O/notes", "text");
        let run = t.run(&format!("-w $O/notes -- {tool} $O/notes"));
        run.fails().complains("Permission denied");
        assert_eq!(t.list("$O"), ["notes"]);
        assert_eq!(t.read("$O/notes"), "text");
    }
}

#[apply(each_engine)]
fn an_ordinary_output_beside_it_is_refused_whatever_its_name(t: &Scene) {
    for name in ["template.html", "attempt", "report.html", "old-report"] {
        let script = format!("echo hi >$O/{name}");
        let run = t.run_sh("-w $O/report", &script);
        run.fails().complains("Permission denied");
        assert!(t.list("$O").is_empty(), "{name}");
        t.sh(&format!("{script}; rm $O/{name}")).succeeds();
    }
}

#[apply(each_engine)]
fn editors_and_other_savers_still_save(t: &Scene) {
    t.put("source", "[a]\n\tb = new\n");
    t.put(
        "save.py",
        "import os, sys, tempfile
with tempfile.NamedTemporaryFile('w', dir=os.path.dirname(sys.argv[1]), delete=False) as draft:
    draft.write(open('source').read())
os.replace(draft.name, sys.argv[1])",
    );
    for saver in [
        "sed -i s/old/new/ $O/notes",
        "perl -pi -e s/old/new/ $O/notes",
        "vi -u NONE -i NONE -N -e -s -c 'set writebackup' -c %s/old/new/ -c wq $O/notes",
        "python3 save.py $O/notes",
        "rsync -I source $O/notes",
        "git config -f $O/notes a.b new",
        "cat source >$O/notes.tmp && mv $O/notes.tmp $O/notes",
        "draft=$(mktemp $O/XXXXXX) && cat source >$draft && mv $draft $O/notes",
    ] {
        t.put("$O/notes", "[a]\n\tb = old\n");
        t.run_sh("-r . -w $O/notes", saver).succeeds();
        assert_eq!(t.read("$O/notes"), t.read("source"), "{saver}");
        assert_eq!(t.list("$O"), ["notes"], "{saver}");
    }
}

/// Runs `script`, which leaves one temporary file, and gives the text of the copy that is kept.
#[track_caller]
fn left_over(t: &Scene, script: &str) -> String {
    let run = t.run_sh("-w $O/notes", script);
    let output = run.env("TMPDIR", t.mkdir("kept")).output();
    assert!(!output.status.success(), "{output}");
    let kept = t.sh("find $W/kept -type f").succeeds();
    output.complains(kept.trim());
    t.read(kept.trim())
}

#[apply(each_engine)]
fn a_temporary_file_that_is_left_is_kept_and_fails_the_run(t: &Scene) {
    t.put("$O/notes.tmp", "the user's own");
    let script = "echo work >$O/notes.tmp; chmod 0 $O/notes.tmp";
    assert_eq!(left_over(t, script), "work\n");
    assert_eq!(t.list("$O"), ["notes.tmp"]);
    assert_eq!(t.read("$O/notes.tmp"), "the user's own");
}

#[apply(each_engine)]
fn the_granted_file_is_never_removed_in_favour_of_a_temporary(t: &Scene) {
    t.put("$O/notes", "text");
    let convert = "set -C; tr a-z A-Z <$O/notes >$O/NOTES; rm $O/notes; true";
    assert_eq!(left_over(t, convert), "TEXT");
    assert_eq!(t.read("$O/notes"), "text");
    t.run("-w $O/notes -- rm $O/notes").succeeds();
    assert!(t.list("$O").is_empty());
}

#[apply(each_engine_and_lean)]
fn a_name_that_does_not_exist_can_become_a_folder(t: &Scene) {
    let locking =
        "set -e; cd $O; mkdir s.json.lock; if mkdir s.json.lock 2>/dev/null; then exit 9; fi
        touch s.json.lock; echo saved >s.json; rmdir s.json.lock; echo file >s.json.lock";
    t.run_sh("-w $O/s.json -w $O/s.json.lock", locking)
        .succeeds();
    assert_eq!(
        t.read("$O/s.json") + &t.read("$O/s.json.lock"),
        "saved\nfile\n"
    );

    let building =
        "set -e; mkdir -p $O/out/bin; cd $O/out/bin; cp /bin/echo .; ./echo built >../log
        mv ../log ../done; ls ..; cat ../done; cd /; rm -r $O/out/bin";
    assert_eq!(
        t.run_sh("-w $O/out", building).succeeds(),
        "bin\ndone\nbuilt\n"
    );
    assert_eq!(t.list("$O/out"), ["done"]);
}

#[apply(each_engine)]
fn a_folder_that_the_program_makes_leads_to_no_neighbour(t: &Scene) {
    t.put("$O/secret", "secret");
    t.put("$O/folder/secret", "secret");
    let script = "mv $O/folder $O/out; mkdir $O/out $O/other; cd $O/out; ln -s ../secret link
        cat ../secret link; ln ../secret hard; echo >../new; echo >own.key; ls ..";
    assert_eq!(
        t.run_sh("-w $O/out --deny $O/**/*.key", script).succeeds(),
        "out\n"
    );
    assert_eq!(t.list("$O"), ["folder", "out", "secret"]);
    assert_eq!(t.list("$O/out"), ["link"]);
    under(t, "--append $O/new").refuses(&["mkdir $O/new"]);
}

#[apply(each_engine)]
fn a_folder_that_the_program_makes_cannot_widen_the_next_run(t: &Scene) {
    t.put(
        "p.toml",
        "write = [\"conf\"]\n[optional]\ninclude = [\"conf/more.toml\"]\n",
    );
    let script = "mkdir conf && echo >conf/more.toml";
    t.run_sh("-p p.toml", script).fails();
    assert!(!t.exists("conf/more.toml"));
    t.sh("mkdir -p conf; echo >conf/more.toml").succeeds();
}
