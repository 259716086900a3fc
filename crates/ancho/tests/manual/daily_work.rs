use ancho_testkit::Scene;

use crate::hosts::{needs_own_network, online};
use crate::page::{lines, page, steps};
use crate::{c_project, shell};

page! { "docs/daily-work.md":
    "A day's work, and coding agents" => first_shell,
    "Coding agents" => coding_agents,
    "Registries and remotes" => registries,
    "Secrets in the project" => secrets,
    "Homes" => homes,
    "Listing and removing them" => listing,
}

fn first_shell(t: &Scene, [command]: [&str; 1]) {
    c_project(t, "");
    t.put(
        "$H/.gitconfig",
        "[user]\nname = You\nemail = you@example.org",
    );
    t.put("$H/diary", "private\n");
    let typed =
        "make -s && git add main.c && git commit -qm Work; cat $H/diary; git log --format=%s";
    let said = shell(t, command).input(t.expand(typed)).succeeds();
    assert_eq!(said, "Work\n");
}

fn registries(t: &Scene, [by_flag, policy, by_name]: [&str; 3]) {
    needs_own_network!();
    t.put(
        "$O/site/package/package.json",
        r#"{"name": "a", "version": "1.0.0"}"#,
    );
    t.sh("cd $O/site && tar czf a.tgz package").succeeds();
    let package = serde_json::json!({"dependencies": {"a": "https://registry.example.org/a.tgz"}});
    t.put("package.json", package.to_string());
    t.put(
        ".npmrc",
        "audit=false\ncafile=/etc/ssl/certs/ca-certificates.crt\n",
    );
    t.put("$H/.npmrc", "registry=https://registry.example.org/\n");
    t.put("$H/.config/ancho/work.toml", policy);
    let forget = "rm -r node_modules/a; ancho kept remove --caches";
    online(t, &format!("{by_flag}{forget}\n{by_name}"));
    assert!(t.exists("node_modules/a/package.json"));
}

fn secrets(t: &Scene, [console]: [&str; 1]) {
    t.put(".env", "KEY=secret\n");
    t.put(".env.example", "KEY=...");
    let [(command, shown)] = steps(console);
    assert_eq!(shell(t, command).succeeds().trim_end(), shown);
}

fn homes(t: &Scene, [console]: [&str; 1]) {
    for (command, shown) in steps::<2>(console) {
        assert_eq!(shell(t, command).succeeds().trim_end(), shown);
    }
}

fn listing(t: &Scene, [console]: [&str; 1]) {
    shell(
        t,
        "ancho run --home notes -- true; ancho run -p dev -- true",
    )
    .succeeds();
    // Keys, sizes, dates and paths differ.
    let words = |text: &str| {
        let is_fixed = |word: &&str| word.chars().all(char::is_alphabetic) && word.len() != 8;
        Vec::from_iter(text.split_whitespace().filter(is_fixed).map(String::from))
    };
    for (command, shown) in steps::<2>(console) {
        let said = shell(t, command).succeeds().replace("dev-", "dev ");
        assert_eq!(words(&said), words(&shown.replace("dev-", "dev ")));
    }
}

/// The real ones run in `make compat`.
fn coding_agents(t: &Scene, [commands]: [&str; 1]) {
    needs_own_network!();
    for command in lines::<4>(commands) {
        let name = command.rsplit(' ').next().unwrap();
        let agent = "#!/bin/sh\necho >>~/runs; wc -l <~/runs; echo edit >>work\n";
        t.put_program(&format!("$H/bin/{name}"), agent);
    }
    assert_eq!(online(t, &commands.repeat(2)), "1\n1\n1\n1\n2\n2\n2\n2\n");
    assert_eq!(t.read("work").lines().count(), 8);
}
