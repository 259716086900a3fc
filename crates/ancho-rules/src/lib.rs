//! Asks a sandbox's rules about its system calls.
//!
//! A rule can only refuse, so a run without rules depends on nothing here.
//!
//! This crate is internal. Write a rule against `ancho_policy::rule`.

mod chain;
mod check;
mod program;

pub use chain::Chain;
