//! `--map INSIDE=OUTSIDE`: a personal view of the namespace.

use crate::support::*;

#[apply(each_engine)]
fn a_mapped_folder_is_readable_at_its_new_path_alone(t: &Scene) {
    under(t, "--map /data/set=$O")
        .allows(&at("/data/set", READS))
        .allows(&at("/data/set", LOOKS))
        .refuses(&["read $O/file", "stat $O/file"]);
    assert_eq!(
        t.run("--map /data/set=$O -- ls /data/set").succeeds(),
        "dir\nempty\nfile\nlink\n"
    );
}

#[apply(each_engine)]
fn a_mapped_folder_is_read_only_unless_granted(t: &Scene) {
    add_probe(t);
    for act in at("/data", CHANGES) {
        reset(t);
        let before = snapshot(&t.o);
        t.run(&format!("--map /data=$O -- $ACT {act}")).fails();
        assert_eq!(snapshot(&t.o), before, "{act}");
    }
    under(t, "--map /data=$O -w /data").allows(&at("/data", CHANGES));
    t.run_sh("--map /data=$O -w /data", "echo landed >/data/new")
        .succeeds();
    assert_eq!(t.read("$O/new"), "landed\n");
}

#[apply(each_engine)]
fn a_mapped_file_stands_in_for_a_real_one(t: &Scene) {
    reset(t);
    t.put(
        "$O/passwd",
        format!("somebody:x:{}:0::/:/bin/sh\n", t.user.uid),
    );
    assert_eq!(
        t.run("--map /etc/passwd=$O/passwd -- id -un").succeeds(),
        "somebody\n"
    );
    assert_eq!(
        t.run("-w . --map file=$O/dir/inner -- cat file link")
            .succeeds(),
        "innerinner"
    );
    assert_eq!(t.read("file"), "content");
}

#[apply(each_engine)]
fn a_map_into_a_writable_folder_leaves_no_placeholder(t: &Scene) {
    t.put("$O/file", "mapped");
    assert_eq!(
        t.run("-w . --map $W/new=$O/file -- cat new").succeeds(),
        "mapped"
    );
    assert!(t.list("$W").is_empty());
}

#[apply(each_engine)]
fn chdir_works_beneath_a_map(t: &Scene) {
    reset(t);
    let script =
        "set -e; cd -P /data/dir; /bin/pwd -P; cat inner ../file; cd -P ../..; /bin/pwd -P";
    assert_eq!(
        t.run_sh("--map /data=$O", script).succeeds(),
        "/data/dir\ninnercontent/\n"
    );
}

#[apply(each_engine)]
fn dot_dot_from_a_map_does_not_reach_the_real_parent(t: &Scene) {
    reset(t);
    let script = "cat /data/../file; cd /data && cat ../file /proc/self/cwd/../file";
    assert_eq!(t.run_sh("--map /data=$O/dir", script).fails().stdout, "");
}

#[apply(each_engine)]
fn execve_works_beneath_a_map(t: &Scene) {
    t.sh("cp /bin/echo $O/binary").succeeds();
    t.put_program("$O/script", "#!/bin/sh\necho script $1\n");
    let script = "set -e; /tools/binary a; /tools/script b; cd /tools; ./binary c; ./script d";
    assert_eq!(
        t.run_sh("--map /tools=$O", script).succeeds(),
        "a\nscript b\nc\nscript d\n"
    );
}

#[apply(each_engine)]
fn the_program_itself_may_lie_beneath_a_map(t: &Scene) {
    t.sh("cp /bin/echo $O/binary").succeeds();
    assert_eq!(
        t.run("--map /tools=$O -- /tools/binary ran").succeeds(),
        "ran\n"
    );
}

#[apply(each_engine)]
fn a_deny_holds_beneath_a_map_by_either_name(t: &Scene) {
    reset(t);
    for denied in ["/data/file", "$O/file", "**/file"] {
        let flags = format!("--map /data=$O --deny {denied}");
        assert_eq!(
            t.run_sh(&flags, "cat /data/dir/inner /data/file")
                .fails()
                .stdout,
            "inner",
            "{denied}"
        );
    }
}

