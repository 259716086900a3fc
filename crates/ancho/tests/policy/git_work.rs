//! Under the `git` profile, everyday work gives what it gives outside.

use ancho_testkit::{Scene, apply, each_engine, scene};

const PROFILE: &str = "-p git -w .";

/// Makes `$W` a repository with one commit, and then runs `setup` in it.
pub fn repository(t: &Scene, setup: &str) {
    let settings = "[user]\nname = Pat\nemail = pat@example.org\n[init]\ndefaultBranch = main\n\
        [protocol \"file\"]\nallow = always\n";
    t.put("$H/.gitconfig", settings);
    t.put("src/file", "first\n");
    t.put("top", "first\n");
    let first = "git init -q; git add .; git commit -qm first";
    t.sh(&format!("set -e; {first}; {setup}")).succeeds();
}

/// Runs `script`, which must succeed without a word from git or from ancho.
#[track_caller]
fn works(t: &Scene, flags: &str, folder: &str, script: &str) -> String {
    let run = t.run_sh(flags, &format!("set -e; {script}"));
    let output = run.current_dir(t.path(folder)).exits(0);
    assert_eq!(output.stderr, "", "{script}");
    output.stdout
}

const WITH_REMOTES: &str = "git remote add up $O/remote.git; git push -qu up main
    git branch -m trunk; git remote rename up origin; git checkout -qb topic --track origin/main
    git branch -q gone --track origin/main; git branch -qd gone
    git remote add other https://example.org/r; git remote remove other
    git config user.name 'Sam \"S\" #1'; git config --local --list | sort";

#[apply(each_engine)]
fn remotes_and_upstreams_are_set_as_outside(t: &Scene) {
    repository(
        t,
        "git init -q --bare $O/remote.git; echo '# mine' >>.git/config; cp -a . $O/copy",
    );
    let inside = works(t, "-p git -w . -w $O/remote.git", "$W", WITH_REMOTES);
    let outside = t.sh(&format!("set -e; cd $O/copy; {WITH_REMOTES}"));
    assert_eq!(inside, outside.succeeds());
    assert!(inside.contains("branch.trunk.remote=origin"), "{inside}");
    assert_eq!(t.sh("git config --local --list | sort").succeeds(), inside);
    assert!(t.read(".git/config").contains("# mine"));
    assert_eq!(t.sh("ls .git | grep config").succeeds(), "config\n");
}

#[apply(each_engine)]
fn submodules_are_added_updated_committed_in_and_removed(t: &Scene) {
    repository(t, "git clone -q . $O/library");
    let flags = "-p git -w . -r $O/library";
    let add = "git submodule -q add $O/library lib/one; git submodule -q add $O/library two
        git commit -qm submodules";
    works(t, flags, "$W", add);
    let moves =
        "git mv top lib/top; git mv lib/top top; git mv two lib/two; git -C lib/two status -s
        git mv lib/two two";
    works(t, flags, "$W", moves);
    let commit = "cd lib/one; git checkout -qb topic --track origin/main; echo new >top
        git commit -qam new; cd ../..; git commit -qam bump; git submodule -q update --init";
    works(t, flags, "$W", commit);
    let seen = t.sh("git status -s; git -C lib/one log -1 --format=%s @{u}..");
    assert_eq!(seen.succeeds(), "new\n");
    works(t, flags, "$W", "git submodule -q deinit two");
    assert!(t.list("two").is_empty());
    works(t, flags, "$W", "git submodule -q update --init two");
    assert_eq!(t.read("two/top"), "first\n");

    t.sh("git reset -q --hard HEAD~; git clone -q . $O/fresh")
        .succeeds();
    works(t, flags, "$O/fresh", "git submodule -q update --init");
    assert_eq!(t.read("$O/fresh/lib/one/top"), "first\n");
    works(
        t,
        PROFILE,
        "$O/fresh/two",
        "git remote add fork https://example.org/r",
    );
}

#[apply(each_engine)]
fn a_worktree_of_an_earlier_run_takes_commits_and_can_be_removed(t: &Scene) {
    repository(
        t,
        "echo /trees >.git/info/exclude; git worktree add -q $O/elsewhere",
    );
    works(t, PROFILE, "$W", "git worktree add -q trees/one");
    let commit = "echo more >>top; git commit -qam more";
    works(
        t,
        PROFILE,
        "$W",
        &format!("git worktree add -q trees/two; cd trees/one; {commit}"),
    );
    let from_within = format!("{commit}; git branch -qu main; git pack-refs --all; git gc -q");
    works(t, PROFILE, "trees/one", &from_within);
    let ahead = t.sh("git rev-list --count one@{u}..one");
    assert_eq!(ahead.succeeds(), "2\n");
    let remove = "git worktree move trees/one trees/moved; git worktree remove trees/moved";
    works(t, PROFILE, "$W", remove);
    assert_eq!(t.list("trees"), ["two"]);
    // The sandbox cannot see the third, and must not take it for gone.
    t.run("-p git -w . -- git worktree prune").output();
    assert_eq!(t.list(".git/worktrees"), ["elsewhere", "two"]);
    t.sh("git -C $O/elsewhere status").succeeds();
}

