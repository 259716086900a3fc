//! A malformed or huge ELF file is judged from its headers, within a cap on memory and time.

use std::fs;

use ancho_testkit::*;

const CAPPED: &str = "exec prlimit --data=268435456 --cpu=5 $RUN --";
const HUGE: u64 = 64 << 30;

// Offsets in a 64-bit file's header, and in one of its program headers.
const KIND: usize = 16;
const MACHINE: usize = 18;
const TABLE_OFFSET: usize = 32;
const ENTRY_SIZE: usize = 54;
const ENTRY_COUNT: usize = 56;
const SEGMENT_SIZE: usize = 32;
const INTERPRETER: u32 = 3;

fn sound() -> Vec<u8> {
    fs::read("/bin/true").unwrap()
}

/// A sound program with `length` bytes at `offset` set to their largest value.
fn damaged(offset: usize, length: usize) -> Vec<u8> {
    let mut program = sound();
    program[offset..][..length].fill(0xff);
    program
}

fn interpreter_header() -> usize {
    let mut headers = (64..).step_by(56);
    let program = sound();
    let found = headers.find(|at| program[*at..].starts_with(&INTERPRETER.to_ne_bytes()));
    found.unwrap()
}

/// The file is sparse, so it takes no room.
fn make_huge(t: &Scene, name: &str) {
    t.command(&format!("truncate -s {HUGE} {name}")).succeeds();
}

#[apply(each_engine_and_lean)]
fn a_malformed_program_is_refused_by_name(t: &Scene) {
    let cases = [
        ("magic-alone", b"\x7fELF".to_vec()),
        ("header-alone", sound()[..64].to_vec()),
        ("unknown-kind", damaged(KIND, 2)),
        ("unknown-machine", damaged(MACHINE, 2)),
        ("table-past-the-end", damaged(TABLE_OFFSET, 8)),
        ("huge-entries", damaged(ENTRY_SIZE, 2)),
        ("countless-entries", damaged(ENTRY_COUNT, 2)),
        (
            "endless-interpreter",
            damaged(interpreter_header() + SEGMENT_SIZE, 8),
        ),
    ];
    for (name, content) in cases {
        t.put_program(name, content);
        let refuse = || t.sh(&format!("{CAPPED} ./{name}")).exits(126);
        refuse().complains("error: ").complains(name);
        if name != "header-alone" {
            make_huge(t, name);
            refuse().complains("error: ").complains(name);
        }
    }
}

#[apply(each_engine_and_lean)]
fn a_huge_sound_program_runs(t: &Scene) {
    t.put_program("huge", sound());
    make_huge(t, "huge");
    t.sh(&format!("{CAPPED} ./huge")).succeeds();
}
