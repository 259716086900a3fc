//! Policy files and built-in profiles.

mod error;
mod expand;
mod find;
mod git;
mod keys;
mod layers;
mod profile;
mod section;
mod shill;
mod source;

pub use error::LoadError;
pub use layers::Loaded;
pub use profile::Profile;
