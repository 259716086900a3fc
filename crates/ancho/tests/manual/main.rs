//! The examples of the manual, run as they are written. The language's are in `tests/script`.

mod daily_work;
mod denials;
mod git;
mod hosts;
mod http;
mod inspect;
mod limits;
mod network;
mod page;
mod policies;
mod readme;
mod recipes;
mod review;
mod rules;
mod running;
mod staying_up;

use ancho_testkit::{Cmd, SYSTEM_PATH, Scene, stage};

/// A shell that stops at the first failure, and has ancho in its `PATH`.
fn shell(t: &Scene, script: &str) -> Cmd {
    prepared(t, t.command("sh -ec").arg(script))
}

/// `command`, with ancho installed and `$H/bin` for the reader's own programs.
fn prepared(t: &Scene, command: Cmd) -> Cmd {
    let folder = t.path("$ANCHO").with_file_name("");
    let path = t.expand(&format!("{}:$H/bin:{SYSTEM_PATH}", folder.display()));
    let host = stage(env!("CARGO_BIN_EXE_ancho-rule-host"));
    command.env("PATH", path).env("ANCHO_RULE_HOST", host)
}

/// Makes `$W` a repository, whose makefile has these rules.
fn project(t: &Scene, makefile: &str) {
    t.command("git init -q").succeeds();
    t.put("Makefile", t.expand(makefile));
}

/// Makes `$W` a repository whose `make` builds `hello`.
fn c_project(t: &Scene, more_rules: &str) {
    t.put("main.c", "int main(void) { return 0; }\n");
    let rules = "hello: main.o\n\tcc -o hello main.o\nmain.o: main.c\n\tcc -c main.c\n";
    project(t, &format!("{rules}{more_rules}"));
}

/// A program that prints `served` if it can reach a listener of its own.
const SERVE_SELF: &str = "python3 -ISc 'import socket as s; \
    it = s.create_server((\"localhost\", 0)); s.create_connection(it.getsockname()); print(\"served\")'";
