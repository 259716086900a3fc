//! Under the `git` profile, a repository's configuration takes only harmless changes, and its
//! credentials stay hidden.

use ancho_testkit::{Scene, apply, each_engine};

use crate::git_work::repository;

const PROFILE: &str = "-p git -w .";
const WITH_TOKENS: &str = "git remote add origin https://me:hunter2@example.org/r
    git remote add bare https://hunter2@example.org/other
    git config http.extraHeader 'AUTHORIZATION: basic hunter2'
    git config url.https://hunter2@example.org/.insteadOf ex:
    echo '# url = https://me:hunter2@example.org/old' >>.git/config
    git clone -q . $O/library; git submodule -q add $O/library lib
    git -C lib remote set-url origin https://me:hunter2@example.org/lib";

#[apply(each_engine)]
fn a_setting_that_runs_something_is_refused_and_named(t: &Scene) {
    repository(
        t,
        "git remote add origin https://example.org/r; git config core.hooksPath hooks",
    );
    let before = t.read(".git/config");
    let changes = [
        "core.fsmonitor 'touch ran'",
        "include.path ../more",
        "alias.st '!touch ran'",
        "remote.origin.url 'ext::touch ran'",
        "remote.origin.uploadPack 'touch ran'",
        "remote.--upload-pack=x.url https://example.org/r",
        "branch.main.mergeOptions '-s mine'",
        "submodule.x.update '!touch ran'",
        "core.worktree $O",
        "--unset core.hooksPath",
    ];
    let each = |file: &str| {
        changes
            .map(|it| format!("git config {file} {it} && echo set\n"))
            .concat()
    };
    let outside = t.sh(&format!(
        "cp .git/config $O/config\n{}",
        each("-f $O/config")
    ));
    assert_eq!(outside.succeeds().lines().count(), changes.len());
    let output = t.run_sh(PROFILE, &each("")).fails();
    assert_eq!(output.stdout, "");
    output.complains(&t.expand("change core.fsmonitor in $W/.git/config"));
    assert_eq!(t.read(".git/config"), before);
    let explained = t.run("--explain -p git -w . -- git config core.pager cat");
    explained.fails().complains("exposes what git runs");
    // Setting what is already so, as husky does at each install, changes nothing.
    t.run("-p git -w . -- git config core.hooksPath hooks")
        .succeeds();
    t.run("-p git -w . -r .git/config -- git config user.name Sam")
        .fails();
    t.run("-p git -w . -w .git/config -- git config core.pager cat")
        .succeeds();
}

#[apply(each_engine)]
fn a_lock_file_that_git_did_not_write_changes_nothing(t: &Scene) {
    repository(t, "true");
    t.put("$O/private", "[user]\nname = Private\n");
    let before = t.read(".git/config");
    t.sh("ln -s $O/private .git/config.lock").succeeds();
    t.run("-p git -w . -- mv -fT .git/config.lock .git/config")
        .fails();
    for make in [
        "mkfifo config.lock",
        "{ cat config; printf '[remote \"x.uploadpack\\0\"]\\nurl = y\\n'; } >config.lock",
        "{ cat config; echo '[user]name=x\n[broken'; } >config.lock",
        "{ cat config; yes '# padding' | head -c 2000000; } >config.lock",
    ] {
        let script =
            format!("cd .git; rm -f config.lock; {make} && echo made; mv -fT config.lock config");
        assert_eq!(t.run_sh(PROFILE, &script).fails().stdout, "made\n");
        assert_eq!(t.read(".git/config"), before, "{make}");
    }
    for name in ["config.ancho", "config.worktree", "commondir"] {
        for make in ["touch", "mkdir", "ln -s x", "ln top", "mv top"] {
            t.run_sh(PROFILE, &format!("{make} .git/{name}")).fails();
            assert!(!t.exists(&format!(".git/{name}")), "{make} {name}");
        }
    }
}

#[apply(each_engine)]
fn credentials_are_hidden_and_survive_changes(t: &Scene) {
    repository(t, WITH_TOKENS);
    let look = "git remote -v; git -C lib remote -v; git config --list; env; grep -r hunter2 . /tmp || true";
    assert!(t.sh("git remote -v").succeeds().contains("hunter2"));
    let change = "set -e; git remote rename origin up; git config user.name Sam
        git remote add copy https://example.org/r/../elsewhere";
    for (flags, script) in [("-p git -r .", "true"), (PROFILE, change)] {
        let seen = t
            .run_sh(flags, &format!("{script}\n{look}"))
            .exits(0)
            .stdout;
        assert!(seen.contains("https://example.org/lib (fetch)"), "{seen}");
        assert!(!seen.contains("hunter2"), "{seen}");
    }
    let real = t.sh("git config --local --list").succeeds();
    for kept in [
        "remote.up.url=https://me:hunter2@example.org/r\n",
        "remote.bare.url=https://hunter2@example.org/other\n",
        "remote.copy.url=https://example.org/r/../elsewhere\n",
        "basic hunter2\n",
        "user.name=Sam\n",
    ] {
        assert!(real.contains(kept), "{kept}: {real}");
    }
    let named = t.run("-p git -w . -r .git/config -- git remote -v");
    assert!(named.succeeds().contains("hunter2"));
}