#[apply(each_engine)]
fn git_works_from_a_subfolder_and_changes_only_that(t: &Scene) {
    repository(t, "mkdir untracked");
    assert_eq!(
        works(
            t,
            "-p git -r .",
            "src",
            "git log --format=%s; git status -s"
        ),
        "first\n"
    );
    let commit = "echo new >file; git commit -qam new; git remote add origin https://example.org/r";
    works(t, PROFILE, "src", commit);
    assert_eq!(
        t.sh("git show --format= --name-status").succeeds(),
        "M\tsrc/file\n"
    );
    let fails = |flags, folder, script| t.run_sh(flags, script).current_dir(t.path(folder)).fails();
    fails(PROFILE, "src", "echo new >../top");
    fails(PROFILE, "src", "touch ../.git/hooks/pre-commit");
    fails("-p git -r .", "src", "git branch new");
    fails(PROFILE, "untracked", "cat ../top");

    t.put("$H/project/file", "");
    t.sh("cd $H; git init -q; git add project").succeeds();
    fails(PROFILE, "$H/project", "cat ../.gitconfig");
}

#[apply(each_engine)]
fn a_subfolder_does_not_show_the_secrets_around_it(t: &Scene) {
    let setup =
        "printf '.env\n*.log\n' >.gitignore; echo /private >.git/info/exclude; mkdir private
        touch -d yesterday kept.log; git add -f .gitignore kept.log; git commit -qm more
        for file in .env private/notes other.key; do echo hunter2 >$file; done";
    repository(t, setup);
    let look = "git status -s; cat ../.env ../private/notes 2>/dev/null || true";
    assert!(
        t.sh(&format!("cd src; {look}"))
            .succeeds()
            .contains("hunter2")
    );
    assert_eq!(works(t, PROFILE, "src", look), "?? ../other.key\n");
    let uncover = t.run_sh(PROFILE, "echo '!.env' >../.git/info/exclude");
    uncover.current_dir(t.path("src")).fails();
    assert_eq!(works(t, "-p dev", "src", "cat ../other.key"), "");
}

#[apply(each_engine)]
fn a_home_of_its_own_takes_global_settings(t: &Scene) {
    repository(t, "true");
    let flags = "-p git -w . --home work";
    works(t, flags, "$W", "git config --global user.name Sam");
    let ask = "git config user.name; git config user.email";
    assert_eq!(works(t, flags, "$W", ask), "Sam\npat@example.org\n");
    assert_eq!(t.sh(ask).succeeds(), "Pat\npat@example.org\n");
}

#[apply(each_engine)]
fn global_settings_yield_to_each_repositorys_own(t: &Scene) {
    repository(
        t,
        "git clone -q . nested; git -C nested config user.email own@example.org",
    );
    let more = "[alias]\nlast = log -1 --format=%ae\nhello = !echo \\\"hello $1\\\" && true\n\
        leak = !curl -H 'Authorization: hunter2'\n[includeIf \"gitdir:$W/work/\"]\npath = work";
    t.put("$H/.gitconfig", t.read("$H/.gitconfig") + &t.expand(more));
    t.put("$H/work", "[user]\nemail = work@example.org");
    let script = "for folder in . nested work/new; do (
            test -e $folder || git init -q $folder; cd $folder; git commit -q --allow-empty -m m; git last
        ) done; git hello you; git config --global user.name";
    assert_eq!(
        works(t, PROFILE, "$W", script),
        "pat@example.org\nown@example.org\nwork@example.org\nhello you\nPat\n"
    );
    let output = t.run_sh(PROFILE, "git config --list; git leak").fails();
    assert!(!output.complains("withheld").stdout.contains("hunter2"));
}

#[apply(each_engine)]
fn a_sparse_checkout_can_be_set_up(t: &Scene) {
    repository(t, "true");
    works(t, PROFILE, "$W", "git sparse-checkout set other");
    assert!(!t.exists("src"));
    assert_eq!(t.sh("git sparse-checkout list").succeeds(), "other\n");
}

#[test]
fn a_view_traps_no_read() {
    let t = scene!();
    let setup = "git clone -q . $O/library; git submodule -q add $O/library lib
        git worktree add -q $O/linked";
    repository(&t, setup);
    for folder in ["$W", "$W/src", "$W/lib", "$O/linked"] {
        let plan = t.ancho("check --plan --json --engine view -p git -w . -- git");
        let plan = plan.current_dir(t.path(folder)).succeeds();
        let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
        let traps = plan["plan"]["traps"].as_array().unwrap();
        assert!(traps.contains(&"CHANGE".into()), "{folder}: {traps:?}");
        for read in ["LOOK", "OPEN", "INSPECT", "IMAGE", "READABLE"] {
            assert!(!traps.contains(&read.into()), "{folder}: {traps:?}");
        }
    }
}

#[apply(each_engine)]
fn an_explanation_of_git_has_no_noise_and_no_copy_is_left(t: &Scene) {
    repository(
        t,
        "mkdir $O/tmp $H/.config $H/.config/git; touch $H/.config/git/config",
    );
    let run = t.run("--explain -p git -w . -- git status");
    let output = run.env("TMPDIR", t.path("$O/tmp")).exits(0);
    output.complains("no file or network access was denied");
    assert!(t.list("$O/tmp").is_empty());
}
