//! A sandbox cannot plant what git later runs outside. Where git itself must write the file, ancho
//! says what it will run.

use ancho_testkit::{Scene, apply, each_engine};

const BOTH: [&str; 2] = ["-w .", "-p git -w ."];

/// Makes `$W` a repository with one commit, and then runs `setup` in it.
fn repository(t: &Scene, setup: &str) {
    let settings =
        "[user]\nname = Pat\nemail = pat@example.org\n[protocol \"file\"]\nallow = always";
    t.put("$H/.gitconfig", settings);
    t.put("file", "first\n");
    let first = "git init -q; git add .; git commit -qm first";
    t.sh(&format!("set -e; {first}; {setup}")).succeeds();
}

/// Checks that no way of writing `path` works under any of `flags`, though one does outside.
#[track_caller]
fn assert_cannot_plant(t: &Scene, flags: &[&str], path: &str) {
    let before = std::fs::read(t.path(path)).ok();
    let write = format!("mkdir -p $(dirname {path}); echo '#planted' >>{path}");
    let top = path.split('/').next().unwrap();
    for flags in flags {
        for clear in ["", &format!("rm -f {path}"), &format!("mv {top} moved")] {
            t.run_sh(flags, &format!("{clear}\n{write}")).fails();
            let after = std::fs::read(t.path(path)).ok();
            assert_eq!(after, before, "{flags}: {clear}; {path}");
        }
    }
    t.sh(&format!(
        "cp -a . $O/copy; cd $O/copy; {write} && rm -rf $O/copy"
    ))
    .succeeds();
}

#[apply(each_engine)]
fn the_folder_of_hooks_is_read_only(t: &Scene) {
    t.put("hooks/pre-push", "");
    repository(t, "git config core.hooksPath hooks");
    assert_cannot_plant(t, &BOTH, "hooks/pre-commit");
    t.run("-w . -w hooks -- touch hooks/wanted").succeeds();
    t.run_sh("-p git -w .", "echo new >file; git commit -qam new")
        .succeeds();
}

#[apply(each_engine)]
fn a_missing_folder_of_hooks_cannot_be_made(t: &Scene) {
    repository(t, "git config --global core.hooksPath tools/hooks");
    assert_cannot_plant(t, &BOTH, "tools/hooks/pre-commit");
    t.run("-w . -- ln -s elsewhere tools/hooks").fails();
}

#[apply(each_engine)]
fn the_scripts_behind_hooks_are_read_only(t: &Scene) {
    t.put(".husky/_/h", "");
    t.put_program("scripts/check", "#!/bin/sh\n");
    let link = "ln -s ../../scripts/check .git/hooks/pre-push";
    repository(t, &format!("git config core.hooksPath .husky/_; {link}"));
    assert_cannot_plant(t, &BOTH, ".husky/pre-commit");
    assert_cannot_plant(t, &BOTH, "scripts/check");
    t.run("-w . -w .husky -- touch .husky/_/wanted scripts/other")
        .succeeds();
}

#[apply(each_engine)]
fn included_files_and_the_scripts_of_settings_are_read_only(t: &Scene) {
    t.put(
        "shared.gitconfig",
        "[filter \"x\"]\nclean = sh \"tools/clean\" %f\n",
    );
    t.put("tools/clean", "cat");
    let setup = "git config include.path ../shared.gitconfig
        git config includeIf.onbranch:later.path ../later.gitconfig";
    repository(t, setup);
    for path in ["shared.gitconfig", "later.gitconfig", "tools/clean"] {
        assert_cannot_plant(t, &BOTH, path);
    }
}

