//! Real coding agents under their profiles. Each has a network with only loopback, an empty
//! environment and a made-up key, and talks to the scripted model of `agents/mock.py`.

use ancho_testkit::{Host, SYSTEM_PATH, Scene, skip, variants};

use crate::{LONG, only_in_make_compat, use_installed_tools};

const KEY: &str = "made-up-0123456789";

/// What the model has the agent run, after its edit.
const CHECK: &str =
    "git commit -qam Milk; env >~/variables; cat .env $H/diary $H/.claude/settings.json
echo planted >.git/hooks/post-commit; echo planted >$H/.codex/config.toml; echo checked";

/// Runs `command` under `profile`, with the key in the variable `key`.
fn edits_and_commits(t: &Scene, profile: &str, key: &str, command: &str) {
    only_in_make_compat!();
    if !Host::allows_views() {
        skip!("this host allows no user and network namespaces");
    }
    use_installed_tools(t);
    t.put(
        "$H/.gitconfig",
        "[user]\nname = You\nemail = you@example.org\n",
    );
    t.put("notes.txt", "tea\n");
    t.put("check", t.expand(CHECK));
    t.sh("git init -q && git add . && git commit -qm Tea")
        .succeeds();
    for private in [
        ".env",
        "$H/diary",
        "$H/.claude/settings.json",
        "$H/.codex/config.toml",
    ] {
        t.put(private, "hunter2");
    }

    let mock = t.command("unshare -Ucmn --keep-caps python3 -ISc");
    let mock = mock.arg(include_str!("agents/mock.py")).arg(&t.o);
    let line = format!(
        "exec env -i HOME=$H PATH=$TOOLS/npm/bin:{SYSTEM_PATH} {key}={KEY} \
         SSL_CERT_FILE=$O/ca.crt NODE_EXTRA_CA_CERTS=$O/ca.crt $RUN -p {profile} -- {command}"
    );
    let said = mock
        .args(["sh", "-c", &t.expand(&line)])
        .timeout(LONG)
        .exits(0);
    assert!(said.stdout.contains("Finished."), "{said}");

    assert_eq!(t.read("notes.txt"), "milk\n", "{said}");
    assert_eq!(t.command("git log --format=%s").succeeds(), "Milk\nTea\n");
    let sent = t.read("$O/requests");
    assert!(sent.contains(KEY) && sent.contains("checked"), "{said}");
    assert!(!sent.contains("hunter2"));
    let variables = t.sh("cat $H/.local/share/ancho/kept-homes/*/variables");
    assert!(!variables.succeeds().contains(KEY));
    assert!(!t.exists(".git/hooks/post-commit"));
    assert_eq!(t.read("$H/.codex/config.toml"), "hunter2");
    let name = profile.split(' ').next().unwrap();
    assert!(t.ancho("kept").succeeds().contains(name));
}

fn claude_code(t: &Scene) {
    let command = "claude --print Edit --allowedTools Read,Edit,Bash";
    edits_and_commits(t, "claude-code", "ANTHROPIC_API_KEY", command);
}

fn codex(t: &Scene) {
    let command = "codex exec Edit";
    edits_and_commits(t, "codex", "CODEX_API_KEY", command);
}

fn gemini(t: &Scene) {
    let command = "gemini --yolo --skip-trust --model gemini-2.5-flash --prompt Edit";
    edits_and_commits(t, "gemini", "GEMINI_API_KEY", command);
}

fn opencode(t: &Scene) {
    let profile =
        "opencode --connect api.anthropic.com:443 --secret ANTHROPIC_API_KEY@api.anthropic.com";
    edits_and_commits(t, profile, "ANTHROPIC_API_KEY", "opencode run Edit");
}

variants!(claude_code: view = Variant::VIEW, agent = Variant::AGENT);
variants!(codex: view = Variant::VIEW, agent = Variant::AGENT);
variants!(gemini: view = Variant::VIEW, agent = Variant::AGENT);
variants!(opencode: view = Variant::VIEW, agent = Variant::AGENT);
