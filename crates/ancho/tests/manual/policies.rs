use ancho_testkit::Scene;

use crate::page::page;
use crate::{c_project, shell};

page! { "docs/policies.md":
    "Policies" => policy_file,
    "SHILL's format" => shills_format,
}

fn policy_file(t: &Scene, [policy, commands]: [&str; 2]) {
    c_project(t, "");
    t.put("ancho.toml", policy);
    let said = shell(t, commands).succeeds();
    assert!(said.contains("*.example.org:443"), "{said}");
    t.command("./hello").succeeds();
}

fn shills_format(t: &Scene, [policy, command]: [&str; 2]) {
    t.put("notes.policy", policy);
    t.put("notes/today", "tea\n");
    assert_eq!(shell(t, command).succeeds(), "tea\n");
}
