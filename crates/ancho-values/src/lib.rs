//! The values of a policy's keys, and the text that they are read from and printed as.
//!
//! Nothing here decides on an access. `ancho-policy` does that, and exports all of these.

mod address;
mod filter;
mod http;
mod limits;
mod privileges;
pub mod rule;
mod target;
mod url;

pub use address::{AddressError, Host, Ports, Protocol};
pub use filter::{Instruction, SocketFilter};
pub use http::{Request, Secret, SecretSource};
pub use limits::{Limits, Size, SizeError};
pub use privileges::{PrivilegeError, WrittenPrivilege};
pub use target::{Listen, Proxy, Target};
