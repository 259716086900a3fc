//! Compartments: processes in capability mode that hold only what their host hands them.
//!
//! [`compartment!`](crate::compartment!) makes one of a function, and [`Sandbox`] of a program.
//!
//! ```
//! use ancho_cap::compartment::{Context, Options};
//!
//! fn count_words(text: String, _: &mut Context) -> usize {
//!     text.split_whitespace().count()
//! }
//! ancho_cap::compartment!(static COUNTER: fn(String) -> usize = count_words);
//!
//! let mut counter = COUNTER.start(&Options::new())?;
//! assert_eq!(counter.call(&"least privilege".to_owned())?, 2);
//! # Ok::<(), ancho_cap::compartment::Error>(())
//! ```

mod function;
mod inside;
mod launch;
mod layout;
mod options;
mod panics;
mod sandbox;

use std::process::ExitStatus;

pub use function::{Compartment, Context, Function};
pub use inside::{Inside, is_inside};
pub use options::{Options, is_isolation_enabled};
pub use sandbox::Sandbox;

use crate::Errno;
pub use crate::channel::{Channel, LONGEST, MOST_DESCRIPTORS, Message};

/// Why a compartment gave no answer. After any of these it has been destroyed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It could not be started.
    #[error("cannot start the compartment: {0}")]
    Start(#[source] Errno),
    /// It exited or crashed. The status is missing if something else has waited for it.
    #[error("the compartment ended without answering{}", .0.map(|status| format!(" ({status})")).unwrap_or_default())]
    Ended(Option<ExitStatus>),
    /// Its function panicked with this message, which is only the compartment's word.
    #[error("the compartment panicked: {}", .0.escape_debug())]
    Panicked(String),
    /// It took too long.
    #[error("the compartment did not answer in time")]
    TimedOut,
    /// Its answer was too long, or not of the type that was promised.
    #[error("the compartment's answer is malformed")]
    Malformed,
    /// The host could not send or receive.
    #[error("cannot talk to the compartment: {0}")]
    Channel(#[source] Errno),
}

/// Declares a function that can run in a compartment, as a static [`Function`].
///
/// The function takes a request and a [`Context`]. The compartment is a new run of the program
/// that serves requests before `main` and never reaches it, so a library can declare one too.
#[macro_export]
macro_rules! compartment {
    ($(#[$attribute:meta])* $visibility:vis static $name:ident: fn($request:ty) -> $reply:ty = $function:expr $(;)?) => {
        $(#[$attribute])*
        $visibility static $name: $crate::compartment::Function<$request, $reply> = $crate::compartment::Function::new(
            concat!(module_path!(), "::", stringify!($name), "-", line!()),
            $function,
        );
        const _: () = {
            extern "C" fn start() {
                $name.serve_if_chosen();
            }
            // SAFETY: the loader calls each entry of this section once, and this one is a function
            // that takes no argument and cannot unwind.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static START: extern "C" fn() = start;
        };
    };
}
