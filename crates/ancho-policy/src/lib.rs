//! ancho's model of authority. This crate says what is allowed and enforces nothing.

mod privileges;
mod rights;

pub use privileges::{PrivilegeError, Privileges};
pub use rights::Rights;
