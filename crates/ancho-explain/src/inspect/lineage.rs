//! Finding a process's sandbox from what the kernel says of its ancestors and children.

use ancho_agent::{Family, Status};

const KEEPER: &str = "sandbox-keeper";

/// The process to inspect for `pid`, and the keeper of its sandbox.
pub(super) fn subject(pid: i32) -> Option<(i32, i32)> {
    let kept = keeper_above(pid).map(|keeper| (pid, keeper));
    kept.or_else(|| launched_by(pid))
}

pub(super) fn parent(pid: i32) -> Option<i32> {
    Status::of(pid).ok()?.number("PPid").filter(|it| *it > 0)
}

pub(super) fn name(pid: i32) -> Option<String> {
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// Any process can take a keeper's name, but none can shed a filter or `no_new_privs`.
fn is_kept_by(pid: i32, keeper: i32) -> bool {
    let number = |pid, field| Status::of(pid).ok()?.number::<u32>(field);
    name(keeper).is_some_and(|name| name == KEEPER)
        && number(pid, "NoNewPrivs") == Some(1)
        && number(pid, "Seccomp_filters") > number(keeper, "Seccomp_filters")
}

fn keeper_above(pid: i32) -> Option<i32> {
    let ancestors = std::iter::successors(parent(pid), |pid| parent(*pid));
    ancestors.filter(|it| is_kept_by(pid, *it)).last()
}

/// The program and keeper of the first sandbox that `pid` has launched, or that it keeps.
fn launched_by(pid: i32) -> Option<(i32, i32)> {
    let mut candidates = std::iter::once(pid).chain(Family::children(pid));
    candidates.find_map(|keeper| {
        let program = *Family::children(keeper).first()?;
        is_kept_by(program, keeper).then_some((program, keeper))
    })
}
