use ancho_testkit::Scene;
use serde_json::Value;

use crate::page::{blocks, page};
use crate::shell;

page! { "docs/limits.md":
    "Limits and reports" => program_that_fits,
    "The report" => program_that_takes_too_much,
}

fn report(t: &Scene) -> Value {
    serde_json::from_str(&t.read("result.json")).unwrap()
}

fn program_that_fits(t: &Scene, [command]: [&str; 1]) {
    t.put_program("solution", "#!/bin/sh\necho 42\n");
    assert_eq!(shell(t, command).succeeds(), "42\n");
    assert_eq!(report(t)["limits"].as_object().unwrap().len(), 5);
}

fn program_that_takes_too_much(t: &Scene, [shown]: [&str; 1]) {
    let [command] = blocks(
        include_str!("../../../../docs/limits.md"),
        "Limits and reports",
    );
    // Only the memory limit is left, as in the report that is shown.
    let (_, rest) = command.split_once("--report").unwrap();
    t.put_program(
        "solution",
        "#!/usr/bin/perl\n$held = 'x' x 300e6; sleep 60;\n",
    );
    shell(t, &format!("ancho run --memory 256M --report{rest}")).exits(137);

    let (shown, mut real) = (serde_json::from_str::<Value>(shown).unwrap(), report(t));
    let measured = ["/wall_time", "/cpu_time", "/peak_memory", "/peak_processes"];
    for field in [&measured[..], &["/engine", "/limits/memory/enforced_by"]].concat() {
        *real.pointer_mut(field).unwrap() = shown.pointer(field).unwrap().clone();
    }
    assert_eq!(real, shown);
}
