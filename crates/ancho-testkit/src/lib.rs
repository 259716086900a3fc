//! What ancho's tests share: scratch folders, an ordinary user, timeouts and simulated hosts.
//!
//! ```no_run
//! use ancho_testkit::{Scene, apply, each_engine};
//!
//! // Makes the tests `ungranted_file_is_unreadable::view` and `...::agent`.
//! #[apply(each_engine)]
//! fn ungranted_file_is_unreadable(t: &Scene) {
//!     t.put("$O/secret", "hidden");
//!     assert_eq!(t.sh("cat $O/secret").succeeds(), "hidden");
//!     assert_eq!(t.run("-w $W -- cat $O/secret").fails().stdout, "");
//! }
//! ```
//!
//! | Variable | Meaning |
//! |---|---|
//! | `ANCHO_TEST_BINARY` | the `ancho` to test, in place of the one that Cargo built |
//! | `ANCHO_TEST_DIR` | where scratch folders and staged programs go; not beneath `/tmp` |
//! | `ANCHO_TEST_SLOWDOWN` | multiplies every timeout, for emulated machines |
//! | `ANCHO_TEST_SKIPS` | a file that gets one line for each skipped test |

mod command;
mod process;
mod running;
mod scene;
mod stage;
mod terminal;
mod user;
mod variant;

use std::io::Write;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

pub use command::{Cmd, Output};
pub use macro_rules_attribute::apply;
pub use process::Process;
pub use running::Running;
pub use rustix::process::Signal;
pub use scene::Scene;
pub use stage::{compile, compile_go, compile_with, stage};
pub use terminal::Terminal;
pub use user::User;
pub use variant::{Host, Variant};

/// The `PATH` of every command. A developer's own may lead where the ordinary user cannot go.
pub const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin";

/// Ends the test early, and says so where the test harness does not hide it.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return $crate::record_skip(&format!($($reason)+))
    };
}

#[doc(hidden)]
pub fn record_skip(reason: &str) {
    let test = thread::current();
    let line = format!("skipped {}: {reason}\n", test.name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(path) = env::var_os("ANCHO_TEST_SKIPS") {
        let log = fs::File::options().create(true).append(true).open(path);
        log.unwrap().write_all(line.as_bytes()).unwrap();
    }
}

/// Waits until `condition` holds, and panics if it has not within 30 seconds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + scaled(Duration::from_secs(30));
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A time limit, stretched for a slow machine by `ANCHO_TEST_SLOWDOWN`.
pub fn scaled(limit: Duration) -> Duration {
    let factor = env::var("ANCHO_TEST_SLOWDOWN");
    limit * factor.map_or(1, |text| text.parse().expect("a whole number"))
}
