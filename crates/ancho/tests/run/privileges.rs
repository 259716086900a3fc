//! `--grant`: each privilege allows its act, nothing else does, and `with {...}` derives.

use ancho_policy::Rights;

use crate::support::*;

/// What any program needs to find its way.
const FINDING: &str = "+lookup,+stat";

/// Asserts that `act` works given `needs`, and fails given every privilege but `withheld`.
#[track_caller]
fn assert_needs(t: &Scene, withheld: &str, needs: &str, act: &str) {
    let tool = |t: &Scene| drop(t.command("cp /bin/true tool").succeeds());
    let prepare: &dyn Fn(&Scene) = if act.contains("tool") { &tool } else { &|_| () };
    let named = |names: &str| -> Rights {
        let names = names.split([',', '+']).filter(|name| !name.is_empty());
        names
            .map(|name| Rights::from_privilege(name).unwrap())
            .collect()
    };
    let enough = named(FINDING) | named(needs) | named(withheld);
    under(t, &format!("--grant $W={enough}"))
        .given(prepare)
        .allows(&[act]);

    // A rename may be made of a link and an unlink, so those must go too.
    let detour = if act.starts_with("rename") {
        named("+link,+add-link,+unlink-file")
    } else {
        Rights::empty()
    };
    let too_few = Rights::READ_WRITE - named(withheld) - detour;
    under(t, &format!("--grant $W={too_few}"))
        .given(prepare)
        .refuses(&[act]);
}

/// One test for each row: the privilege, what else its act needs, and the act.
macro_rules! privileges {
    ($($test:ident: $privilege:literal, $needs:literal, $act:literal;)+) => {$(
        #[apply(each_engine)]
        fn $test(t: &Scene) {
            assert_needs(t, $privilege, $needs, $act);
        }
    )+};
}

privileges! {
    read:           "+read",           "",                        "read file";
    write:          "+write",          "+append",                 "write file";
    write_append:   "+append",         "+write",                  "write file";
    truncate:       "+write",          "+append",                 "truncate file";
    append:         "+append",         "",                        "append file";
    stat:           "+stat",           "",                        "stat file";
    exec:           "+exec",           "+read",                   "exec ./tool";
    hard_link:      "+link",           "+add-link",               "link file new";
    unlink:         "+unlink",         "+unlink-file",            "unlink file";
    rename:         "+rename",         "+rename-from,+rename-to", "rename file new";
    chmod:          "+chmod",          "",                        "chmod file";
    fchmod:         "+chmod",          "+read",                   "fchmod file";
    chown:          "+chown",          "",                        "chown file";
    chtimes:        "+chtimes",        "",                        "utimes file";
    chflags:        "+chflags",        "+read",                   "setflags file";
    read_extattr:   "+read-extattr",   "",                        "getxattr file";
    list_extattr:   "+read-extattr",   "",                        "listxattr file";
    write_extattr:  "+write-extattr",  "",                        "setxattr file";
    remove_extattr: "+write-extattr",  "",                        "removexattr file";
    lookup:         "+lookup",         "+read",                   "read dir/inner";
    contents:       "+contents",       "",                        "list dir";
    create_file:    "+create-file",    "+write,+append",          "create new";
    create_dir:     "+create-dir",     "",                        "mkdir new";
    add_link:       "+add-link",       "+link",                   "link file new";
    add_symlink:    "+add-symlink",    "",                        "symlink file new";
    read_symlink:   "+read-symlink",   "",                        "readlink link";
    follow_symlink: "+read-symlink",   "+read",                   "read link";
    unlink_file:    "+unlink-file",    "+unlink",                 "unlink file";
    unlink_dir:     "+unlink-dir",     "+unlink",                 "rmdir empty";
    unlink_symlink: "+unlink-symlink", "",                        "unlink link";
    rename_from:    "+rename-from",    "+rename,+rename-to",      "rename file new";
    rename_to:      "+rename-to",      "+rename,+rename-from",    "rename file new";
    chdir:          "+chdir",          "",                        "chdir dir";
}

#[apply(each_engine_as_root)]
fn chroot_takes_a_capability_that_no_grant_gives(t: &Scene) {
    under(t, "--grant $W=+lookup,+stat,+chdir,+chroot").refuses(&["chroot dir"]);
}

#[apply(each_engine)]
fn lookup_with_reaches_one_level(t: &Scene) {
    under(t, "--grant '$O=+lookup with {+read}'")
        .allows(&["read $O/file"])
        .refuses(&["read $O/dir/inner", "list $O", "write $O/file"]);
}

#[apply(each_engine)]
fn lookup_with_nests(t: &Scene) {
    under(
        t,
        "--grant '$O=+contents,+lookup with {+stat,+lookup with {+read}}'",
    )
    .allows(&["list $O", "stat $O/file", "read $O/dir/inner"])
    .refuses(&["read $O/file", "list $O/dir"]);
}

#[apply(each_engine)]
fn a_program_may_create_files_and_use_only_those(t: &Scene) {
    let flags = "--grant '$O=+lookup with {},+create-file with {+read,+write,+append,+stat,+unlink},+unlink-file'";
    under(t, flags).refuses(&[
        "read $O/file",
        "write $O/file",
        "open_truncating $O/file",
        "unlink $O/file",
        "list $O",
        "mkdir $O/new",
    ]);
    let script = "echo one >$O/kept; echo two >>$O/kept; cat $O/kept; echo >$O/gone; rm $O/gone
        echo lost >$O/file; chmod 600 $O/kept";
    assert_eq!(t.run_sh(flags, script).fails().stdout, "one\ntwo\n");
    assert_eq!(
        (&*t.read("$O/kept"), &*t.read("$O/file")),
        ("one\ntwo\n", "content")
    );
    assert!(!t.exists("$O/gone"));
    // The file was made by another run.
    t.run(&format!("{flags} -- cat $O/kept")).fails();
}

#[apply(each_engine)]
fn a_file_put_in_place_of_a_created_one_is_not_the_programs(t: &Scene) {
    let flags = "--grant '$O=+lookup with {},+create-file with {+read,+write,+append}'";
    let mut session = Session::start(t, flags);
    assert!(session.can("create $O/name") && session.can("read $O/name"));
    t.sh("rm $O/name; echo secret >$O/name").succeeds();
    assert!(!session.can("read $O/name"));
}

#[apply(each_engine)]
fn a_created_folder_passes_its_privileges_on(t: &Scene) {
    let inside = "+lookup,+stat,+contents,+create-file,+read,+write,+append";
    let flags = format!("--grant '$O=+lookup with {{}},+create-dir with {{{inside}}}'");
    under(t, &flags).refuses(&["create $O/dir/new", "create $O/new", "read $O/dir/inner"]);
    let script = "mkdir $O/own && echo text >$O/own/file && ls $O/own && cat $O/own/file";
    assert_eq!(t.run_sh(&flags, script).succeeds(), "file\ntext\n");
}
