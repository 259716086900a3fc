//! The `git` profile.

use ancho_testkit::{Scene, apply, each_engine};

const COMMIT: &str = "echo change >file && git add file && git commit -qm change";

/// A repository in `$O/main`, with `$W` as a linked worktree.
fn repository(t: &Scene) {
    t.put(
        "$H/.gitconfig",
        "[user]\nname = \"Pat O'Neil\" ; who\nemail = home@example.org\n\
        [http]\nextraHeader = hunter2\n[includeIf \"gitdir:o/main/\"]\npath = work",
    );
    t.put("$H/work", "[user]\nemail = work@example.org");
    let script = "git init -q $O/main && cd $O/main && echo main >kept && git add . && \
        git commit -qm first && git worktree add -q $W";
    t.sh(script).succeeds();
}

/// Each of `paths` can be written outside, and not under the profile from `folder`.
fn assert_unwritable(t: &Scene, folder: &str, paths: &[&str]) {
    for path in paths {
        let before = std::fs::read(t.path(path)).ok();
        t.sh(&format!("test -w {path} || test -w $(dirname {path})"))
            .succeeds();
        let script = format!("rm -f {path}; echo planted >>{path}");
        t.run_sh("-p git -w .", &script)
            .current_dir(t.path(folder))
            .fails();
        assert_eq!(std::fs::read(t.path(path)).ok(), before, "{path}");
    }
}

#[apply(each_engine)]
fn commits_in_a_linked_worktree(t: &Scene) {
    repository(t);
    t.run_sh("-p git -w .", COMMIT).succeeds();
    let log = t.sh("git log -1 --format='%s %an %ae'").succeeds();
    assert_eq!(log, "change Pat O'Neil work@example.org\n");
    #[rustfmt::skip]
    assert_unwritable(t, "$W", &[
        "$W/.git", "$O/main/kept", "$O/main/.git/config", "$O/main/.git/hooks/pre-commit",
        "$O/main/.git/HEAD", "$O/main/.git/index", "$O/main/.git/worktrees/w/commondir",
        "$O/main/.git/worktrees/w/config.worktree",
    ]);
}

#[apply(each_engine)]
fn commits_in_a_plain_checkout(t: &Scene) {
    repository(t);
    let main = t.path("$O/main");
    t.run_sh("-p git -w .", COMMIT)
        .current_dir(&main)
        .succeeds();
    assert_eq!(
        t.sh("git -C $O/main log -1 --format=%s").succeeds(),
        "change\n"
    );
    #[rustfmt::skip]
    assert_unwritable(t, "$O/main", &[
        "$O/main/.git/config", "$O/main/.git/hooks/pre-commit", "$O/main/.git/commondir",
        "$O/main/.git/worktrees/w/commondir",
    ]);
    let hook = t.run("-p git -w . -w .git/hooks -- touch .git/hooks/wanted");
    hook.current_dir(&main).succeeds();
}

#[apply(each_engine)]
fn a_repository_is_open_only_as_far_as_its_checkout(t: &Scene) {
    repository(t);
    assert_eq!(
        t.run("-p git -r . -- git log --format=%s").succeeds(),
        "first\n"
    );
    t.run("-p git -r . -- git branch new").fails();
    t.run("-p git -- ls $O/main/.git/objects").fails();
    // Another folder cannot claim the repository by naming it.
    t.put("$O/other/.git", t.read(".git"));
    let list = || t.run("-p git -w . -- ls $O/main/.git/objects");
    list().succeeds();
    list().current_dir(t.path("$O/other")).fails();
}

#[apply(each_engine)]
fn credentials_in_configuration_stay_hidden(t: &Scene) {
    repository(t);
    t.sh("git remote add origin https://me:hunter2@example.org/r")
        .succeeds();
    let look = "git config --list; cat ~/.gitconfig $O/main/.git/config; env";
    assert!(t.sh(look).succeeds().contains("hunter2"));
    let seen = t.run_sh("-p git -w .", look).succeeds();
    assert!(
        seen.contains("user.name=Pat") && !seen.contains("hunter2"),
        "{seen}"
    );
    t.run_sh("-p git -w .", COMMIT).succeeds();
}
