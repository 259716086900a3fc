//! Under the `git` profile, the user's settings work as they do outside, or git fails.

use ancho_testkit::{Cmd, Scene, apply, each_engine};

const COMMIT: &str = "echo content >a.big && git add a.big && git commit -qm change";

/// Makes `$W` a repository, and gives the user these global `settings`.
fn repository(t: &Scene, settings: &str) {
    let identity = "[user]\nname = Pat\nemail = pat@example.org\n";
    t.put("$H/.gitconfig", t.expand(&format!("{identity}{settings}")));
    t.put(".gitattributes", "*.big filter=big\n");
    t.sh("git init -q").succeeds();
}

fn inside(t: &Scene, script: &str) -> Cmd {
    t.run_sh("-p git -w .", script)
}

fn stored(t: &Scene) -> String {
    t.sh("git cat-file -p :a.big 2>/dev/null; true").succeeds()
}

#[apply(each_engine)]
fn a_global_filter_converts_what_is_stored(t: &Scene) {
    t.put_program("$H/bin/big", "#!/bin/sh\ntr a-z A-Z\n");
    repository(t, "[filter \"big\"]\nclean = big clean -- %f\nrequired\n");
    let path = t.expand("$H/bin:/usr/bin");
    inside(t, COMMIT).env("PATH", path).succeeds();
    assert_eq!(stored(t), "CONTENT\n");
}

#[apply(each_engine)]
fn a_filter_that_cannot_work_stops_git(t: &Scene) {
    t.put_program("$H/bin/big", "#!/bin/sh\nsed -f ~/rules\n");
    t.put("$H/rules", "s/content/converted/");
    repository(t, "[filter \"big\"]\nclean = ~/bin/big\n");
    inside(t, COMMIT).fails().complains("filter");
    assert_eq!(stored(t), "");
    // With no smudge command, a file is checked out as it is stored.
    let script = format!("{COMMIT} && rm a.big && git checkout -q a.big && cat a.big");
    let granted = t.run_sh("-p git -w . -r $H/rules", &script);
    assert_eq!(granted.succeeds(), "converted\n");
}

#[apply(each_engine)]
fn a_filter_that_may_hold_a_secret_stops_git_and_is_not_shown(t: &Scene) {
    repository(t, "[filter \"big\"]\nclean = sed s/hunter2/XXX/\n");
    let output = inside(t, &format!("env; {COMMIT}")).fails();
    assert!(!output.complains("withheld").stdout.contains("hunter2"));
    assert_eq!(stored(t), "");
    t.sh(COMMIT).succeeds();
}

#[apply(each_engine)]
fn global_hooks_run(t: &Scene) {
    t.put_program("$H/dotfiles/check", "#!/bin/sh\necho checked >&2; exit 1\n");
    t.sh("mkdir $H/hooks; ln -s ../dotfiles/check $H/hooks/pre-commit")
        .succeeds();
    repository(t, "[core]\nhooksPath = ~/hooks\n");
    t.sh(COMMIT).fails().complains("checked");
    inside(t, COMMIT).fails().complains("checked");
    // The repository's own setting decides, as it does outside.
    t.sh("git config core.hooksPath /dev/null").succeeds();
    inside(t, COMMIT).succeeds();
}

#[apply(each_engine)]
fn what_only_the_repository_names_must_be_granted(t: &Scene) {
    t.put_program("$H/own/pre-commit", "#!/bin/sh\necho checked >&2; exit 1\n");
    t.put("$H/own/settings", "[core]\nhooksPath = ~/own\n");
    for setup in [
        "ln -s $H/own/pre-commit .git/hooks",
        "git config core.hooksPath $H/own",
        "git config include.path $H/own/settings",
    ] {
        t.sh("rm -rf .git").succeeds();
        repository(t, "");
        t.sh(setup).succeeds();
        t.sh(COMMIT).fails().complains("checked");
        inside(t, COMMIT)
            .exits(125)
            .complains(&t.expand("-r $H/own"));
        let granted = t.run_sh("-p git -w . -r $H/own", COMMIT);
        granted.fails().complains("checked");
    }
}

#[apply(each_engine)]
fn global_attributes_and_exclusions_hold(t: &Scene) {
    let script = "printf 'a\\r\\n' >a.big; touch b.log; git add . 2>&1; git ls-files '*.log' >&2";
    for settings in [
        "",
        "[core]\nattributesFile = $O/git/attributes\nexcludesFile = $O/git/ignore\n",
    ] {
        t.sh("rm -rf .git").succeeds();
        repository(t, settings);
        t.put("$O/git/attributes", "*.big text\n");
        t.put("$O/git/ignore", "*.log\n");
        let folder = t.path(if settings.is_empty() { "$O" } else { "$H" });
        let output = inside(t, script).env("XDG_CONFIG_HOME", folder).exits(0);
        assert_eq!((stored(t).as_str(), output.stderr.as_str()), ("a\n", ""));
    }
}

#[apply(each_engine)]
fn a_commit_that_must_be_signed_is_not_made_unsigned(t: &Scene) {
    t.sh("ssh-keygen -q -t ed25519 -N '' -f $H/key").succeeds();
    let signing = "[user]\nsigningKey = $H/key\n[gpg]\nformat = ssh\n[commit]\ngpgSign\n";
    repository(t, signing);
    inside(t, COMMIT).fails();
    t.sh("git rev-parse HEAD").fails();
    t.run_sh("-p git -w . -r $H/key", COMMIT).succeeds();
    assert!(t.sh("git cat-file -p HEAD").succeeds().contains("gpgsig"));
}

#[apply(each_engine)]
fn a_new_repository_gets_the_users_template(t: &Scene) {
    t.put("$H/template/info/exclude", "from the template");
    repository(t, "[init]\ntemplateDir = ~/template\n");
    inside(t, "git init -q new").succeeds();
    assert_eq!(t.read("new/.git/info/exclude"), "from the template");
}

#[apply(each_engine)]
fn settings_are_found_wherever_git_finds_them(t: &Scene) {
    repository(t, "");
    t.sh("git checkout -qb work/x; git remote add origin https://example.org/team/r")
        .succeeds();
    t.put("$H/extra", b"# caf\xe9\r\n[core]\r\n\tautocrlf = input\r\n");
    let ask = "git config core.autocrlf; true";
    for (condition, expected) in [
        ("gitdir:$W/", "input\n"),
        ("gitdir/i:W/.GIT", "input\n"),
        ("gitdir:$O/", ""),
        ("onbranch:work/", "input\n"),
        ("onbranch:main", ""),
        (
            "hasconfig:remote.*.url:https://example.org/team/**",
            "input\n",
        ),
        ("hasconfig:remote.*.url:https://example.org/other/**", ""),
    ] {
        let text = format!("[includeIf \"{condition}\"]\npath = extra\n");
        t.put("$H/.gitconfig", t.expand(&text));
        assert_eq!(t.sh(ask).succeeds(), expected, "{condition}");
        assert_eq!(inside(t, ask).succeeds(), expected, "{condition}");
    }
    let numbered = inside(t, ask)
        .env("GIT_CONFIG_COUNT", "1")
        .env("GIT_CONFIG_KEY_0", "core.autocrlf")
        .env("GIT_CONFIG_VALUE_0", "true");
    assert_eq!(numbered.succeeds(), "true\n");
}
