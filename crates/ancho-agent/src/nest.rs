//! A way for a process of the sandbox to reach its supervisor, as `ancho run` does to nest.

use std::fmt::Debug;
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
pub trait Supervisor: Debug + Send + Sync {
    /// Takes one. An error refuses it.
    fn admit(self: Arc<Self>, connection: NestConnection) -> Result<()>;
}

pub(crate) fn connect(files: &Files, supervisor: Option<Arc<dyn Supervisor>>) -> Result<Reply> {
    if files.caller.args[2] != ancho_sys::file::SUPERVISOR {
        return Err(Errno::INVAL);
    }
    let supervisor = supervisor.ok_or(Errno::PERM)?;
    let (socket, theirs) = UnixStream::pair().map_err(|_| Errno::MFILE)?;
    supervisor.admit(NestConnection {
        socket,
        authority: files.tree.authority.clone(),
        view: files.system.view.clone(),
        entries: files.system.entries.clone(),
    })?;
    let (fd, close_on_exec) = (theirs.into(), true);
    Ok(Reply::Descriptor { fd, close_on_exec })
}
