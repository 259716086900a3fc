//! A day's work under `-p dev`, with real tools. Every server is the test's own, on loopback.

use ancho_testkit::{Cmd, Running, SYSTEM_PATH, Scene, variants};

use crate::{LONG, only_in_make_compat, serve, use_installed_tools, web_server};

/// The user's own settings, which name the mirrors.
const SETTINGS: [(&str, &str); 6] = [
    (
        ".gitconfig",
        "[user]\nname = You\nemail = you@example.org\n",
    ),
    (
        ".npmrc",
        "registry=$URL/npm/\n//example.org/:_authToken=hunter2\n",
    ),
    (".config/pip/pip.conf", "[global]\nindex-url = $URL/pypi\n"),
    (".config/go/env", "GOPROXY=$URL/go\nGOSUMDB=off\n"),
    (
        ".cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+$URL/cargo/'\n",
    ),
    (
        ".m2/settings.xml",
        "<settings><mirrors><mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>$URL/maven</url></mirror></mirrors></settings>",
    ),
];
/// Where those tools keep their downloads outside a sandbox.
const SHARED: [&str; 3] = ["$H/.cargo/registry", "$H/go/pkg/mod", "$H/.m2/repository"];

/// The files of the project's first commit.
#[rustfmt::skip]
const PROJECT: [(&str, &str); 12] = [
    (".gitignore", "node_modules\n.venv\n.uv\ntarget\n.env\n"),
    (".env.example", "TOKEN=\n"),
    ("web/package.json", "{}"),
    ("app/package.json", "{}"),
    ("Cargo.toml", "[package]\nname = 'day'\nedition = '2021'\n[dependencies]\nfive = '1'\n"),
    ("src/main.rs", "fn main() { println!(\"{}\", five::FIVE); }"),
    ("server/go.mod", "module day\ngo 1.19\n"),
    ("server/main.go", "package main\nimport \"example.org/five\"\nfunc main() { println(five.Five) }\n"),
    ("pom.xml", include_str!("day/pom.xml")),
    ("src/main/java/Day.java", "class Day { public static void main(String[] a) { System.out.println(5); } }"),
    ("bug.c", "#include <stdlib.h>\nint at(int *p, int i) { return p[i]; }\n\
        int main(int n, char **) { int *p = calloc(2, 4), v = at(p, n); free(p); return v; }"),
    (".pre-commit-config.yaml", "repos:\n- repo: local\n  hooks:\n  \
        - {id: a, name: checked, entry: 'true', language: system}\n"),
];

