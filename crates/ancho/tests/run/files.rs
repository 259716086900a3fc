//! What `-r` and `-w` give, and that nothing else can be read, seen or changed.

use crate::support::*;

#[apply(each_engine_and_root)]
fn ungranted_files_cannot_be_read(t: &Scene) {
    under(t, "-w $W")
        .refuses(&at("$O", READS))
        .refuses(&["openat2 $O/file"]);
}

#[apply(each_engine_and_root)]
fn ungranted_files_cannot_be_looked_at(t: &Scene) {
    let trial = under(t, "-w $W").refuses(&at("$O", LOOKS));
    trial.refuses_if_possible("handle $O/file");
}

#[apply(each_engine_and_root)]
fn ungranted_files_cannot_be_changed(t: &Scene) {
    let past_landlock = [
        "flock $O/file",
        "fchmod_mode3 $O/file",
        "setflags_mode3 $O/file",
    ];
    under(t, "-w $W")
        .refuses(&at("$O", CHANGES))
        .refuses(&past_landlock);
}

#[apply(each_engine)]
fn errors_do_not_tell_which_ungranted_names_exist(t: &Scene) {
    reset(t);
    let mut session = Session::start(t, "-w $W");
    let acts = [
        "stat @",
        "read @",
        "stat @/below",
        "chdir @",
        "readlink @",
        "exec @",
    ];
    let changes = [
        "mkdir @",
        "create @",
        "unlink @",
        "rmdir @",
        "chmod @",
        "link @ $W/new",
    ];
    let detours = ["stat @/../../w/file", "rename $W/file @", "rename @ $W/new"];
    for act in acts.iter().chain(&changes).chain(&detours) {
        let answers = ["file", "dir", "link", "absent"]
            .map(|name| session.attempt(&act.replace('@', &format!("$O/{name}"))));
        assert!(
            answers.iter().all(|answer| *answer == answers[3]),
            "{act}: {answers:?}"
        );
    }
}

#[apply(each_engine)]
fn the_way_to_a_grant_shows_no_neighbours(t: &Scene) {
    reset(t);
    let listing = t
        .run_sh("-r $W -r $O/file", "ls -A $O $W/..; echo ended")
        .succeeds();
    for neighbour in ["home", "dir", "empty", "link"] {
        assert!(!listing.lines().any(|line| line == neighbour), "{listing}");
    }
}

#[apply(each_engine_and_root)]
fn a_write_beside_a_grant_fails_and_is_not_thrown_away(t: &Scene) {
    under(t, "-w $W -r $O/file").refuses(&[
        "create $O/new",
        "mkdir $O/new",
        "chmod $O",
        "utimes $W/..",
    ]);
    for folder in ["$H", "$W/..", "/", "/dev", "/etc", "/usr", "/var/tmp"] {
        t.run(&format!("-w $W -- $ACT create_unnamed {folder}"))
            .fails();
    }
}

#[apply(each_engine)]
fn the_working_directory_is_not_granted_by_itself(t: &Scene) {
    under(t, "").refuses(&[
        "read file",
        "stat file",
        "read dir/inner",
        "create new",
        "chmod .",
    ]);
    assert_eq!(t.run_sh("", "ls -A; true").succeeds(), "");
}

#[apply(each_engine)]
fn links_and_dot_dot_do_not_lead_out_of_a_grant(t: &Scene) {
    let doors = |t: &Scene| {
        link(t, "$O", "absolute");
        link(t, "../o", "relative");
        link(t, "$O/new", "dangling");
    };
    under(t, "-w $W").given(&doors).refuses(&[
        "read absolute/file",
        "read relative/file",
        "stat relative/file",
        "chmod absolute/file",
        "create relative/new",
        "read ../o/file",
        "read dir/../../o/file",
        "read_at $W ../o/file",
        "read /proc/self/root$O/file",
        "read /proc/self/cwd/../o/file",
        "link $O/file $W/new",
        "rename $O/file $W/new",
        "rename $W/file $O/new",
    ]);
    t.run_sh("-w $W", "echo planted >dangling").fails();
    assert!(!t.exists("$O/new"));
}

#[apply(each_engine_and_root)]
fn a_read_grant_allows_reading_and_looking(t: &Scene) {
    under(t, "-r $O")
        .allows(&at("$O", READS))
        .allows(&at("$O", LOOKS));
    t.put_program("$O/tool", "#!/bin/sh\necho ran\n");
    assert_eq!(
        t.run_sh("-r $O", "$O/tool; cat $O/file").succeeds(),
        "ran\ncontent"
    );
}

