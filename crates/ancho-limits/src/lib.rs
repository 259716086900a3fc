//! Measures a sandbox, and holds it to its limits on time, memory, processes and file size.
//!
//! The process that launches a sandbox chooses the means, as an [`Enforcement`]. It sends the
//! resulting [`Bounds`] to the sandbox's keeper, which runs a [`Meter`] and sends back a
//! [`Measurement`]. The keeper does the measuring because it goes on when the launcher is stopped.
//!
//! This crate is internal. `ancho-sandbox` exports the types that a report holds.

mod cgroup;
mod enforcement;
mod meter;
mod runtimes;
mod scope;
mod terms;
mod usage;

pub use enforcement::Enforcement;
pub use meter::{Bounds, Measurement, Meter, names_of_descendants};
pub use runtimes::{available_memory, runtime_variables};
pub use scope::seek_delegation;
pub use terms::{Amount, Enforced, Limit, Mechanism, Usage, Verdict};
