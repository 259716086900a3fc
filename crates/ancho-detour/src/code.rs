//! The machine code of x86-64 that a detour replaces, and its own.

use ancho_sys::Sysno;

use crate::AGAIN;

/// `cmp $-4095, %rax`: the test for an error that follows the `syscall`. A jump takes its place.
pub(crate) const TEST: [u8; 6] = [0x48, 0x3d, 0x01, 0xf0, 0xff, 0xff];
/// How many bytes of a [`Function`] come before that test.
pub(crate) const BEFORE: usize = 6;
/// The bytes that each detour has to itself.
const SIZE: u64 = 96;

/// A function that only makes one call. It lacks its first byte, where a breakpoint would be.
pub(crate) type Function = [u8; 15];

/// A call that has a twin which takes a descriptor.
#[derive(Clone, Copy)]
pub(crate) enum Detour {
    Chdir,
    Execve,
}

impl Detour {
    /// The bytes that all detours take together.
    pub(crate) const ROOM: u64 = 2 * SIZE;

    pub(crate) fn of(call: Sysno) -> Option<Detour> {
        match call {
            Sysno::chdir => Some(Detour::Chdir),
            Sysno::execve => Some(Detour::Execve),
            _ => None,
        }
    }

    /// Where in that room this one is.
    pub(crate) fn offset(self) -> u64 {
        self as u64 * SIZE
    }

    /// The call, its twin, and the flags with which to open the path.
    fn calls(self) -> (Sysno, Sysno, i32) {
        match self {
            Detour::Chdir => (
                Sysno::chdir,
                Sysno::fchdir,
                libc::O_PATH | libc::O_DIRECTORY,
            ),
            Detour::Execve => (Sysno::execve, Sysno::execveat, libc::O_RDONLY),
        }
    }

    /// The C library's function, with `test` after its `syscall`. It returns at once, so the detour
    /// may change every register that a function may.
    #[rustfmt::skip]
    pub(crate) fn function(self, test: [u8; 6]) -> Function {
        let ([a, b, c, d], [e, f, g, h, i, j]) = (self.calls().0.id().to_le_bytes(), test);
        [
            a, b, c, d,         // mov $CALL, %eax
            0x0f, 0x05,         // syscall
            e, f, g, h, i, j,
            0x73, 0x01,         // jae, to set errno
            0xc3,               // ret
        ]
    }

    /// The code to put at `place`, for the function whose test is at `site`. It uses no stack.
    #[rustfmt::skip]
    pub(crate) fn code(self, place: u64, site: u64) -> Option<Vec<u8>> {
        let (_, twin, flags) = self.calls();
        let with = |opcode: &[u8], value: i32| [opcode, &value.to_le_bytes()].concat();
        let syscall = |call: Sysno| [with(&[0xb8], call.id()), vec![0x0f, 0x05]].concat();
        // The twin of `chdir` ignores all arguments but the first.
        let use_descriptor = [
            vec![0x89, 0xc7],                           // mov %eax, %edi
            with(&[0x48, 0x8d, 0x35], 5),               // lea 5(%rip), %rsi: the next line ends in zero
            with(&[0x41, 0xb8], libc::AT_EMPTY_PATH),   // mov $AT_EMPTY_PATH, %r8d
            vec![0x4c, 0x89, 0xca],                     // mov %r9, %rdx
            syscall(twin),
            vec![0x49, 0x89, 0xc1],                     // mov %rax, %r9
            syscall(Sysno::close),
            vec![0x4c, 0x89, 0xc8],                     // mov %r9, %rax
        ].concat();
        let open_and_use = [
            vec![0x49, 0x89, 0xf1],                     // mov %rsi, %r9: argv
            vec![0x49, 0x89, 0xd2],                     // mov %rdx, %r10: envp
            vec![0x48, 0x89, 0xfe],                     // mov %rdi, %rsi: the path
            with(&[0xbf], libc::AT_FDCWD),              // mov $AT_FDCWD, %edi
            with(&[0xba], flags | libc::O_CLOEXEC),     // mov $FLAGS, %edx
            syscall(Sysno::openat),
            vec![0x85, 0xc0],                           // test %eax, %eax
            vec![0x78, use_descriptor.len() as u8],     // js, to the test
            use_descriptor,
        ].concat();
        let mut code = [
            vec![0x48, 0x83, 0xf8, -AGAIN.raw_os_error() as u8],    // cmp $-AGAIN, %rax
            vec![0x75, open_and_use.len() as u8],                   // jne, to the test
            open_and_use,
            TEST.to_vec(),
        ].concat();
        code.extend(jump(place + code.len() as u64, site + TEST.len() as u64)?);
        Some(code)
    }
}

/// A `jmp` at `from`.
fn jump(from: u64, to: u64) -> Option<[u8; 5]> {
    let distance = i32::try_from(to.wrapping_sub(from + 5) as i64).ok()?;
    let [a, b, c, d] = distance.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// A `jmp` and a `nop`, in place of the [`TEST`] at `site`.
pub(crate) fn jump_over_test(site: u64, to: u64) -> Option<[u8; 6]> {
    let [a, b, c, d, e] = jump(site, to)?;
    Some([a, b, c, d, e, 0x90])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_detour_fits_its_room() {
        for detour in [Detour::Chdir, Detour::Execve] {
            let length = detour.code(0x2000, 0x1000).unwrap().len() as u64;
            assert!(length <= SIZE && detour.offset() + SIZE <= Detour::ROOM);
        }
    }
}
