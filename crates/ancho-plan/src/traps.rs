//! The groups of system calls that a sandbox's filter can send to the agent.

bitflags::bitflags! {
    /// The rows of the table of system calls that apply to a sandbox, besides those that always do.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traps: u64 {
        /// Lookups: the kernel would show names that the sandbox must not see, or other files.
        const LOOK = 1 << 0;
        /// Reading attributes, and watches.
        const INSPECT = 1 << 1;
        /// Every open.
        const OPEN = 1 << 2;
        /// Opens that write, create or truncate.
        const OPEN_WRITE = 1 << 3;
        /// Ptys: `/dev/pts` is shared with the host.
        const PTYS = 1 << 4;
        /// Making, moving and removing names, and truncating by name.
        const CHANGE = 1 << 5;
        /// Changing modes, owners, times, flags and attributes.
        const METADATA = 1 << 6;
        /// Checking each new image: Landlock would execute more than the policy allows.
        const IMAGE = 1 << 7;
        /// The same, where all that it would execute in error is denied.
        const DENIED_IMAGE = 1 << 21;
        /// Keeping append-only descriptors so.
        const APPEND = 1 << 8;
        /// Calls that name a socket's address.
        const SOCKETS = 1 << 9;
        /// Calls that name a process: there is no PID namespace.
        const PROCESSES = 1 << 10;
        /// Signals: there is neither a PID namespace nor a Landlock scope.
        const SIGNALS = 1 << 11;
        /// Signals to the caller's own group, which reaches outside: there is no Landlock scope.
        const GROUP_SIGNALS = 1 << 12;
        /// Staying dumpable: the agent could not read the process otherwise.
        const DUMPABLE = 1 << 13;
        /// The `ioctl`s of a granted device.
        const DEVICES = 1 << 14;
        /// Asking whether a file can be read: the kernel would say yes, and then refuse.
        const READABLE = 1 << 15;
        /// Opens that could write to a pipe through its link in `/proc`.
        const REOPEN = 1 << 16;
        /// The rarer part of [`Traps::METADATA`]: changing owners, flags and attributes.
        const ATTRIBUTES = 1 << 19;
        /// Changing directory: the kernel would enter one that the sandbox may not.
        const ENTER = 1 << 22;
        /// Requests to start a nested sandbox.
        const NESTING = 1 << 18;
        /// `fstat`: a view's user namespace would hide a file's group.
        const OWNERS = 1 << 17;
        /// `sysinfo`: the sandbox has less memory than the machine.
        const MEMORY = 1 << 20;
        /// TCP and UDP sockets.
        const INTERNET = 1 << 24;
        /// Unix sockets that may reach an abstract name outside, and so are made by the agent.
        const ABSTRACT = 1 << 23;
        /// Naming Unix sockets: Landlock would let one take any of the host's abstract names.
        const UNIX_NAMES = 1 << 28;
        /// Answers from the agent's resolver.
        const NAMES = 1 << 25;
        /// A filter on each TCP and UDP socket.
        const SOCKET_FILTER = 1 << 26;
        /// The ports at which the sandbox may be reached.
        const INTERFACES = 1 << 27;

        /// Calls that are refused in any case, so that a hook learns of them.
        const REFUSALS = 1 << 29;
        /// Some calls that change files, which the agent makes because a rule is about them.
        const FILE_RULES = 1 << 30;
        /// Calls reach the agent by ptrace, and not through a listener.
        const TRACED = 1 << 31;
        /// Lets through the calls that use the sealed pages, and guards those pages.
        const FAST_PATH = 1 << 32;

        /// Every call that names a file.
        const PATHS = Traps::LOOK.bits() | Traps::INSPECT.bits() | Traps::OPEN.bits()
            | Traps::CHANGE.bits() | Traps::METADATA.bits() | Traps::SOCKETS.bits();
    }
}
