//! The library that runs inside a sandboxed process, for x86-64. Nothing here is trusted.
//!
//! It tries the kernel first, in the forms that the filter lets through. On any doubt it gives up,
//! and the program's own `syscall` instruction then takes the call to the agent.
//!
//! It may run in a signal handler or after `vfork`. So it allocates nothing, waits for no lock, and
//! uses little stack. `build.rs` compiles this folder as a crate of its own.

#![cfg_attr(standalone, no_std, no_main)]
#![allow(unsafe_code)]
#![cfg_attr(not(standalone), allow(dead_code))]

pub(crate) mod calls;
mod climb;
#[cfg(standalone)]
mod entry;
mod kernel;
pub(crate) mod layout;
mod patch;
mod place;
mod plain;
pub(crate) mod site;
