//! What this host can enforce.

use ancho_sys::Errno;
use ancho_sys::landlock::{AccessFs, AccessNet, Features, Scope};

use crate::Error;

/// What the kernel can do without the agent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Host {
    pub(crate) landlock: Features,
}

impl Host {
    /// Probes the host, and refuses one on which no engine can keep the promise.
    pub(crate) fn probe() -> Result<Host, Error> {
        const UPGRADE: &str = "ancho needs Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK; in a container, its seccomp profile must allow the landlock_* calls";
        let landlock = Features::probe().map_err(|errno| match errno {
            Errno::OPNOTSUPP => {
                Error::refused("cannot confine anything: Landlock is switched off in this kernel")
                    .with_help(
                        "add `landlock` to the lsm= list on the kernel's command line, and reboot",
                    )
            }
            _ => Error::cannot("confine anything: Landlock is not available", errno)
                .with_help(UPGRADE),
        })?;
        if !landlock.files.contains(AccessFs::Refer) {
            return Err(Error::refused(
                "cannot confine anything: this kernel's Landlock is too old (ABI 1)",
            )
            .with_help(UPGRADE));
        }
        // The agent and the keeper know processes by the numbers that `/proc` gives them.
        let own = rustix::process::getpid().as_raw_pid();
        let thread = rustix::thread::gettid().as_raw_pid();
        rustix::fs::stat(format!("/proc/self/../{own}/task/{thread}/children")).map_err(
            |errno| {
                Error::cannot("follow the sandbox's processes in /proc", errno).with_help(
                    "mount this PID namespace's /proc; the kernel needs CONFIG_PROC_CHILDREN",
                )
            },
        )?;
        Ok(Host { landlock })
    }

    pub(crate) fn restricts_truncation(&self) -> bool {
        self.landlock.files.contains(AccessFs::Truncate)
    }

    pub(crate) fn scopes_signals(&self) -> bool {
        self.landlock.scopes.contains(Scope::Signal)
    }

    /// Whether Landlock can refuse every address of every socket that a sandbox can have.
    pub(crate) fn restricts_sockets(&self) -> bool {
        self.landlock.files.contains(AccessFs::ResolveUnix)
            && self.landlock.network.contains(AccessNet::ConnectSendUdp)
    }

    /// Whether a memory file can be sealed against execution.
    pub(crate) fn seals_memory_files(&self) -> bool {
        // A test would cost every launch a file. The seal is older than Landlock's port rules.
        !self.landlock.network.is_empty()
    }
}
