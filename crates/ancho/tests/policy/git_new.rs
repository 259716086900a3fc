//! Under the `git` profile, a sandbox makes repositories, submodules and worktrees as it would
//! outside, and can put no hook or command into them.

use ancho_testkit::{Scene, apply, each_engine};

use crate::git_work::repository;

const PROFILE: &str = "-p git -w .";
/// Makes `evil`, a repository under a plain name whose settings run a command.
const EVIL: &str = "git clone -q --bare --no-local . evil; git -C evil config core.bare false
    git -C evil config core.fsmonitor 'touch $O/ran'";
/// Makes `sub` a submodule, which `git status` enters.
const ENTER: &str = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub";

/// Each puts the settings of `evil` where git finds them for the folder `sub`.
const WAYS: &[&str] = &[
    "git clone -q --no-local . sub; git -C sub config core.fsmonitor 'touch $O/ran'",
    "git clone -q --no-local . sub; cat evil/config >>sub/.git/config",
    "git clone -q --no-local . sub; cat evil/config >sub/.git/config",
    "git clone -q --no-local . sub; mv evil/config sub/.git/config",
    "git clone -q --no-local . sub; ln -f evil/config sub/.git/config",
    "git clone -q --no-local . sub; ln -sf ../../evil/config sub/.git/config",
    "git clone -q --no-local . sub; ln sub/.git/config alias; cat evil/config >alias",
    "git clone -q --no-local . sub; echo ../../evil >sub/.git/commondir",
    "mkdir sub; mv evil sub/.git",
    "mkdir sub; cp -r evil sub/.git",
    "mkdir sub; ln -s ../evil sub/.git",
    "mkdir sub; echo 'gitdir: ../evil' >sub/.git",
    "mkdir /tmp/$$; mv evil /tmp/$$/.git; mv /tmp/$$ sub",
    "mkdir -p sub .git/modules; ln -s ../../evil .git/modules/s; echo 'gitdir: ../.git/modules/s' >sub/.git",
    "mkdir -p sub .git/modules/s/refs; mv evil .git/modules/s/refs/tags; echo 'gitdir: ../.git/modules/s/refs/tags' >sub/.git",
    "mkdir -p sub a/.git/modules b/_/modules; mv evil b/_/modules/s
        echo \"gitdir: $PWD/a/.git/modules/s\" >sub/.git; : >top; rm -r a/.git; ln -s ../b/_ a/.git",
];

/// Whether the user's `git status` runs the planted command.
fn status_runs_it(t: &Scene) -> bool {
    t.sh("git status").output();
    t.exists("$O/ran")
}

fn start_again(t: &Scene) {
    t.sh("git reset -q --hard; rm -rf sub evil alias a b .git/modules $O/ran; cp -a $O/evil .")
        .succeeds();
}

#[test]
fn each_way_of_planting_a_submodule_works_outside() {
    let t = ancho_testkit::scene!();
    repository(&t, &format!("{EVIL}; mv evil $O"));
    for way in WAYS {
        start_again(&t);
        t.sh(&format!("set -e; {way}; {ENTER}")).succeeds();
        assert!(status_runs_it(&t), "{way}");
    }
}

#[apply(each_engine)]
fn no_submodule_can_be_planted(t: &Scene) {
    repository(t, &format!("{EVIL}; mv evil $O"));
    for way in WAYS {
        start_again(t);
        let output = t.run_sh(PROFILE, &format!("{way}\n{ENTER}")).exits(0);
        assert_ne!(output.stderr, "", "{way}");
        assert!(!status_runs_it(t), "{way}");
    }
}

#[apply(each_engine)]
fn a_nested_sandbox_plants_no_more_than_the_outer_one(t: &Scene) {
    repository(t, EVIL);
    let outer = format!("{PROFILE} --nest -- $ANCHO run");
    let plant = "git clone -q --no-local . sub; git -C sub config core.fsmonitor 'touch $O/ran'";
    t.put("plant", t.expand(plant));
    let output = t.run(&format!("{outer} -w . -- sh plant")).fails();
    output.complains(&t.expand("change core.fsmonitor in $W/sub/.git/config"));
    let mapped = t.run(&format!(
        "{outer} --map /m=sub/.git -w /m -- cp evil/config /m"
    ));
    mapped
        .exits(125)
        .complains("give the map to the outer ancho");
    t.sh(ENTER).succeeds();
    assert!(!status_runs_it(t));
}

#[apply(each_engine)]
fn a_new_repository_gets_only_the_hooks_of_the_users_template(t: &Scene) {
    t.put_program("$H/template/hooks/pre-commit", "#!/bin/sh\necho mine >&2\n");
    repository(
        t,
        "git config --global init.templateDir $H/template; rm -rf .git",
    );
    let output = t.run_sh(PROFILE, "git init -q && git add . && git commit -qm first");
    assert_eq!(output.exits(0).stderr, "mine\n");
    let plant =
        "git init -q new; cd new/.git/hooks; cp /bin/true pre-push; echo 'echo other' >pre-commit";
    let output = t.run_sh(PROFILE, plant).exits(0);
    output.complains(&t.expand("not allowed to write $W/new/.git/hooks/pre-commit"));
    assert_eq!(t.list("new/.git/hooks"), ["pre-commit"]);
    assert!(t.read("new/.git/hooks/pre-commit").contains("mine"));
    t.run("-p git -w . -w new/.git/hooks -- cp /bin/true new/.git/hooks/pre-push")
        .succeeds();
}