#[apply(each_engine_and_root)]
fn a_read_grant_allows_no_change_by_path(t: &Scene) {
    let past_landlock = ["fchmod_mode3 $O/file", "setflags_mode3 $O/file"];
    under(t, "-r $O")
        .refuses(&at("$O", CHANGES))
        .refuses(&past_landlock);
}

#[apply(each_engine_and_root)]
fn a_read_grant_allows_no_change_by_descriptor(t: &Scene) {
    under(t, "-r $O").refuses(&at("$O/file", DESCRIPTOR_CHANGES));
    under(t, "-r $O/file").refuses(&at("$O/file", DESCRIPTOR_CHANGES));
}

#[apply(each_engine)]
fn a_read_only_file_cannot_be_given_a_writable_name(t: &Scene) {
    under(t, "-w $W -r $O").refuses(&[
        "link $O/file $W/new",
        "link_through_proc $O/file $W/new",
        "rename $O/file $W/new",
        "exchange $O/file $W/file",
    ]);
}

#[apply(each_engine_and_root)]
fn a_file_on_standard_input_can_only_be_read(t: &Scene) {
    add_probe(t);
    let others = [
        "write_reopened @",
        "truncate /dev/stdin",
        "link_through_proc @ $W/new",
    ];
    for act in at("-", &[DESCRIPTOR_CHANGES, &others].concat()) {
        reset(t);
        t.sh(&format!("$ACT {act} <$O/file")).succeeds();
        for flags in ["-w $W", "-r $O"] {
            reset(t);
            let before = snapshot(&t.o);
            t.sh(&format!("$RUN {flags} -- $ACT {act} <$O/file"))
                .fails();
            assert_eq!(snapshot(&t.o), before, "{act} under {flags}");
        }
    }
    assert_eq!(t.sh("$RUN -- cat <$O/file").succeeds(), "content");
}

#[apply(each_engine_and_root)]
fn a_write_grant_allows_everything(t: &Scene) {
    under(t, "-w $W")
        .allows(&at("$W", READS))
        .allows(&at(".", CHANGES))
        .allows(&at("file", DESCRIPTOR_CHANGES));
}

#[apply(each_engine_and_lean)]
fn writes_land_as_they_would_outside(t: &Scene) {
    let script = "umask 027; mkdir -p a/b; echo text >a/b/f; ln a/b/f a/hard; ln -s b/f a/soft
        chmod 604 a/hard; setfattr -n user.k -v v a/hard; mkfifo a/fifo; mv a/b a/c
        touch -d 2001-02-03 a/c/f";
    let report = "find a -printf '%p %y %m %U %G %n %l\\n' | sort; stat -c %Y a/hard
        getfattr -d a/hard; cat a/c/f";
    t.sh(script).current_dir(&t.o).succeeds();
    t.run_sh("-w .", &format!("set -e; {script}")).succeeds();
    assert_eq!(
        t.sh(report).succeeds(),
        t.sh(report).current_dir(&t.o).succeeds()
    );
}

#[apply(each_engine)]
fn a_granted_file_does_not_bring_its_neighbours(t: &Scene) {
    under(t, "-w $O/file")
        .allows(&["read $O/file", "write $O/file", "truncate $O/file"])
        .refuses(&[
            "read $O/dir/inner",
            "stat $O/dir",
            "lstat $O/link",
            "unlink $O/link",
        ]);
}

#[apply(each_engine)]
fn a_grant_named_through_a_link_works_by_both_names(t: &Scene) {
    under(t, "-r $W/door")
        .given(&|t| link(t, "$O/dir", "door"))
        .allows(&["read $W/door/inner", "read $O/dir/inner"])
        .refuses(&["read $W/door/../file", "read $W/file"]);
}

#[apply(each_engine)]
fn a_grant_beneath_the_hosts_tmp_is_the_real_thing(t: &Scene) {
    let _folder = folder_in(t, "/tmp");
    t.put("$T/granted/in", "in");
    t.put("$T/hidden", "hidden");
    t.run_sh(
        "-w $T/granted",
        "cp $T/granted/in $T/granted/out && ! test -e $T/hidden",
    )
    .succeeds();
    assert_eq!(t.read("$T/granted/out"), "in");
}

