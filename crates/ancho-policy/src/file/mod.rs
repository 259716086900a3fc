//! Policy files and built-in profiles.

mod allowance;
mod error;
mod expand;
mod find;
mod finish;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod git;
mod gitconfig;
mod keys;
mod layers;
mod profile;
mod rules;
mod schema;
mod section;
mod shill;
pub(crate) mod source;
mod values;

pub use error::LoadError;
pub use layers::Loaded;
pub use profile::Profile;
pub use schema::schema;
