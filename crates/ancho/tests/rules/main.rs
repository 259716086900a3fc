//! Rule chains and the ptrace transport, from outside.

mod declared;
mod embedded;
mod plugins;
mod races;
mod stalls;
mod support;
mod tracing;