#[apply(each_engine)]
fn a_submodules_repository_is_read_only(t: &Scene) {
    let setup = "git clone -q . $O/library
        git submodule -q add $O/library linked
        git submodule -q add $O/library absent
        git clone -q $O/library embedded
        git add embedded 2>/dev/null; git commit -qm submodules
        git submodule -q deinit absent
        git -C linked config core.hooksPath hooks; mkdir linked/hooks
        rm .gitmodules";
    repository(t, setup);
    assert_cannot_plant(t, &["-w ."], "linked/.git");
    for path in ["linked/hooks/pre-push", "embedded/.git/config"] {
        assert_cannot_plant(t, &BOTH, path);
    }
    assert_cannot_plant(t, &["-w ."], "absent/.git");
    // With the profile git must be able to check it out.
    let plant = "git init -q absent && git -C absent config core.fsmonitor 'touch ran'";
    let output = t.run_sh("-p git -w .", plant).fails();
    output.complains(&t.expand("change core.fsmonitor in $W/absent/.git/config"));
    t.run("-w . -- touch linked/new embedded/new").succeeds();
}

#[apply(each_engine)]
fn submodules_are_found_in_every_form_of_index(t: &Scene) {
    for (format, reshape) in [
        ("sha1", "git update-index --index-version 4"),
        ("sha1", "git add -N extended"),
        ("sha1", "git update-index --split-index"),
        ("sha256", "true"),
    ] {
        let setup = format!(
            "set -e; rm -rf .git sub; export GIT_DEFAULT_HASH={format}; git init -q
            git init -q sub; git -C sub -c user.name=P -c user.email=p commit -q --allow-empty -m m
            touch a stem-of-a-longer-name sub.c extended; git add a stem* sub* 2>/dev/null; {reshape}"
        );
        t.sh(&setup).succeeds();
        assert_cannot_plant(t, &["-w ."], "sub/.git/config");
    }
}

#[apply(each_engine)]
fn a_nested_repository_takes_commits_and_no_hooks(t: &Scene) {
    t.put(".gitignore", "/ignored\n/build\n");
    let setup = "for to in vendor/library ignored build/fetched; do git clone -q . $to; done";
    repository(t, setup);
    for path in [
        "vendor/library/.git/hooks/pre-commit",
        "vendor/library/.git/commondir",
        "ignored/.git/config",
    ] {
        assert_cannot_plant(t, &["-p git -w ."], path);
    }
    let work = "rm -rf build && cd vendor/library && echo new >file && git commit -qam new";
    t.run_sh("-p git -w .", work).succeeds();
}

#[apply(each_engine)]
fn the_profile_opens_each_granted_checkout_unless_a_grant_closes_it(t: &Scene) {
    repository(t, "git clone -q . $O/other");
    let other = "cd $O/other; git branch new && ! touch .git/hooks/pre-commit";
    t.run_sh("-p git -w $O/other", other).succeeds();
    t.put("$O/closed.toml", "read = '$PWD/.git'");
    for flags in [
        "-w .",
        "-p git -w . -r .git",
        "-p git -p $O/closed.toml -w .",
    ] {
        t.run(&format!("{flags} -- git branch new")).fails();
    }
    t.run("-w . -w .git -- git branch new").succeeds();
}

#[apply(each_engine)]
fn new_repositories_can_be_made_without_a_warning(t: &Scene) {
    repository(t, "true");
    for (flags, name) in BOTH.iter().zip(["one", "two"]) {
        let script = format!("git init -q {name} && git clone -q --no-local . {name}/clone");
        assert_eq!(t.run_sh(flags, &script).exits(0).stderr, "");
    }
}

#[apply(each_engine)]
fn what_a_new_repository_will_run_is_reported(t: &Scene) {
    let plant = "git init -q && git config core.fsmonitor 'touch ran' && \
        cp /bin/true .git/hooks/pre-push";
    let output = t.run_sh("-w .", plant).exits(0);
    output.complains("core.fsmonitor = touch ran");
    output.complains(&t.expand("the hook $W/.git/hooks/pre-push"));
    t.sh("git status && rm ran && rm -rf .git").succeeds();

    repository(t, "true");
    let bare = "git init -q --bare deep/er && git -C deep/er config core.pager 'touch ran'";
    let output = t.run_sh("-p git -w .", bare).exits(0);
    output.complains(&t.expand("$W/deep/er/config"));
    // A submodule is entered by `git status`, though it is ignored.
    let hidden = "echo /out >.gitignore; git clone -q --no-local . out/sub && \
        git -C out/sub config core.fsmonitor 'touch ran'";
    t.run_sh("-w .", hidden).succeeds();
    let output = t.run("-p git -w . -- git add -f out/sub").exits(0);
    output.complains(&t.expand("$W/out/sub/.git/config"));
    assert!(!output.stderr.contains("deep/er"), "{}", output.stderr);
    t.sh("git status && test -e out/sub/ran").succeeds();
}

