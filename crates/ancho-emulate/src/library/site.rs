//! Finding the instruction that a jump can replace, just before a `syscall`.
//!
//! It must be five bytes long, as the jump is, so that no thread can be in the middle of it.

/// How many bytes before a `syscall` are looked at.
pub const REACH: usize = 20;
/// The length of `jmp rel32`.
pub const JUMP: usize = 5;

/// The code up to the end of a `syscall` instruction.
pub type Code = [u8; REACH + 2];

/// How far before the `syscall` that ends `code`, and makes call `number`, such an instruction
/// starts. It and those that follow mean the same at any address.
pub fn distance(code: &Code, number: u32) -> Option<usize> {
    let [before @ .., 0x0f, 0x05] = code else {
        return None;
    };
    (JUMP..REACH).find(|distance| match before.get(REACH - distance - 1..) {
        // `mov $number, %eax`. After the prefix 0x41 it would be to another register.
        Some(&[previous, 0xb8, a, b, c, d, ref rest @ ..]) => {
            previous != 0x41 && u32::from_le_bytes([a, b, c, d]) == number && are_moves(rest)
        }
        // A C library's `syscall` function, and a call that could be cancelled, load the last
        // argument or the number from the stack. Old Go, whose stack has no room, has it at 8.
        Some([_, 0x4c, 0x8b, 0x4c, 0x24, _, rest @ ..]) => are_moves(rest),
        Some([_, 0x48, 0x8b, 0x44, 0x24, offset]) => *offset != 8,
        _ => false,
    })
}

/// Whether `code` ends the function through which glibc 2.41 and musl make each call that can be
/// cancelled. A signal handler tells by the instruction pointer whether to cancel, so nothing may
/// jump out of that function. The call to it is patched instead.
pub fn is_cancellable(code: &Code) -> bool {
    matches!(code, [.., 0x4c, 0x89, 0x5c, 0x24, 0x08, 0x0f, 0x05])
}

/// Whether `code` only sets registers, from constants and from each other.
fn are_moves(mut code: &[u8]) -> bool {
    loop {
        code = match code {
            [] => return true,
            [0xb9..=0xbf, _, _, _, _, rest @ ..] | [0x41, 0xb8..=0xbf, _, _, _, _, rest @ ..] => {
                rest
            }
            [0x89 | 0x31, 0xc0..=0xff, rest @ ..] => rest,
            [0x40..=0x4f, 0x89 | 0x31 | 0x63, 0xc0..=0xff, rest @ ..] => rest,
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(end: &[u8], number: u32) -> Option<usize> {
        let code = [&[0x90; REACH + 2][end.len() + 2..], end, &[0x0f, 0x05]].concat();
        distance(&code.try_into().unwrap(), number)
    }

    #[test]
    fn the_load_of_the_number_is_found_behind_moves() {
        assert_eq!(of(b"\xb8\x01\x01\0\0", 257), Some(5));
        let moves = b"\xb8\x01\x01\0\0\x48\x89\xfe\xbf\x9c\xff\xff\xff";
        assert_eq!(of(moves, 257), Some(13));
        assert_eq!(of(b"\x4c\x8b\x4c\x24\x08", 332), Some(5));
    }

    #[test]
    fn other_code_is_left_alone() {
        assert_eq!(of(b"\xb8\x01\x01\0\0", 262), None);
        assert_eq!(of(b"\x41\xb8\x01\x01\0\0", 257), None);
        // A jump that is already there, a load relative to the instruction pointer, and Go.
        assert_eq!(of(b"\xe9\x01\x01\0\0", 257), None);
        assert_eq!(of(b"\xb8\x01\x01\0\0\x48\x8d\x35\0\0\0\0", 257), None);
        assert_eq!(of(b"\x48\x8b\x44\x24\x08", 257), None);
    }
}
