//! Plug-in rules, over each transport.

use ancho_testkit::{Scene, compile_with, stage};

use super::Named;
use crate::sandbox::BARE;
use crate::workload::Workload;

pub const GROUP: &[Named] = &[("rules", find)];

const NO_UNLINK: &str = include_str!("../../../../examples/rules/no_unlink.c");
const OPEN_REGEX: &str = include_str!("../../../../examples/rules/open_regex.c");

fn find(t: &Scene) -> Workload<'_> {
    for (name, source) in [("NO_UNLINK", NO_UNLINK), ("OPEN_REGEX", OPEN_REGEX)] {
        let header = include_str!("../../../../include/ancho/rule.h");
        let source = source.replace("#include <ancho/rule.h>", header);
        let plugin = compile_with(&name.to_lowercase(), &source, &["-shared", "-fPIC"]);
        t.define(name, plugin.display());
    }
    t.define("HOST", stage(crate::built("ancho-rule-host")).display());
    let mut sandboxes = vec![(BARE, String::new())];
    for transport in ["notify", "ptrace"] {
        let prefix = format!(
            "env ANCHO_RULE_HOST=$HOST $ANCHO run -r $W --intercept {transport} \
            --rule $NO_UNLINK --rule '$OPEN_REGEX=^/;^/dev/null$' --"
        );
        sandboxes.push((transport, prefix));
    }
    for file in 0..20_000 {
        let size = if file % 1000 == 0 { 4096 } else { 0 };
        t.put(&format!("tree/{}/{file}", file / 50), vec![b'x'; size]);
    }
    let description = "`find -size` over 20,000 files in 400 folders, under the plug-ins \
        `no_unlink` and `open_regex`, with each value of `--intercept`";
    Workload::new(description, 6).timing(t, sandboxes, "find tree -type f -size +2k")
}
