//! A shorter program for rules that decide nearly every call: a bitmap for each 32 calls.

use std::ops::Range;

use libc::{BPF_ALU, BPF_AND, BPF_IMM, BPF_JEQ, BPF_JGE, BPF_JSET, BPF_LD, BPF_LSH, BPF_MISC};
use libc::{BPF_TAX, BPF_TXA, BPF_X};

use super::{FIRST_X32_CALL, NUMBER_OFFSET, Program, Span, Target};
use crate::seccomp::Action;

/// Leaves `1 << number % 32` in X.
const SELECT_BIT: [(u32, u32); 5] = [
    (BPF_ALU | BPF_AND, 31),
    (BPF_MISC | BPF_TAX, 0),
    (BPF_LD | BPF_IMM, 1),
    (BPF_ALU | BPF_LSH | BPF_X, 0),
    (BPF_MISC | BPF_TAX, 0),
];

impl Program {
    pub(super) fn bitmaps(&mut self, spans: &[Span<'_>]) -> Target {
        let last = spans.partition_point(|span| span.first < FIRST_X32_CALL) - 1;
        let words = spans[last].first.div_ceil(32);
        if words == 0 {
            return self.tree(spans);
        }
        let (beyond, within) = (self.tree(&spans[last..]), self.words(spans, 0..words));
        let tree = self.jump(BPF_JGE, 32 * words, beyond, within);
        let mut next = self.load(NUMBER_OFFSET, tree);
        for (code, operand) in SELECT_BIT.into_iter().rev() {
            next = Target::At(self.push(code, operand, 0, 0));
        }
        // The kernel remembers what is allowed only up to the first shift. `read` is call zero.
        let first = self.cases(&spans[0]);
        self.jump(BPF_JGE, spans[1].first, next, first)
    }

    fn words(&mut self, spans: &[Span<'_>], words: Range<u32>) -> Target {
        if words.len() == 1 {
            return self.word(spans, 32 * words.start);
        }
        let middle = words.start.midpoint(words.end);
        let above = self.words(spans, middle..words.end);
        match self.words(spans, words.start..middle) {
            below if below == above => below,
            below => self.jump(BPF_JGE, 32 * middle, above, below),
        }
    }

    /// Decides the 32 calls from `first`.
    fn word(&mut self, spans: &[Span<'_>], first: u32) -> Target {
        let (mut plain, mut others) = (Vec::<(Action, u32)>::new(), Vec::new());
        for number in first..first + 32 {
            let span = &spans[spans.partition_point(|span| span.first <= number) - 1];
            let bit = 1 << (number - first);
            match plain
                .iter_mut()
                .find(|(action, _)| *action == span.otherwise)
            {
                _ if !span.cases.is_empty() => others.push((number, span)),
                Some((_, bits)) => *bits |= bit,
                None => plain.push((span.otherwise, bit)),
            }
        }
        // The bitmap with the sign bit would take another instruction, so it is the one left over.
        plain.sort_by_key(|(_, bits)| *bits);
        let mut next = Target::Return(plain.pop().map_or(super::FOREIGN, |(action, _)| action));
        for (action, bits) in &plain {
            next = self.jump(BPF_JSET, *bits, Target::Return(*action), next);
        }
        if !plain.is_empty() {
            next = Target::At(self.push(BPF_MISC | BPF_TXA, 0, 0, 0));
        }
        for alike in others.chunk_by(|(_, a), (_, b)| a.decides_like(b)) {
            let cases = self.cases(alike[0].1);
            for (number, _) in alike {
                next = self.jump(BPF_JEQ, *number, cases, next);
            }
        }
        next
    }
}