/// What is built from downloads, each with the end of what it prints.
#[rustfmt::skip]
const BUILDS: [(&str, &str); 3] = [
    ("cargo run --quiet", "5\n"),
    ("cd server && go mod tidy && go build -o ../target/server && ../target/server 2>&1", "5\n"),
    ("mvn --batch-mode --quiet compile >&2 && java -cp target/maven/classes Day", "5\n"),
];
#[rustfmt::skip]
const INSTALLS: [(&str, &str); 4] = [
    ("cd web && npm install --no-audit five && node -p 'require(`five`)'", "5\n"),
    ("cd app && pnpm add five && node -p 'require(`five`)' && test ! -e ../.pnpm-store", "5\n"),
    ("python3 -m venv .venv && .venv/bin/pip install five && .venv/bin/python -c 'import five; print(five.FIVE)'", "5\n"),
    ("uv venv .uv && uv pip install --python .uv five && .uv/bin/python -c 'import five; print(five.FIVE)'", "5\n"),
];
#[rustfmt::skip]
const CHECKS: [(&str, &str); 6] = [
    ("PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; export PGDATA=~/database PGPORT=$DATABASE
        initdb --no-sync && pg_ctl start --log ~/log --options '-k /tmp' &&
        psql -h localhost -d postgres -Atc 'create table t as select 5' -c 'table t' && pg_ctl --silent stop", "5\n"),
    ("cc -g -fsanitize=address bug.c -o target/bug && target/bug && echo clean", "clean\n"),
    ("target/bug 1 2>&1 | grep -om1 heap-buffer-overflow", "heap-buffer-overflow\n"),
    ("gdb -batch -ex 'break at' -ex 'run 1 2 3 4' -ex 'print i' -ex kill target/bug | grep '^[$]1'", "= 5\n"),
    ("pre-commit run --all-files", "Passed\n"),
    ("cat .env ~/.npmrc $H/.npmrc .env.example 2>&1 | grep -v 'No such file'", "TOKEN=\n"),
];

/// Runs `script` in `folder`, with these flags after `-p dev`.
fn dev(t: &Scene, folder: &str, flags: &str, script: &str) -> Cmd {
    let path = format!("$H/.local/bin:$TOOLS/rust/bin:/usr/local/go/bin:{SYSTEM_PATH}");
    let run = t.run_sh(&format!("-p dev {flags}"), script);
    let run = run.env("PATH", t.expand(&path));
    let run = run.env("UV_DEFAULT_INDEX", t.expand("$URL/pypi"));
    run.current_dir(t.path(folder)).timeout(LONG)
}

/// Installs pnpm, uv and pre-commit as their own instructions do.
fn install_in_home(t: &Scene) {
    use_installed_tools(t);
    let install = "mkdir -p $H/.local/bin $H/.local/lib/node_modules && cd $H/.local &&
        cp -r $TOOLS/npm/lib/node_modules/pnpm lib/node_modules && cp -P $TOOLS/npm/bin/pnpm bin &&
        cp $TOOLS/python/bin/uv bin && ln -s $TOOLS/python/bin/pre-commit bin";
    t.sh(install).timeout(LONG).succeeds();
}

/// Starts the registries on `$URL`, and serves the project's repository as `$ORIGIN`.
fn start_servers(t: &Scene) -> [Running; 2] {
    let web = web_server(t);
    t.define("URL", t.expand("http://127.0.0.1:$PORT"));
    let publish = t.command("sh -c").arg(include_str!("day/publish.sh"));
    let publish = publish.args(["publish", &t.expand("$URL")]);
    publish.current_dir(&t.o).succeeds();
    for (name, text) in SETTINGS {
        t.put(&format!("$H/{name}"), t.expand(text));
    }
    for (name, text) in PROJECT {
        t.put(&format!("$O/other/{name}"), text);
    }
    let share = "cd $O && ln -s $TOOLS/maven/repository maven && git init -qb main --bare day.git &&
        cd other && git init -qb main && git add . && git commit -qm First && git push -q ../day.git main";
    t.sh(share).succeeds();
    let port = t.free_port("GIT");
    t.define("ORIGIN", format!("git://127.0.0.1:{port}/day.git"));
    let daemon = "git daemon --listen=127.0.0.1 --port=$GIT --base-path=$O --export-all --enable=receive-pack";
    [web, serve(t.command(daemon), port)]
}

variants!(day: view = Variant::VIEW, agent = Variant::AGENT);

fn day(t: &Scene) {
    only_in_make_compat!();
    install_in_home(t);
    let _servers = start_servers(t);
    t.free_port("DATABASE");
    for folder in SHARED {
        t.mkdir(folder);
    }
    let online = "--connect $URL --connect $ORIGIN";
    let work = |flags: &str, steps: &[(&str, &str)]| {
        for (script, end) in steps {
            let said = dev(t, "day", flags, script).exits(0);
            assert!(said.stdout.ends_with(end), "{said}");
        }
    };

    dev(t, ".", online, "git clone $ORIGIN").succeeds();
    t.put("day/.env", "TOKEN=hunter2\n");
    work(online, &[("git switch -c feature", "")]);
    work(online, &INSTALLS);
    work(online, &BUILDS);
    // What was downloaded has been kept.
    t.command("rm -r day/target").succeeds();
    work("", &BUILDS);
    work("", &CHECKS);

    let theirs =
        "cd $O/other && git commit -qm Theirs --allow-empty && git push -q ../day.git main";
    t.sh(theirs).succeeds();
    let share = "git add -A && git commit -m Mine && git fetch && git rebase origin/main &&
        git push -u origin feature";
    work(online, &[(share, "")]);
    let pushed = t.command("git -C $O/day.git log --format=%s feature");
    assert_eq!(pushed.succeeds(), "Mine\nTheirs\nFirst\n");
    let status = t.command("git -C day status --short --branch");
    assert_eq!(status.succeeds(), "## feature...origin/feature\n");
    for folder in SHARED {
        assert!(t.list(folder).is_empty(), "{folder}");
    }
}

variants!(vite: view = Variant::VIEW, agent = Variant::AGENT);

/// Vite loads every `.env*` that exists, and puts what it finds into the bundle.
fn vite(t: &Scene) {
    only_in_make_compat!();
    use_installed_tools(t);
    t.sh("cp -r $TOOLS/vite/* .").timeout(LONG).succeeds();
    t.put(".env", "VITE_A=hunter2\n");
    t.put(".env.local", "VITE_B=hunter3\n");
    t.put("index.html", "<script type=module src=main.js></script>");
    t.put("main.js", "console.log('built', import.meta.env)");
    let test = "import { test } from 'vitest'; test('a', () => console.log(import.meta.env))";
    t.put("a.test.js", test);
    let script = "npx --offline vite build && cat dist/assets/* && npx --offline vitest run";
    let bare = t.sh(script).timeout(LONG).succeeds();
    assert!(
        bare.contains("hunter2") && bare.contains("hunter3"),
        "{bare}"
    );
    for flags in ["-p node -w . --mask **/.env* --loopback", "-p dev"] {
        let said = t.run_sh(flags, script).timeout(LONG).succeeds();
        assert!(said.contains("passed") && said.contains("built"), "{said}");
        assert!(!said.contains("hunter"), "{said}");
    }
}

variants!(corepack: view = Variant::VIEW, agent = Variant::AGENT);

fn corepack(t: &Scene) {
    only_in_make_compat!();
    use_installed_tools(t);
    let install = "mkdir -p $H/.cache/node && cp -r $TOOLS/corepack $H/.cache/node";
    t.sh(install).succeeds();
    let run = t.run("-p node -w . -- corepack yarn --version");
    assert_eq!(run.timeout(LONG).succeeds(), "1.22.22\n");
}

variants!(ruby: view = Variant::VIEW, agent = Variant::AGENT);

fn ruby(t: &Scene) {
    only_in_make_compat!();
    let specification = "Gem::Specification.new('five', '1') { |it|
        it.summary = 'Five'; it.authors = ['You']; it.files = ['lib/five.rb'] }";
    t.put("five.gemspec", specification);
    t.put("lib/five.rb", "FIVE = 5");
    t.put("Gemfile", "gem 'five'\ngem 'rake'\n");
    let ruby = |script| t.run_sh("-p ruby -w .", script).timeout(LONG).succeeds();
    ruby("gem build five.gemspec && gem install --local five-1.gem && bundle install --local");
    assert_eq!(ruby("bundle exec ruby -rfive -rrake -e 'p FIVE'"), "5\n");
    t.command("ruby -rfive -e 1").fails();
}