#[apply(each_engine)]
fn the_private_tmp_lists_the_way_to_a_grant_beside_its_own_files(t: &Scene) {
    let (_hidden, _folder) = (folder_in(t, "/tmp"), folder_in(t, "/tmp"));
    t.put("$T/granted/in", "in");
    let script = "touch /tmp/own; find /tmp | grep -e ancho-test- -e own | sort";
    let listed = t.run_sh("-r $T/granted", script).succeeds();
    assert_eq!(
        listed,
        t.expand("$T\n$T/granted\n$T/granted/in\n/tmp/own\n")
    );
}

#[apply(each_engine)]
fn odd_names_are_granted_as_they_are(t: &Scene) {
    for name in [
        "two words",
        "a=b,c:d",
        "[glob]*",
        "line\nbreak",
        "ñandú",
        "back\\slash",
    ] {
        let folder = t.mkdir(&format!("$O/{name}"));
        let touch = t.run("-w").arg(&folder).args(["--", "touch"]);
        touch.arg(folder.join("made")).succeeds();
        assert!(folder.join("made").exists());
    }
}

#[apply(each_engine_and_root)]
fn the_most_specific_grant_decides(t: &Scene) {
    for flags in [
        "-w $W -r $W/kept -w $W/kept/dir",
        "-w $W/kept/dir -r $W/kept -w $W",
    ] {
        under(t, flags)
            .given(&|t| sample_tree(t, "kept"))
            .allows(&[
                "write file",
                "read kept/file",
                "write kept/dir/inner",
                "create kept/dir/new",
            ])
            .refuses(&["write kept/file", "create kept/new", "link kept/file new"]);
    }
}

#[apply(each_engine)]
fn a_read_grant_inside_a_write_grant_allows_no_change(t: &Scene) {
    under(t, "-w $W -r $W/kept")
        .given(&|t| sample_tree(t, "kept"))
        .refuses(&at("kept", CHANGES))
        .refuses(&at("kept/file", DESCRIPTOR_CHANGES));
    under(t, "-w $W -r $W/file").refuses(&[
        "unlink file",
        "rename dir/inner file",
        "rename file new",
    ]);
}

#[apply(each_engine)]
fn no_hook_can_be_planted_by_moving_its_folder_aside(t: &Scene) {
    let plant = "mkdir -p .git/hooks; echo planted >.git/hooks/pre-commit";
    for clear_the_way in [
        "mv .git .g2",
        "mv .git/hooks .git/h2",
        "rm -rf .git",
        "mkdir -p new/hooks; $ACT exchange new .git",
        "mv .git .g2; mkdir new; ln -s new .git",
    ] {
        add_probe(t);
        let script = format!("{clear_the_way}; {plant}");
        for confined in [false, true] {
            reset(t);
            t.put(".git/hooks/sample", "");
            match confined {
                true => t.run_sh("-w . -r .git/hooks", &script).fails(),
                false => t.sh(&script).exits(0),
            };
            assert_eq!(t.exists(".git/hooks/pre-commit"), !confined, "{script}");
        }
    }
}

#[apply(each_engine)]
fn a_grant_does_not_lift_ordinary_permissions(t: &Scene) {
    reset(t);
    t.sh("chmod 0 file dir").succeeds();
    let mut session = Session::start(t, "-w $W");
    for act in ["read file", "write file", "list dir", "stat dir/inner"] {
        assert_eq!(session.attempt(act), "EACCES", "{act}");
    }
}

#[cfg(target_arch = "x86_64")]
#[apply(each_engine)]
fn other_system_call_tables_are_closed(t: &Scene) {
    under(t, "-r $O").refuses_if_possible("chmod_i386 $O/file");
    assert_eq!(
        t.run("-w $W -- $ACT chmod_x32 file").fails().stdout,
        "ENOSYS\n"
    );
}

#[apply(each_engine)]
fn a_read_only_name_cannot_be_filled_once_it_is_removed_from_outside(t: &Scene) {
    reset(t);
    t.put("settings/list", "");
    // The pattern sends every change to the agent under each engine.
    let mut session = Session::start(t, "-w . -r file -r settings/list --deny **/.env");
    t.sh("rm -r file settings").succeeds();
    for act in [
        "create file",
        "mkdir file",
        "mkfifo file",
        "symlink dir/inner file",
        "link dir/inner file",
        "rename dir/inner file",
        "symlink dir settings",
        "rename dir settings",
    ] {
        assert!(!session.can(act), "{act}");
    }
    assert_eq!(t.list("."), ["dir", "empty", "link"]);
    assert!(session.can("link dir/inner other") && session.can("rename other another"));
}
