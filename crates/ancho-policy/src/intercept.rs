//! How trapped calls reach the agent.

/// How trapped calls reach the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intercept {
    /// Through a seccomp listener, of which a process can be beneath only one.
    Notify,
    /// By ptrace stops, which is slower, and leaves no room for a debugger in the sandbox.
    Ptrace,
}
