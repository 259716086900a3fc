use ancho_testkit::Scene;

use crate::hosts::{needs_own_network, online};
use crate::page::{page, steps};
use crate::shell;

page! { "docs/http.md":
    "Allowing requests" => allowing_requests,
    "Secrets" => secrets,
    "In a policy" => in_a_policy,
}

fn allowing_requests(t: &Scene, [block]: [&str; 1]) {
    needs_own_network!();
    let [(command, shown)] = steps(block);
    assert_eq!(online(t, command).trim_end(), shown);
}

fn secrets(t: &Scene, [block]: [&str; 1]) {
    let [(export, _), (command, shown)] = steps(block);
    let printed = shell(t, &format!("{export}\n{command}")).succeeds();
    assert_eq!(
        (&printed[..6], printed.trim().len()),
        (&shown[..6], shown.len())
    );
}

fn in_a_policy(t: &Scene, [policy]: [&str; 1]) {
    t.put("p.toml", policy);
    t.put("$H/.config/npm-token", "npm-value\n");
    t.put_program("$O/gh", "#!/bin/sh\necho gh-value");
    let run =
        "PATH=$O:$PATH API_KEY=value ancho run -p p.toml -- printenv API_KEY NPM_TOKEN GH_TOKEN";
    let printed = shell(t, &t.expand(run)).succeeds();
    assert_eq!(printed.matches("ancho-").count(), 3, "{printed}");
}
