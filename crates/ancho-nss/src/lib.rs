//! Hosts and accounts, as this machine's Name Service Switch has them.
//!
//! A static program that loads an NSS module of another glibc crashes. So where `nsswitch.conf`
//! names a service that is not built into glibc, such as `mdns4_minimal`, `resolve` or `sss`, the
//! machine's own `getent` is asked. Use these functions in place of `ToSocketAddrs` and
//! `std::env::home_dir`.
//!
//! This crate is internal, and any of it may change in any release.

mod accounts;
mod hosts;
mod switch;

pub use crate::accounts::{account_files, home};
pub use crate::hosts::{LookupError, addresses};
pub use crate::switch::keep_modules_out;