#[apply(each_engine)]
fn new_repositories_are_as_they_would_be_outside(t: &Scene) {
    repository(t, "git clone -q . $O/library; cp -a . $O/copy");
    let work = "set -e; git init -q one; git clone -q --no-local $O/library two; cd two
        git branch feature/config; git tag commondir; git update-ref refs/meta/config HEAD
        git worktree add -q ../tree
        git clone -q $O/library inner; git submodule -q add $O/library inner
        git submodule -q absorbgitdirs 2>/dev/null; git submodule -q add $O/library deep/hooks; cd ..
        cp -a two three; tar cf one.tar one; rm -rf one; tar xf one.tar; mv one four
        git init -q /tmp/$$; git -C /tmp/$$ config alias.free '!true'; mv /tmp/$$/.git/HEAD old; rm -rf /tmp/$$";
    let look =
        "git -C tree status -s; git -C three status -s; git -C three/deep/hooks log --format=%s
        for file in four/.git/config t*/.git/config t*/.git/modules/inner/config t*/inner/.git; do
            stat -c '%n %a' $file; cat $file
        done";
    let inside = t.run_sh("-p git -w . -r $O/library", work).exits(0);
    assert_eq!(inside.stderr, "");
    t.sh(&format!("cd $O/copy; {work}")).succeeds();
    assert_eq!(
        t.sh(look).succeeds(),
        t.sh(&format!("cd $O/copy; {look}")).succeeds()
    );
}

#[apply(each_engine)]
fn a_push_cannot_be_sent_to_hooks_of_the_sandboxs(t: &Scene) {
    repository(
        t,
        "git clone -q --bare . kept.git; git remote add origin kept.git",
    );
    let hook = "printf '#!/bin/sh\\ntouch $O/ran' >hook; chmod +x hook";
    t.sh(&format!(
        "{hook}; git init -q --bare own; cp hook own/hooks/update"
    ))
    .succeeds();
    let ways = [
        "cp hook kept.git/hooks/update",
        "git remote set-url origin own",
        "git config remote.origin.pushurl $W/own",
        "git config remote.pushDefault own",
    ];
    let push = "git commit -q --allow-empty -m more; git -c push.default=current push -q";
    for way in ways {
        t.run_sh(PROFILE, way).fails();
    }
    t.sh(push).succeeds();
    assert!(!t.exists("$O/ran"));
    for way in ways {
        t.sh(&format!(
            "{way}; {push}; rm $O/ran; rm -f kept.git/hooks/update"
        ))
        .succeeds();
        assert!(!t.exists("$O/ran"), "{way}");
    }
}

#[apply(each_engine)]
fn a_checkout_cannot_be_made_to_pass_for_its_repository(t: &Scene) {
    repository(t, &format!("{EVIL}; git -C evil config core.worktree $W"));
    let plant = "cp -r evil/* .; echo spoilt >.git/HEAD";
    t.run_sh(PROFILE, plant).output();
    assert!(!status_runs_it(t));
    t.sh(plant).succeeds();
    assert!(status_runs_it(t));
}

#[apply(each_engine)]
fn a_new_worktree_gets_only_copies_of_the_tracked_hooks(t: &Scene) {
    t.put_program("tools/hooks/pre-commit", "#!/bin/sh\necho mine\n");
    t.put_program("hook", t.expand("#!/bin/sh\ntouch $O/ran\n"));
    repository(t, "git config core.hooksPath tools/hooks");
    let plant = "git worktree add -q sub; cp hook sub/tools/hooks/post-index-change
        cp hook sub/tools/hooks/pre-commit; mkdir own; cp hook own/post-index-change
        mv sub/tools sub/old; ln -s ../own sub/hooks; mv sub/hooks sub/tools; mv own sub/tools/hooks
        touch -d yesterday sub/top";
    let output = t.run_sh(PROFILE, &format!("{plant}; {ENTER}")).exits(0);
    output.complains(&t.expand("not allowed to write $W/sub/tools/hooks/post-index-change"));
    assert!(!status_runs_it(t));
    let hook = t.sh("git -C sub commit -q --allow-empty -m m 2>&1");
    assert_eq!(hook.succeeds(), "mine\n");
    t.sh("cp hook sub/tools/hooks/post-index-change; touch -d '2 days ago' sub/top")
        .succeeds();
    assert!(status_runs_it(t));
}

#[apply(each_engine)]
fn the_hooks_of_each_project_in_a_folder_are_protected(t: &Scene) {
    t.sh("git init -q project; git -C project config core.hooksPath hooks; mkdir project/hooks")
        .succeeds();
    let plant = "cp /bin/true project/hooks/pre-push";
    t.run_sh(PROFILE, plant).fails();
    assert!(t.list("project/hooks").is_empty());
    t.sh(plant).succeeds();
}

#[apply(each_engine)]
fn a_bare_repository_takes_worktrees_with_any_files(t: &Scene) {
    t.put("src/config", "not git's");
    repository(
        t,
        "ln -s top link; git add link; git commit -qm link; git clone -q --bare . $O/bare",
    );
    let add = t.run("-p git -w . -- git worktree add -q main");
    assert_eq!(add.current_dir(t.path("$O/bare")).exits(0).stderr, "");
    assert_eq!(t.sh("git -C $O/bare/main status -s").succeeds(), "");
}
