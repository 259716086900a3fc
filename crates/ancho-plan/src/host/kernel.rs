//! What the running kernel can enforce without the agent.

use ancho_sys::Errno;
use ancho_sys::landlock::{AccessFs, AccessNet, Features, Scope};
use rustix::fs::MemfdFlags;

use crate::Error;

const UPGRADE: &str = "ancho needs Linux 5.19 or later, built with CONFIG_SECURITY_LANDLOCK; in a container, its seccomp profile must allow the landlock_* calls";

/// The kernel's features. Each is probed, and none is inferred from another.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// What Landlock can restrict.
    pub landlock: Features,
    /// Whether `memfd_create` takes `MFD_NOEXEC_SEAL`.
    pub seals_memfds: bool,
}

impl Kernel {
    /// Probes the kernel, and refuses one on which no engine can keep the promise.
    pub fn probe() -> Result<Kernel, Error> {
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
        if let Err(errno) = rustix::fs::stat(format!("/proc/self/../{own}/task/{thread}/children"))
        {
            let help = "mount this PID namespace's /proc; the kernel needs CONFIG_PROC_CHILDREN";
            return Err(
                Error::cannot("follow the sandbox's processes in /proc", errno).with_help(help),
            );
        }
        let sealed = MemfdFlags::CLOEXEC | MemfdFlags::NOEXEC_SEAL;
        Ok(Kernel {
            landlock,
            seals_memfds: rustix::fs::memfd_create(c"probe", sealed).is_ok(),
        })
    }

    /// Whether Landlock can refuse to truncate a file.
    pub fn restricts_truncation(&self) -> bool {
        self.landlock.files.contains(AccessFs::Truncate)
    }

    /// Whether Landlock can keep signals within the sandbox.
    pub fn scopes_signals(&self) -> bool {
        self.landlock.scopes.contains(Scope::Signal)
    }

    /// Whether Landlock can refuse every address of every socket that a sandbox can have.
    pub fn restricts_sockets(&self) -> bool {
        self.landlock.files.contains(AccessFs::ResolveUnix)
            && self.landlock.network.contains(AccessNet::ConnectSendUdp)
    }
}
