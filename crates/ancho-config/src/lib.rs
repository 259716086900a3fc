//! Reads policy files and built-in profiles into a [`Policy`](ancho_policy::Policy).
//!
//! ```
//! let loaded = ancho_config::load(ancho_policy::Policy::default(), &["python"])?;
//! assert_eq!(loaded.sources, ["profile python"]);
//! # Ok::<(), ancho_config::LoadError>(())
//! ```

mod allowance;
mod error;
mod expand;
mod find;
mod finish;
#[cfg(fuzzing)]
mod fuzzing;
mod git;
mod gitconfig;
mod keys;
mod layers;
mod profile;
mod rules;
mod schema;
mod section;
mod shill;
mod source;
mod values;

pub use error::LoadError;
#[cfg(fuzzing)]
pub use fuzzing::{fuzz_shill, fuzz_toml};
pub use layers::{Loaded, load};
pub use profile::Profile;
pub use schema::schema;
pub use values::parse_duration;
