//! The filter compiler against the meaning of its rules, and against libseccomp.

#![cfg(target_arch = "x86_64")]

use std::process::Command;

use ancho_sys::seccomp::{Action, Condition, Filter, Rule};
use ancho_sys::{Errno, Sysno};

const X86_64: u32 = 0xc000_003e;
const I386: u32 = 0x4000_0003;
const X32: u32 = 0x4000_0000;
const DEFAULT: Action = Action::Refuse(Errno::NOSYS);
const WORDS: [u64; 6] = [0, 1, 6, 0xffff_ffff, 1 << 32, (7 << 32) + 6];

type Instruction = (u16, u8, u8, u32);

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn word(&mut self) -> u64 {
        WORDS[self.below(WORDS.len())]
    }

    fn errno(&mut self) -> i32 {
        self.below(4) as i32
    }
}

fn action(errno: i32) -> Action {
    if errno == 0 {
        Action::Allow
    } else {
        Action::Refuse(Errno::from_raw_os_error(errno))
    }
}

fn code(action: Action) -> u32 {
    match action {
        Action::Refuse(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error() as u32,
        _ => libc::SECCOMP_RET_ALLOW,
    }
}

fn compile(cases: &[(Sysno, Vec<Condition>, Action)]) -> Vec<Instruction> {
    let rules: Vec<Rule> = cases
        .iter()
        .map(|(call, conditions, action)| Rule {
            call: *call,
            conditions,
            action: *action,
        })
        .collect();
    let filter = Filter::compile(&rules, DEFAULT);
    filter
        .instructions()
        .iter()
        .map(|it| (it.code, it.jt, it.jf, it.k))
        .collect()
}

/// Runs classic BPF as the kernel would.
fn run(program: &[Instruction], architecture: u32, number: u32, args: [u64; 6]) -> u32 {
    let halves = args
        .into_iter()
        .flat_map(|arg| [arg as u32, (arg >> 32) as u32]);
    let data: Vec<u32> = [number, architecture, 0, 0]
        .into_iter()
        .chain(halves)
        .collect();
    let (mut next, mut accumulator, mut index) = (0, 0, 0);
    loop {
        let (code, yes, no, k) = program[next];
        let branch = |taken: bool| usize::from(if taken { yes } else { no });
        next += 1;
        match code {
            0x20 => accumulator = data[k as usize / 4],
            0x54 => accumulator &= k,
            0x00 => accumulator = k,
            0x07 => index = accumulator,
            0x87 => accumulator = index,
            0x6c => accumulator <<= index,
            0x05 => next += k as usize,
            0x15 => next += branch(accumulator == k),
            0x25 => next += branch(accumulator > k),
            0x35 => next += branch(accumulator >= k),
            0x45 => next += branch(accumulator & k != 0),
            0x06 => return k,
            _ => panic!("unknown instruction {code:#x}"),
        }
    }
}

#[test]
fn the_first_rule_that_holds_decides_however_far_the_jumps() {
    let mut random = Random(1);
    let calls: Vec<Sysno> = Sysno::iter().collect();
    for size in [0, 1, 5, 60, 900] {
        let condition = |random: &mut Random| {
            let mask = random.word();
            let condition = Condition::wide(random.below(6), mask, random.word() & mask);
            if random.below(2) == 0 {
                condition
            } else {
                condition.negated()
            }
        };
        let mut case = |_| {
            let conditions = (0..random.below(3))
                .map(|_| condition(&mut random))
                .collect();
            (
                calls[random.below(calls.len())],
                conditions,
                action(random.errno()),
            )
        };
        let cases: Vec<(Sysno, Vec<Condition>, Action)> = (0..size).map(&mut case).collect();
        let program = compile(&cases);
        for number in (0..520).cycle().take(5200) {
            let args = [(); 6].map(|()| random.word());
            let first = cases.iter().find(|(call, conditions, _)| {
                call.id() == number && conditions.iter().all(|it| it.holds(&args))
            });
            let number = number as u32;
            assert_eq!(
                run(&program, X86_64, number, args),
                code(first.map_or(DEFAULT, |case| case.2)),
                "call {number} of {size} rules"
            );
            assert_eq!(run(&program, I386, number, args), code(DEFAULT));
            assert_eq!(run(&program, X86_64, number | X32, args), code(DEFAULT));
        }
    }
}

#[test]
fn libseccomp_decides_alike() {
    let mut random = Random(2);
    let (mut cases, mut lines) = (Vec::new(), String::new());
    for call in Sysno::iter().filter(|call| call.id() < 330 && call.id() % 7 != 0) {
        let (errno, index, mask) = (random.errno(), random.below(6), random.word());
        let value = random.word() & mask;
        lines += &format!("{} {errno} {index} {mask} {value}\n", call.id());
        cases.push((
            call,
            vec![Condition::wide(index, mask, value)],
            action(errno),
        ));
    }
    let script =
        r#"cc -o "$1/reference" tests/reference.c -lseccomp && printf %s "$2" | "$1/reference""#;
    let output = Command::new("timeout")
        .args([
            "120",
            "sh",
            "-c",
            script,
            "sh",
            env!("CARGO_TARGET_TMPDIR"),
            &lines,
        ])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let decode = |&[a, b, yes, no, k @ ..]: &[u8; 8]| {
        (u16::from_ne_bytes([a, b]), yes, no, u32::from_ne_bytes(k))
    };
    let theirs: Vec<Instruction> = output.stdout.as_chunks().0.iter().map(decode).collect();
    let ours = compile(&cases);
    for number in (0..400).cycle().take(8000) {
        let args = [(); 6].map(|()| random.word());
        for (architecture, number) in [(X86_64, number), (X86_64, number | X32), (I386, number)] {
            assert_eq!(
                run(&ours, architecture, number, args),
                run(&theirs, architecture, number, args),
                "call {number}"
            );
        }
    }
}
