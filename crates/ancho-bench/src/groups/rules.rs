//! iPoJ's workloads under its two rules, as plug-ins, over each transport.

use std::env;
use std::path::PathBuf;

use ancho_testkit::{Scene, compile_with, stage};

use super::Named;
use crate::contender::{BARE, Contender};
use crate::results::Unit;
use crate::workload::Workload;

pub const GROUP: &[Named] = &[("rules-decode", decode), ("rules-find", find)];

/// The bare run, and the default engine with both rules over each transport.
fn contenders(t: &Scene) -> Vec<Contender> {
    let build = |name, source: &str| {
        let header = include_str!("../../../../include/ancho/rule.h");
        let source = source.replace("#include <ancho/rule.h>", header);
        compile_with(name, &source, &["-shared", "-fPIC"])
    };
    let no_unlink = build(
        "no_unlink",
        include_str!("../../../../examples/rules/no_unlink.c"),
    );
    let open_regex = build(
        "open_regex",
        include_str!("../../../../examples/rules/open_regex.c"),
    );
    let ancho =
        env::var_os("ANCHO_TEST_BINARY").map_or("target/release/ancho".into(), PathBuf::from);
    t.define(
        "HOST",
        stage(ancho.with_file_name("ancho-rule-host")).display(),
    );
    let rules = format!(
        "--rule {} --rule '{}=^/;^/dev/null$'",
        no_unlink.display(),
        open_regex.display()
    );
    let ruled = ["notify", "ptrace"].map(|transport| Contender {
        label: transport.to_owned(),
        is_peer: false,
        prefix: format!(
            "env ANCHO_RULE_HOST=$HOST $ANCHO run -r $W --intercept {transport} {rules} --"
        ),
    });
    [Contender::bare()].into_iter().chain(ruled).collect()
}

fn decode(t: &Scene) -> Workload<'_> {
    let wave = (0..3_000_000).map(|i| (f64::from(i).powf(1.2) / 300.0).sin() * 9000.0);
    let samples = wave.flat_map(|level| (level as i16).to_le_bytes());
    t.put("sound.raw", samples.collect::<Vec<u8>>());
    let encode = "oggenc --quiet --raw -b 160 -o sound sound.raw && for i in $(seq 35); do cp sound $i.ogg; done";
    t.sh(encode).succeeds();
    let description =
        "`oggdec` decoding 20 minutes of sound, under the rules `no_unlink` and `open_regex`";
    Workload::new(description, Unit::Seconds, 21)
        .paper("iPoJ has 1.14×")
        .timing(
            t,
            contenders(t),
            "sh -c 'exec oggdec --quiet --raw -o /dev/null *.ogg'",
        )
        .at_most("notify", 1.03, BARE)
}

fn find(t: &Scene) -> Workload<'_> {
    for file in 0..50_000 {
        let size = if file % 1000 == 0 { 4096 } else { 0 };
        t.put(
            &format!("tree/{}/{}/{file}", file / 2500, file / 50),
            vec![b'x'; size],
        );
    }
    let description = "`find -size` over 50,000 files in 1,000 folders, under the same two rules";
    Workload::new(description, Unit::Seconds, 11)
        .paper("iPoJ has over 2×")
        .timing(t, contenders(t), "find tree -type f -size +2k")
        .at_most("notify", 1.6, BARE)
}