#[apply(each_engine)]
fn credentials_in_included_files_are_hidden(t: &Scene) {
    repository(
        t,
        "git config -f .git/near remote.near.url https://me:hunter2@example.org/near
        git config -f .git/near include.path ../local; echo local >.git/info/exclude
        git config -f local remote.far.url https://hunter2@example.org/far
        git config -f shared remote.all.url 'https://example.org/all?page=1'
        git add shared; git commit -qm Shared
        git config include.path near; git config --add include.path ../shared",
    );
    let look = "git remote -v; cat .git/near local; git status --short";
    assert_eq!(t.sh(look).succeeds().matches("hunter2").count(), 6);
    for flags in ["-p git -r .", PROFILE] {
        let seen = t.run_sh(flags, look).succeeds();
        for url in ["near", "far", "all?page=1"] {
            let line = format!("https://example.org/{url} (fetch)");
            assert!(seen.contains(&line), "{seen}");
        }
        assert!(!seen.contains("hunter2") && !seen.contains(" M "), "{seen}");
    }
    t.run_sh(PROFILE, "echo '[core] pager = x' >>local").fails();
    t.run_sh(PROFILE, "git config user.name Sam").succeeds();
    assert_eq!(t.sh(look).succeeds().matches("hunter2").count(), 6);
}

#[apply(each_engine)]
fn a_change_from_outside_during_the_run_is_kept(t: &Scene) {
    for setup in [
        "true",
        "git remote add origin https://me:hunter2@example.org/r",
    ] {
        t.sh("rm -rf .git started go; mkfifo $O/started $O/go")
            .succeeds();
        repository(t, setup);
        let script = "echo >$O/started; read line <$O/go; git config user.name Sam && \
            ! echo '[core] pager = x' >>.git/config";
        let both = format!(
            "$RUN -p git -w . -w $O -- sh -c \"{script}\" & read line <$O/started
            git config user.email outside@example.org; echo >$O/go; wait $! && rm $O/*"
        );
        t.sh(&both).exits(0);
        let real = t.sh("git config user.name; git config user.email; ! git config core.pager");
        assert_eq!(real.succeeds(), "Sam\noutside@example.org\n");
    }
}

#[apply(each_engine)]
fn a_redirected_push_is_reported(t: &Scene) {
    repository(t, "git remote add origin https://example.org/r");
    let script = "git remote set-url --push origin https://example.org/other
        git remote add fork https://example.org/fork; git config remote.pushDefault fork";
    let output = t.run_sh(PROFILE, script).exits(0);
    output.complains("set remote.origin.pushurl to https://example.org/other");
    output.complains("set remote.pushdefault to fork");
}

#[apply(each_engine)]
fn submodules_and_worktrees_take_no_hooks(t: &Scene) {
    let setup = "git clone -q . $O/library; git submodule -q add $O/library lib
        git worktree add -q tree; git worktree add -q $O/linked";
    repository(t, setup);
    for (folder, path) in [
        ("$W", "lib/.git"),
        ("$W", ".git/modules/lib/config"),
        ("$W", ".git/modules/lib/hooks/post-checkout"),
        ("$W", ".git/worktrees/linked/HEAD"),
        ("$W", ".git/worktrees/tree/config.worktree"),
        ("$O/linked", ".git/modules/lib/HEAD"),
        ("$O/linked", ".git/rebase-merge"),
    ] {
        let before = std::fs::read(t.path(path)).ok();
        let run = t.run_sh(PROFILE, &format!("echo planted >>$W/{path}"));
        run.current_dir(t.path(folder)).fails();
        assert_eq!(std::fs::read(t.path(path)).ok(), before, "{path}");
    }
    let pointer = t.run_sh(PROFILE, "rm tree/.git; echo 'gitdir: planted' >tree/.git");
    pointer
        .output()
        .complains(&t.expand("not allowed to write $W/tree/.git"));
    let path = ".git/worktrees/tree/commondir";
    t.run_sh(PROFILE, &format!("rm {path}; echo planted >{path}"))
        .fails();
    assert!(t.read("tree/.git").is_empty() && !t.exists(path));
    let unused =
        "git init -q --bare .git/modules/next; cp /bin/true .git/modules/next/hooks/post-checkout";
    t.run_sh(PROFILE, unused)
        .fails()
        .complains("modules/next/hooks/post-checkout");
}
