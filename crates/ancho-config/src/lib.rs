//! Reads policy files and built-in profiles into a [`Policy`](ancho_policy::Policy).
//!
//! ```
//! let loaded = ancho_config::load(ancho_policy::Policy::default(), &["python"])?;
//! assert_eq!(loaded.sources, ["profile python", "profile c", "profile base"]);
//! # Ok::<(), ancho_config::LoadError>(())
//! ```

#[doc(hidden)]
pub mod accounts;
mod budget;
#[doc(hidden)]
pub mod dependencies;
mod entry;
mod environment;
mod error;
#[doc(hidden)]
pub mod exact;
mod expand;
mod finish;
mod folders;
#[cfg(fuzzing)]
mod fuzzing;
mod git;
mod home;
mod host;
mod http;
mod kept;
mod keys;
mod layers;
mod masks;
mod mirrors;
mod paths;
mod profile;
mod protect;
mod reach;
mod reviews;
mod rules;
mod schema;
mod shill;
mod source;
mod values;

#[cfg(fuzzing)]
pub use dependencies::fuzzing::fuzz_loader;
pub use error::LoadError;
pub use folders::named_policy;
#[cfg(fuzzing)]
pub use fuzzing::{fuzz_shill, fuzz_toml};
pub use git::{GitCommand, Notice, Repositories};
pub use kept::{Home, Kept, Kind, Stored};
pub use layers::{LoadOptions, Loaded, load, load_with};
pub use paths::holds_home;
pub use profile::Profile;
pub use reviews::{hide_reviews, review_paths, reviews_folder};
pub use schema::schema;
pub use values::parse_duration;
