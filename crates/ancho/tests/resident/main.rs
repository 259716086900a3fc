//! `ancho start`, `exec`, `list` and `stop`. The tests of `ancho serve` are in `python/tests`.

mod commands;
mod names;
mod streams;
mod terminal;

use ancho_testkit::{Cmd, Process, Scene};
use serde_json::Value;

/// A sandbox named `$BOX`, which is stopped when this is dropped. `$EXEC` runs a command in it.
struct Started<'a>(&'a Scene);

/// Defines `$BOX` as a name that no other test has.
fn name(t: &Scene) {
    let folder = t.w.parent().unwrap().file_name().unwrap();
    t.define("BOX", folder.display());
    t.define("EXEC", t.expand("$ANCHO exec $BOX"));
}

fn start<'a>(t: &'a Scene, flags: &str) -> Started<'a> {
    name(t);
    let line = format!("start $BOX {} {flags}", t.engine_flags());
    assert_eq!(t.ancho(&line).exits(0).stderr, "");
    Started(t)
}

/// What `ancho list` says of `$BOX`.
fn listed(t: &Scene) -> Option<Value> {
    let list: Value = serde_json::from_str(&t.ancho("list --json").succeeds()).unwrap();
    let mut all = list["sandboxes"].as_array().unwrap().iter();
    all.find(|it| it["name"] == t.expand("$BOX")).cloned()
}

impl Started<'_> {
    fn exec(&self, arguments: &str) -> Cmd {
        self.0.ancho(&format!("exec $BOX {arguments}"))
    }

    fn sh(&self, script: &str) -> Cmd {
        self.exec("-- sh -c").arg(self.0.expand(script))
    }

    fn pid(&self) -> u32 {
        listed(self.0).unwrap()["pid"].as_u64().unwrap() as u32
    }

    /// How many of its processes have this name.
    fn count(&self, name: &str) -> usize {
        let family = Process::family(self.pid());
        family.iter().filter(|it| it.name == name).count()
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.0.ancho("stop $BOX").output();
    }
}
