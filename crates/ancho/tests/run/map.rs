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
