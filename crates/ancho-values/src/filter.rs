//! A classic BPF program for a socket.

use std::fmt;
use std::str::FromStr;

use crate::address::{AddressError, invalid};

/// One instruction: its operation, its jumps if true and if false, and its constant.
pub type Instruction = (u16, u8, u8, u32);

/// A classic BPF program that decides which packets a socket receives.
///
/// Its text is what `bpf_asm` prints: the number of instructions, and then four numbers for each,
/// with commas or white space between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketFilter(Vec<Instruction>);

impl SocketFilter {
    /// The program.
    pub fn instructions(&self) -> &[Instruction] {
        &self.0
    }
}

fn instruction(words: &[&str]) -> Option<Instruction> {
    let [operation, if_true, if_false, constant] = words else {
        return None;
    };
    Some((
        operation.parse().ok()?,
        if_true.parse().ok()?,
        if_false.parse().ok()?,
        constant.parse().ok()?,
    ))
}

fn program(words: &[&str]) -> Option<Vec<Instruction>> {
    let (count, rest) = words.split_first()?;
    let program: Vec<Instruction> = rest.chunks(4).map(instruction).collect::<Option<_>>()?;
    if program.is_empty() || count.parse() != Ok(program.len()) {
        return None;
    }
    Some(program)
}

impl FromStr for SocketFilter {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<SocketFilter, AddressError> {
        let words: Vec<&str> = text.split(',').flat_map(str::split_whitespace).collect();
        match program(&words) {
            Some(program) => Ok(SocketFilter(program)),
            None => invalid(
                "write the number of instructions and then four decimal numbers for each, such as '1,6 0 0 0'",
            ),
        }
    }
}

impl fmt::Display for SocketFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.len())?;
        for (operation, if_true, if_false, constant) in &self.0 {
            write!(f, ",{operation} {if_true} {if_false} {constant}")?;
        }
        Ok(())
    }
}
