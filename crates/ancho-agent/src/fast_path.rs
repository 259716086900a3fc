//! The agent's side of the fast path, on which a library in the program spares it the round trip.

use ancho_sys::ptrace::Registers;
use ancho_sys::{Errno, Sysno};

use crate::intercept::{Contents, RESTART_ALWAYS};
use crate::reply::{Continue, Reply};
use crate::{Caller, Result};

/// What puts the library in a process. It is given no say in what the sandbox may do.
pub trait Loader: Contents {
    /// Looks at a trapped call before it is served. Returns whether it has sent the caller into
    /// the library, with [`Caller::enter_library`], to make the call again from there.
    fn divert(&self, caller: &Caller) -> bool;
}

impl Caller {
    /// Maps the sealed pages, and has the caller go on with the registers that `arrange` gives.
    pub fn enter_library(
        &self,
        arrange: impl FnOnce(Registers) -> Result<Registers>,
    ) -> Result<()> {
        // A filter of the caller's own may kill it for the calls that this takes.
        if !self.can_take_path_descriptor()? {
            return Err(Errno::PERM);
        }
        self.hold()?.map_pages()?;
        let own = self.hold()?.registers;
        let arranged = arrange(own)?;
        self.hold()?.registers = arranged;
        Ok(())
    }
}

/// A call that only the fast path traps.
pub(crate) fn guard(caller: &Caller) -> Result<Reply> {
    match caller.number {
        Sysno::seccomp | Sysno::prctl => Ok(Reply::Continue(Continue::GainsNothing)),
        Sysno::clone if caller.interceptor.tracer.is_closed(caller.thread) => {
            Ok(Reply::Continue(Continue::RegistersChecked))
        }
        Sysno::clone => caller.hold()?.close_fast_path().and(Err(RESTART_ALWAYS)),
        Sysno::mprotect => Err(Errno::NOMEM),
        _ => Err(Errno::PERM),
    }
}
