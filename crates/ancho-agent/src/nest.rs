//! A way for a process of the sandbox to reach its supervisor, as `ancho run` does to nest.

use std::fmt;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ancho_policy::Authority;
use ancho_sys::Errno;

use crate::fs::Files;
use crate::reply::Reply;
use crate::{EntryLock, Result};

/// A connection from the sandbox, and what the agent knows of it.
#[derive(Debug)]
pub struct NestConnection {
    /// The supervisor's end.
    pub socket: UnixStream,
    /// The sandbox's rights.
    pub authority: Authority,
    /// The root of the view that its files are in.
    pub view: Option<Arc<OwnedFd>>,
    /// The lock that a sandbox nested in it must share.
    pub entries: EntryLock,
}

/// Takes connections from the sandbox, without blocking.
pub struct Supervisor(Box<dyn Fn(NestConnection) -> Result<()> + Send + Sync>);

impl Supervisor {
    /// A supervisor that passes each connection to `take`.
    pub fn new(take: impl Fn(NestConnection) -> Result<()> + Send + Sync + 'static) -> Supervisor {
        Supervisor(Box::new(take))
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Supervisor")
    }
}

pub(crate) fn connect(files: &Files, supervisor: Option<&Supervisor>) -> Result<Reply> {
    if files.caller.args[2] != ancho_sys::file::SUPERVISOR {
        return Err(Errno::INVAL);
    }
    let Supervisor(take) = supervisor.ok_or(Errno::PERM)?;
    let (socket, theirs) = UnixStream::pair().map_err(|_| Errno::MFILE)?;
    take(NestConnection {
        socket,
        authority: files.tree.authority.clone(),
        view: files.system.view.clone(),
        entries: files.system.entries.clone(),
    })?;
    let (fd, close_on_exec) = (theirs.into(), true);
    Ok(Reply::Descriptor { fd, close_on_exec })
}