/// `p/cur` leads to `p/v1`, `far` to `door/f`, and `door` to `real`, for which `stub` can stand in.
fn lay_links(t: &Scene) {
    t.sh("rm -rf p real stub door far; mkdir -p p/v1 real stub
        echo secret >p/v1/key; echo other >p/v1/other; echo real >real/f; echo stub >stub/f
        ln -s v1 p/cur; ln -s real door; ln -s door/f far")
        .succeeds();
}

#[apply(each_engine)]
fn a_deny_follows_the_links_that_the_sandbox_sees(t: &Scene) {
    lay_links(t);
    for (map, folder) in [("/m=p", "/m/cur"), ("door=p", "door/v1")] {
        let read = |flags: &str| {
            t.run(&format!(
                "--map {map} {flags} -- cat {folder}/other {folder}/key"
            ))
        };
        assert_eq!(read("").succeeds(), "other\nsecret\n");
        let denied = read(&format!("--deny {folder}/key")).fails();
        assert_eq!(denied.stdout, "other\n", "{map}");
    }
}

#[apply(each_engine)]
fn a_grant_that_leads_into_a_map_is_of_the_stand_in(t: &Scene) {
    for flags in [
        "door=stub -w door/f",
        "door=stub -w far",
        "real=stub -w far",
    ] {
        lay_links(t);
        let script = "echo new >door/f; echo new >real/f; true";
        t.run_sh(&format!("--map {flags}"), script).succeeds();
        let files = [t.read("stub/f"), t.read("real/f")];
        assert_eq!(files, ["new\n", "real\n"], "{flags}");
    }
}

#[apply(each_engine)]
fn a_map_over_a_link_stays_when_a_deny_or_a_grant_passes_the_link(t: &Scene) {
    lay_links(t);
    for flags in ["", "--deny door/*.key", "--deny door/key", "-r far"] {
        let script = "cat door/f; echo new >door/f";
        let run = t.run_sh(&format!("-w . --map door=stub {flags}"), script);
        assert_eq!(run.fails().stdout, "stub\n", "{flags}");
        assert_eq!(t.read("real/f"), "real\n");
    }
}

#[apply(each_engine)]
fn a_link_on_the_way_to_what_is_protected_cannot_be_replaced(t: &Scene) {
    let table = [
        ("-w p", "--deny p/cur/key", "p"),
        ("--map /m=p -w /m", "-r /m/cur", "/m"),
        ("--map /m=p -w /m", "-r p/cur", "/m"),
        ("--map /m=p -w /m", "--deny /m/cur/key", "/m"),
        ("--map /m=p -w /m", "--deny p/cur/k*", "/m"),
    ];
    for (writable, protection, folder) in table {
        let script = format!("cat {folder}/cur/other; rm {folder}/cur");
        lay_links(t);
        t.run_sh(writable, &script).succeeds();
        assert!(!t.exists("p/cur"));
        lay_links(t);
        let run = t.run_sh(&format!("{writable} {protection}"), &script);
        assert_eq!(run.fails().stdout, "other\n", "{protection}");
        assert!(t.path("p/cur").is_symlink(), "{protection}");
    }
}

#[apply(each_engine)]
fn a_map_of_the_root_shows_the_hosts_files_and_not_its_processes(t: &Scene) {
    t.put("$O/file", "content");
    let process = format!("proc/{}/cmdline", std::process::id());
    t.command(&format!("stat /{process}")).succeeds();
    for flags in ["--map /mnt=/", "-r / --map /mnt=/"] {
        let run = t.run_sh(flags, &format!("cat /mnt$O/file; stat /mnt/{process}"));
        assert_eq!(run.fails().stdout, "content", "{flags}");
    }
}

#[apply(each_engine)]
fn a_grant_lands_where_its_path_leads_in_the_sandbox(t: &Scene) {
    let table = [
        ("--map p=p", "p/deep/../f", "p/v1/f"),
        ("--map /m=p", "/m/within/f", "p/v1/f"),
        ("--map /m=p --map /m/v1=stub", "/m/cur/f", "stub/f"),
        ("--map door/f=p/f --map door=stub", "door/f", "p/f"),
        ("--map real/f/m=stub", "real/f/m/f", "stub/f"),
        ("-r . --map p=p", "by-way-of-p/f", "real/f"),
    ];
    for (flags, path, written) in table {
        lay_links(t);
        t.sh(
            "mkdir p/v1/sub; touch p/f p/v1/f; ln -s v1/sub p/deep; ln -s /m/v1 p/within
            ln -s ../real p/up; ln -sfn p/up by-way-of-p",
        )
        .succeeds();
        t.run_sh(&format!("{flags} -w {path}"), &format!("echo new >{path}"))
            .succeeds();
        let changed = t.sh("grep -rlx new p real stub").succeeds();
        assert_eq!(changed.trim(), written, "{flags}");
    }
}

#[apply(each_engine)]
fn a_grant_of_a_link_out_of_a_map_is_refused(t: &Scene) {
    lay_links(t);
    t.sh("ln -s $W/real p/out").succeeds();
    t.run("-r p/out -- cat p/out/f").succeeds();
    for flags in [
        "/m=p -r /m/out",
        "door=p -r door/out",
        "/m=p --map real=stub -w /m/out",
    ] {
        let refused = t.run(&format!("--map {flags} -- true")).exits(125);
        refused.complains("a link out of its map");
    }
}

#[apply(each_engine)]
fn a_deny_by_a_mapped_name_holds_under_the_files_other_names(t: &Scene) {
    lay_links(t);
    for name in ["p", "/n"] {
        let read = |flags: &str| {
            t.run(&format!(
                "-r p --map /m=p --map /n=p {flags} -- cat {name}/v1/other {name}/v1/key"
            ))
        };
        assert_eq!(read("").succeeds(), "other\nsecret\n");
        assert_eq!(read("--deny /m/v1/key").fails().stdout, "other\n");
    }
}
