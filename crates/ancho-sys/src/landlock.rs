//! Landlock rulesets, which can be passed to another process and added to there.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use landlock::{ABI, Access, CompatLevel, Compatible, RulesetAttr, RulesetError};
pub use landlock::{AccessFs, AccessNet, BitFlags, Scope, make_bitflags};

use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// A set of Landlock's rights on files.
pub type FileAccess = BitFlags<AccessFs>;

/// What this kernel's Landlock can restrict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// The ABI version that the kernel reports.
    pub abi: u32,
    /// Rights on files.
    pub files: FileAccess,
    /// Rights on ports.
    pub network: BitFlags<AccessNet>,
    /// Kinds of IPC that can be kept within a domain.
    pub scopes: BitFlags<Scope>,
}

impl Features {
    /// Asks the kernel. `ENOSYS` and `EOPNOTSUPP` mean that Landlock is missing or switched off.
    pub fn probe() -> Result<Features, Errno> {
        const VERSION: usize = 1;
        // SAFETY: asking for the version passes no memory.
        let version = unsafe { raw::syscall(Sysno::landlock_create_ruleset, [0, 0, VERSION]) }?;
        let claimed = Features::of_abi(version as u32);
        // Some kernels of RHEL 9 report ABI 6, and refuse a ruleset that has its scopes.
        if !claimed.scopes.is_empty() && Ruleset::new(&claimed).is_err() {
            let older = Features::of_abi(5);
            return Ok(Ruleset::new(&older).map_or(claimed, |_| older));
        }
        Ok(claimed)
    }

    /// What the Landlock of this ABI version can restrict.
    pub fn of_abi(version: u32) -> Features {
        let abi = ABI::from(version as i32);
        Features {
            abi: version,
            files: AccessFs::from_all(abi),
            network: AccessNet::from_all(abi),
            scopes: Scope::from_all(abi),
        }
    }
}

/// A ruleset that refuses all that it handles, except what is allowed on it.
#[derive(Debug)]
pub struct Ruleset {
    fd: OwnedFd,
    handled: FileAccess,
}

impl AsFd for Ruleset {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Ruleset {
    /// The ruleset of a descriptor that another process has sent, with its [`Ruleset::handled`].
    pub fn adopt(fd: OwnedFd, handled: FileAccess) -> Ruleset {
        Ruleset { fd, handled }
    }

    /// The rights on files that it handles.
    pub fn handled(&self) -> FileAccess {
        self.handled
    }

    /// Creates a ruleset that handles exactly `handled`, or fails.
    pub fn new(handled: &Features) -> std::io::Result<Ruleset> {
        let create = || -> Result<Option<OwnedFd>, RulesetError> {
            let mut ruleset = landlock::Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(handled.files)?;
            if !handled.network.is_empty() {
                ruleset = ruleset.handle_access(handled.network)?;
            }
            if !handled.scopes.is_empty() {
                ruleset = ruleset.scope(handled.scopes)?;
            }
            Ok(ruleset.create()?.into())
        };
        let fd = create().map_err(std::io::Error::other)?;
        Ok(Ruleset {
            fd: fd.ok_or(Errno::NOSYS)?,
            handled: handled.files,
        })
    }

    /// Allows `access` beneath a directory. Does not allocate.
    pub fn allow_beneath(
        &self,
        directory: BorrowedFd<'_>,
        access: FileAccess,
    ) -> Result<(), Errno> {
        #[repr(C, packed)]
        struct PathBeneath(u64, i32);
        const PATH_BENEATH: usize = 1;

        let access = access & self.handled;
        if access.is_empty() {
            return Ok(());
        }
        let rule = PathBeneath(access.bits(), directory.as_raw_fd());
        let args = [self.fd.as_raw_fd() as usize, PATH_BENEATH, input(&rule)];
        // SAFETY: the kernel reads one `landlock_path_beneath_attr`, which `rule` is.
        unsafe { raw::syscall(Sysno::landlock_add_rule, args) }.map(drop)
    }

    /// Allows the part of `access` that applies to a file.
    pub fn allow_file(&self, file: BorrowedFd<'_>, access: FileAccess) -> Result<(), Errno> {
        self.allow_beneath(file, access & AccessFs::from_file(ABI::V10))
    }

    /// Confines the calling thread and all that it starts, setting `no_new_privs` first. Does not
    /// allocate.
    pub fn enforce(&self) -> Result<(), Errno> {
        rustix::thread::set_no_new_privs(true)?;
        let ruleset = self.fd.as_raw_fd() as usize;
        // SAFETY: the call passes no memory.
        unsafe { raw::syscall(Sysno::landlock_restrict_self, [ruleset]) }.map(drop)
    }
}