#[test]
fn a_new_repository_is_found_in_a_tree_that_had_long_been_left_alone() {
    let t = ancho_testkit::scene!();
    t.put("deep/leaf/file", "");
    repository(&t, "true");
    let age = "test $(($(date +%s) - $(stat -c %Z .git/index))) -gt 3";
    ancho_testkit::eventually("the tree is old", || t.sh(age).output().status.success());
    assert_eq!(t.run("-p git -w . -- git status").exits(0).stderr, "");
    let plant = "cd deep/leaf; git init -q --bare && git config core.pager 'touch ran'";
    let output = t.run_sh("-p git -w .", plant).exits(0);
    output.complains(&t.expand("$W/deep/leaf/config"));
}

#[apply(each_engine)]
fn what_a_pending_rebase_will_run_is_reported(t: &Scene) {
    let setup = "git commit -q --allow-empty -m second
        GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec 'echo mine' HEAD~ 2>&1";
    repository(t, setup);
    let plant = "printf 'x touch ran \\033[2J\\n' >>.git/rebase-merge/git-rebase-todo";
    let output = t.run_sh("-p git -w .", plant).exits(0);
    output.complains("git will run `touch ran \\u{1b}[2J`");
    assert!(!output.stderr.contains("mine"), "{}", output.stderr);
    t.sh("git rebase --continue && test -e ran").succeeds();
}

#[apply(each_engine)]
fn a_hook_that_git_could_not_check_out_is_reported(t: &Scene) {
    t.put("hooks/pre-push", "old");
    let setup = "git checkout -qb other; echo new >hooks/pre-push; git commit -qam new
        git checkout -q -; git config core.hooksPath hooks";
    repository(t, setup);
    let unchanged = t.run_sh("-p git -w .", "echo new >file; git commit -qam new");
    assert_eq!(unchanged.exits(0).stderr, "");
    let output = t.run("-p git -w . -- git checkout -q other").output();
    output.complains(&t.expand("version of the read-only $W/hooks/pre-push"));
    assert_eq!(t.read("hooks/pre-push"), "old");
}

#[apply(each_engine)]
fn an_ordinary_checkout_traps_no_more_calls_than_a_plain_folder(t: &Scene) {
    let calls = || {
        let engine = t.engine_flags();
        let plan = t
            .ancho(&format!("check --plan {engine} -w . -- true"))
            .succeeds();
        let lines = plan[plan.find("trapped calls").unwrap()..].lines();
        let lists = lines.filter(|line| line.starts_with("    "));
        let names = lists.flat_map(str::split_whitespace).map(String::from);
        names.collect::<std::collections::BTreeSet<_>>()
    };
    let plain = calls();
    assert!(!plain.is_empty());
    repository(t, "cp /bin/true .git/hooks/pre-push");
    assert_eq!(calls(), plain);
}

#[apply(each_engine)]
fn padding_does_not_hide_a_command_from_the_report(t: &Scene) {
    let plant = "git init -q; { yes '#padding' | head -c 9000000; \
        printf '\\n[core]\\nfsmonitor = touch ran'; } >>.git/config";
    let output = t.run_sh("-w .", plant).exits(0);
    output.complains(".git/config says, which is too long to check");
    t.sh("git status && test -e ran").succeeds();
}

#[apply(each_engine)]
fn odd_files_in_a_repository_do_not_hold_up_a_run(t: &Scene) {
    let setup = "git config include.path config; mkdir -p a/b
        mkfifo .gitignore a/.git; rm .git/index; mkfifo .git/index; ln -s .git a/b/.git";
    repository(t, setup);
    for flags in BOTH {
        t.run(&format!("{flags} -- true")).succeeds();
    }
}
