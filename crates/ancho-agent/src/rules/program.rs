//! Rules on executing a program, which the agent cannot do for the caller.
//!
//! The rules see a copy of the arguments, and the kernel then reads them again. So the new image
//! is compared with that copy before its first instruction, and is killed if it differs.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ancho_policy::rule::{self, Subject};
use ancho_sys::Errno;

use crate::call::Call;
use crate::files::Object;
use crate::handlers::exec::read_pointers;
use crate::{Identity, Result};

/// The kernel's limits on one argument, and on all of them.
const LONGEST_ARGUMENT: usize = 128 << 10;
const MOST_BYTES: usize = 6 << 20;

/// The program that the rules have allowed.
pub(super) struct Image {
    file: Identity,
    /// As the caller gave them.
    given: Vec<OsString>,
    /// As the program gets them, which differs for an interpreter.
    arguments: Vec<OsString>,
}

impl Call<'_> {
    /// Asks about executing `file`, if the call is under a rule. For a script this is asked again
    /// of its interpreter, which gets `prefix` in place of the zeroth argument.
    pub(crate) fn consult_on_program(
        &self,
        file: &Object,
        prefix: &[Vec<u8>],
        argv: u64,
    ) -> Result<()> {
        if self.ruling.subject.get() != Some(Subject::Program) {
            return Ok(());
        }
        let given = match self.ruling.image.take() {
            Some(image) => image.given,
            None => self.read_arguments(argv)?,
        };
        let kept = given.iter().skip(usize::from(!prefix.is_empty())).cloned();
        let arguments: Vec<_> = prefix
            .iter()
            .cloned()
            .map(OsString::from_vec)
            .chain(kept)
            .collect();
        let mut call = rule::Call::default();
        (call.path, call.arguments, call.reads) = (Some(&*file.path), &arguments[..], true);
        self.consult(call)?;
        let file = file.identity();
        self.ruling.image.replace(Some(Image {
            file,
            given,
            arguments,
        }));
        Ok(())
    }

    fn read_arguments(&self, argv: u64) -> Result<Vec<OsString>> {
        let (mut arguments, mut room) = (Vec::new(), MOST_BYTES);
        for pointer in read_pointers(self, argv)? {
            let argument = match self.read_string(pointer, LONGEST_ARGUMENT.min(room)) {
                Err(Errno::NAMETOOLONG) => Err(Errno::TOOBIG),
                result => result,
            }?;
            room -= argument.len() + 1;
            arguments.push(OsString::from_vec(argument));
        }
        // The kernel supplies an empty zeroth argument.
        arguments.resize(arguments.len().max(1), OsString::new());
        Ok(arguments)
    }

    /// Checks that the stopped `process` is what the rules allowed, if they were asked.
    pub(crate) fn check_ruled_image(&self, process: i32) -> Result<()> {
        let Some(image) = self.ruling.image.take() else {
            return Ok(());
        };
        let file = Identity::from(&rustix::fs::stat(format!("/proc/{process}/exe"))?);
        let line = std::fs::read(format!("/proc/{process}/cmdline")).map_err(|_| Errno::SRCH)?;
        let allowed = image
            .arguments
            .iter()
            .flat_map(|word| word.as_bytes().iter().chain(&[0]));
        match file == image.file && line.iter().eq(allowed) {
            true => Ok(()),
            false => Err(Errno::PERM),
        }
    }
}
