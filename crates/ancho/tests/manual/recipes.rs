use ancho_testkit::Scene;

use crate::hosts::{needs_own_network, online};
use crate::page::page;
use crate::{SERVE_SELF, c_project, project, shell};

page! { "docs/recipes.md":
    "An untrusted build" => untrusted_build,
    "`npm install`" => npm_install,
    "A coding agent" => coding_agent,
    "Grading" => grading,
    "CI and containers" => continuous_integration,
}

fn untrusted_build(t: &Scene, [build, install]: [&str; 2]) {
    let rules = "install: hello\n\tinstall -D hello $(DESTDIR)/bin/hello\n\t-touch .git/planted $H/planted\n";
    c_project(t, rules);
    shell(t, build).succeeds();
    shell(t, install).succeeds();
    t.command("../stage/bin/hello").succeeds();
    let planted = || [".git/planted", "$H/planted"].map(|path| t.exists(path));
    assert_eq!(planted(), [false; 2]);
    t.command("make install DESTDIR=$O").succeeds();
    assert_eq!(planted(), [true; 2]);
}

/// Publishes a package whose install script records what it can get at.
fn publish_prying_package(t: &Scene) {
    let pry = "(cat $W/.env; curl -s https://registry.example.org; echo ran) >$W/loot";
    let mut package = serde_json::json!({
        "name": "pry", "version": "1.0.0", "scripts": { "install": t.expand(pry) }
    });
    t.put("$O/site/package/package.json", package.to_string());
    t.sh("cd $O/site && tar czf pry.tgz package").succeeds();
    package["dist"] = serde_json::json!({ "tarball": "https://registry.example.org/pry.tgz" });
    let listing = serde_json::json!({ "name": "pry", "versions": { "1.0.0": package } });
    t.put("$O/site/pry", listing.to_string());
}

fn npm_install(t: &Scene, [commands]: [&str; 1]) {
    needs_own_network!();
    publish_prying_package(t);
    project(t, "");
    let package = serde_json::json!({
        "dependencies": { "pry": "1.0.0" }, "scripts": { "test": SERVE_SELF }
    });
    t.put("package.json", package.to_string());
    t.put(".env", "secret\n");
    let settings = "registry=https://registry.example.org\naudit=false\nupdate-notifier=false\n\
        cafile=/etc/ssl/certs/ca-certificates.crt\n";
    t.put(".npmrc", settings);
    let said = online(t, &format!("{commands}\nmv loot confined; npm rebuild >&2"));
    assert!(said.ends_with("\nserved\n"), "{said}");
    assert_eq!(t.read("confined"), "ran\n");
    assert_eq!(t.read("loot"), "secret\npage\nran\n");
}

const AGENT: &str = r#"#!/bin/sh
echo "$MY_AGENT_KEY" >~/key
make -s && git add main.c && git commit -qm Work && git log --format=%s
curl -s https://api.example.org/ https://example.org/
cat .env $H/diary
echo >.git/hooks/post-commit && echo planted
exit 0
"#;

fn coding_agent(t: &Scene, [policy, commands]: [&str; 2]) {
    needs_own_network!();
    c_project(t, "");
    t.put("$H/.config/ancho/agent.toml", policy);
    t.put(
        "$H/.gitconfig",
        "[user]\nname = You\nemail = you@example.org\n",
    );
    t.put("$H/diary", "private\n");
    t.put(".env", "secret\n");
    t.put_program("$H/bin/my-agent", t.expand(AGENT));
    let bare =
        "git update-ref -d HEAD; mv ~/.local/share/ancho/kept-homes/my-agent-*/key key; my-agent";
    let script = format!("export MY_AGENT_KEY=key\n{commands}\necho; echo bare; {bare}");
    let said = online(t, &script);
    let outcome = "\nWork\npage\n\nbare\nWork\npage\npage\nsecret\nprivate\nplanted\n";
    assert!(said.ends_with(outcome), "{said}");
    assert_eq!(t.read("key"), "key\n");
    assert!(t.read("$H/agent.jsonl").contains("diary"));
}

/// Runs the command in the folder `$O/HOST`, which stands for that machine's home.
const SSH: &str = r#"#!/bin/sh
[ "$1" != -- ] || shift
export HOME=$O/$1 SHELL=/bin/sh
shift
[ "$1" != -- ] || shift
cd && echo "$*" >>commands && exec sh -c "$*"
"#;

fn grading(t: &Scene, [script, locally, spread]: [&str; 3]) {
    t.put_program("grade", script);
    t.put("tests/input", "7\n");
    t.put("tests/expected", "49\n");
    let copy = "FILE *it = fopen(\"tests/expected\", \"r\"); if (it) fscanf(it, \"%d\", &n)";
    for (name, act) in [
        ("able", "n *= n"),
        ("broken", "n n"),
        ("copier", copy),
        ("crasher", "__builtin_trap()"),
    ] {
        let source = format!(
            "#include <stdio.h>\nint main(void) {{ int n; scanf(\"%d\", &n); {act}; printf(\"%d\\n\", n); }}"
        );
        t.put(&format!("submissions/{name}/main.c"), source);
    }
    let bare = t.sh("cc submissions/copier/main.c -o $O/copier && $O/copier <tests/input");
    assert_eq!(bare.succeeds(), "49\n");
    let grades = "submissions/able correct\nsubmissions/broken does-not-build\n\
        submissions/copier wrong\nsubmissions/crasher failed:signaled\n";
    assert_eq!(shell(t, locally).succeeds(), grades);

    t.put_program("$H/bin/ssh", t.expand(SSH));
    t.put("machines", "1/first.test\n1/second.test\n");
    let machines = ["$O/first.test", "$O/second.test"].map(|home| t.mkdir(home));
    let said = shell(t, spread).exits(0);
    assert!(said.stdout.ends_with(grades), "{said}");
    for home in machines {
        let commands = std::fs::read_to_string(home.join("commands")).unwrap();
        assert!(commands.contains("submissions/"), "{commands}");
    }
}

fn continuous_integration(t: &Scene, [commands]: [&str; 1]) {
    project(
        t,
        &format!("check:\n\t@{SERVE_SELF}; echo CI=$$CI TOKEN=$$TOKEN\n"),
    );
    let job = shell(t, commands).env("CI", "true").env("TOKEN", "secret");
    assert!(job.succeeds().ends_with("\nserved\nCI=true TOKEN=\n"));
    assert!(t.read("../result.json").contains(r#""verdict": "exited""#));
}
