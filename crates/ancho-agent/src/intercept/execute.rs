//! Having a held thread execute a program.

use std::os::fd::OwnedFd;

use ancho_sys::{Errno, Sysno};

use super::Held;
use crate::Result;

/// A program for the caller to execute.
pub(crate) enum Execution {
    /// What the call itself names.
    AsAsked,
    /// The file `image`, with `prefix` in place of the zeroth argument unless it is empty.
    Instead {
        image: OwnedFd,
        prefix: Vec<Vec<u8>>,
        /// The caller's own arguments, as addresses, and its `argv` and `envp`.
        arguments: Vec<u64>,
        argv: u64,
        envp: u64,
    },
}

impl Held {
    /// Replaces the thread's image, and returns its process's number. The image has not yet run.
    pub(crate) fn execute(
        &mut self,
        execution: Execution,
        call: Sysno,
        args: [u64; 6],
    ) -> Result<i32> {
        match execution {
            Execution::AsAsked => self.call(call, args)?,
            Execution::Instead {
                image,
                prefix,
                arguments,
                argv,
                envp,
            } => {
                let image = self.give(image, true)?;
                let executed = if prefix.is_empty() {
                    self.execute_image(image, argv, envp)
                } else {
                    self.execute_interpreter(image, &prefix, &arguments, envp)
                };
                executed.inspect_err(|_| self.close(image))?
            }
        };
        if !self.has_executed {
            return Err(Errno::NOSYS);
        }
        Ok(self.thread)
    }

    fn execute_image(&mut self, image: u64, argv: u64, envp: u64) -> Result<u64> {
        // The message starts with a zero, which serves as the empty path.
        let (empty, _) = self.write_message(-1)?;
        let flags = libc::AT_EMPTY_PATH as u64;
        self.call(Sysno::execveat, [image, empty, argv, envp, flags])
    }

    /// Builds the longer `argv` in new pages: a stack such as Go's has no room for it.
    fn execute_interpreter(
        &mut self,
        image: u64,
        prefix: &[Vec<u8>],
        arguments: &[u64],
        envp: u64,
    ) -> Result<u64> {
        let kept = arguments.get(1..).unwrap_or_default();
        let table = 8 * (prefix.len() + kept.len() + 1);
        let size = (table + prefix.iter().map(|text| text.len() + 1).sum::<usize>()) as u64;
        let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let kind = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let argv = self.call(Sysno::mmap, [0, size, access, kind, u64::MAX, 0])?;
        let (mut pointers, mut strings) = (Vec::new(), Vec::<u8>::new());
        for text in prefix {
            pointers.push(argv.wrapping_add((table + strings.len()) as u64));
            strings.extend(text.iter().chain(&[0]));
        }
        pointers.extend(kept);
        pointers.push(0);
        let mut block: Vec<u8> = pointers.into_iter().flat_map(u64::to_ne_bytes).collect();
        block.extend(strings);
        self.write(argv, &block)
            .and_then(|()| self.execute_image(image, argv, envp))
            .inspect_err(|_| _ = self.call(Sysno::munmap, [argv, size]))
    }
}
