//! Turns rules into classic BPF. Jumps go forward only, so the program is written back to front.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET};
use libc::{BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::{Action, Condition, Rule};
use crate::Errno;
use crate::arch::AUDIT_ARCH;

/// x32 calls pass the architecture check and have this bit in their number.
const FIRST_X32_CALL: u32 = 0x4000_0000;
const FOREIGN: Action = Action::Refuse(Errno::NOSYS);

// Offsets in `struct seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// The place of an instruction, counted from the end of the program.
type Label = usize;

/// Where a jump goes. A return is written only when none is in reach.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    At(Label),
    Return(Action),
}

/// The calls from `first` up to the next span's, all decided alike.
struct Span<'a> {
    first: u32,
    cases: &'a [Rule<'a>],
    otherwise: Action,
}

impl Span<'_> {
    fn decides_like(&self, other: &Span<'_>) -> bool {
        let same = |(a, b): (&Rule, &Rule)| (a.conditions, a.action) == (b.conditions, b.action);
        self.otherwise == other.otherwise
            && self.cases.len() == other.cases.len()
            && self.cases.iter().zip(other.cases).all(same)
    }
}

pub(super) fn compile(rules: &[Rule<'_>], default: Action) -> Vec<sock_filter> {
    let mut rules = std::borrow::Cow::Borrowed(rules);
    if !rules.is_sorted_by_key(|rule| rule.call.id()) {
        rules.to_mut().sort_by_key(|rule| rule.call.id());
    }
    let mut program = Program::default();
    let tree = program.tree(&spans(&rules, default));
    let native = program.load(NUMBER_OFFSET, tree);
    let check = program.jump(BPF_JEQ, AUDIT_ARCH, native, Target::Return(FOREIGN));
    program.load(ARCHITECTURE_OFFSET, check);
    program.reversed.reverse();
    program.reversed
}

/// Divides all call numbers into as few spans as possible. `rules` is sorted by call.
fn spans<'a>(rules: &'a [Rule<'a>], default: Action) -> Vec<Span<'a>> {
    let mut spans: Vec<Span> = Vec::new();
    let mut push = |first, cases, otherwise| {
        let span = Span {
            first,
            cases,
            otherwise,
        };
        if !spans.last().is_some_and(|last| last.decides_like(&span)) {
            spans.push(span);
        }
    };
    let mut next = 0;
    for group in rules.chunk_by(|a, b| a.call == b.call) {
        let number = group[0].call.id() as u32;
        if number > next {
            push(next, &[], default);
        }
        let (mut cases, otherwise) = match group.iter().position(|r| r.conditions.is_empty()) {
            Some(last) => (&group[..last], group[last].action),
            None => (group, default),
        };
        while let [earlier @ .., last] = cases
            && last.action == otherwise
        {
            cases = earlier;
        }
        push(number, cases, otherwise);
        next = number + 1;
    }
    push(next, &[], default);
    push(FIRST_X32_CALL, &[], FOREIGN);
    spans
}

#[derive(Default)]
struct Program {
    reversed: Vec<sock_filter>,
    returns: Vec<(Action, Label)>,
}

impl Program {
    fn tree(&mut self, spans: &[Span<'_>]) -> Target {
        match spans {
            [only] => self.cases(only),
            // One odd call amid a run of like ones takes one test, not two.
            [before, odd, after] if odd.first + 1 == after.first && before.decides_like(after) => {
                let (others, matched) = (self.cases(before), self.cases(odd));
                self.jump(BPF_JEQ, odd.first, matched, others)
            }
            _ => {
                let (low, high) = spans.split_at(spans.len() / 2);
                let (above, below) = (self.tree(high), self.tree(low));
                self.jump(BPF_JGE, high[0].first, above, below)
            }
        }
    }

    fn cases(&mut self, span: &Span<'_>) -> Target {
        let mut next_case = Target::Return(span.otherwise);
        for case in span.cases.iter().rev() {
            let mut passed = Target::Return(case.action);
            for condition in case.conditions.iter().rev() {
                passed = self.condition(condition, passed, next_case);
            }
            next_case = passed;
        }
        next_case
    }

    fn condition(&mut self, condition: &Condition, passed: Target, failed: Target) -> Target {
        let (mut same, different) = if condition.equal {
            (passed, failed)
        } else {
            (failed, passed)
        };
        for half in [1, 0] {
            let offset = ARGUMENTS_OFFSET + 8 * condition.index as u32 + 4 * half;
            let mask = (condition.mask >> (32 * half)) as u32;
            let value = (condition.value >> (32 * half)) as u32;
            let test = match (mask, value) {
                (0, _) => continue,
                (u32::MAX, _) => self.jump(BPF_JEQ, value, same, different),
                (_, 0) => self.jump(BPF_JSET, mask, different, same),
                _ => {
                    self.jump(BPF_JEQ, value, same, different);
                    Target::At(self.push(BPF_ALU | BPF_AND, mask, 0, 0))
                }
            };
            same = self.load(offset, test);
        }
        same
    }

    /// Loads a word, then goes on to `next`.
    fn load(&mut self, offset: u32, next: Target) -> Target {
        self.within(0, next);
        Target::At(self.push(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0))
    }

    fn jump(&mut self, test: u32, operand: u32, yes: Target, no: Target) -> Target {
        // Bringing `no` into reach may put one more instruction before `yes`.
        let yes = self.within(usize::from(u8::MAX) - 1, yes);
        let no = self.within(usize::from(u8::MAX), no);
        let (yes, no) = (self.distance(yes) as u8, self.distance(no) as u8);
        Target::At(self.push(BPF_JMP | test, operand, yes, no))
    }

    /// A label that leads to `target`, at most `reach` past the next instruction to be written.
    fn within(&mut self, reach: usize, target: Target) -> Label {
        match target {
            Target::At(label) if self.distance(label) <= reach => label,
            Target::At(label) => self.push(BPF_JMP | BPF_JA, self.distance(label) as u32, 0, 0),
            Target::Return(action) => match self.returns.iter().rfind(|(a, _)| *a == action) {
                Some(&(_, label)) if self.distance(label) <= reach => label,
                _ => {
                    let label = self.push(BPF_RET, action.code(), 0, 0);
                    self.returns.push((action, label));
                    label
                }
            },
        }
    }

    fn distance(&self, label: Label) -> usize {
        self.reversed.len() - 1 - label
    }

    fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) -> Label {
        let code = code as u16;
        self.reversed.push(sock_filter { code, jt, jf, k });
        self.reversed.len() - 1
    }
}
