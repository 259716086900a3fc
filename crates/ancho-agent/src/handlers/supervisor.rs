//! A way for a process of the sandbox to reach its supervisor, as `ancho run` does to nest.

use std::fmt;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ancho_policy::Authority;
use ancho_sys::Errno;

use crate::call::{Call, Reply};
use crate::{EntryLock, Result};

/// A connection from the sandbox, and what the agent knows of it.
#[derive(Debug)]
pub struct Petition {
    /// The supervisor's end.
    pub socket: UnixStream,
    /// The sandbox's rights.
    pub authority: Authority,
    /// The root of the view that its files are in.
    pub view: Option<Arc<OwnedFd>>,
    /// The lock that a sandbox nested in it must share.
    pub entries: EntryLock,
}

/// Takes petitions, without blocking.
pub struct Supervisor(Box<dyn Fn(Petition) -> Result<()> + Send + Sync>);

impl Supervisor {
    /// A supervisor that passes each petition to `take`.
    pub fn new(take: impl Fn(Petition) -> Result<()> + Send + Sync + 'static) -> Supervisor {
        Supervisor(Box::new(take))
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Supervisor")
    }
}

pub(crate) fn connect(call: &Call) -> Result<Reply> {
    if call.args[2] != ancho_sys::file::SUPERVISOR {
        return Err(Errno::INVAL);
    }
    let agent = call.agent;
    let supervisor = agent.setup.supervisor.as_ref().ok_or(Errno::PERM)?;
    let (socket, theirs) = UnixStream::pair().map_err(|_| Errno::MFILE)?;
    let authority = call.tree.authority.clone();
    supervisor.0(Petition {
        socket,
        authority,
        view: agent.view.clone(),
        entries: agent.setup.entries.clone(),
    })?;
    Ok(Reply::Descriptor {
        fd: theirs.into(),
        close_on_exec: true,
    })
}
