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
//! | `ANCHO_TEST_SOAK` | set by `make soak`, for which tests run at full length |
//! | `ANCHO_TEST_SKIPS` | a file that gets the name and reason of each skipped test |

mod command;
mod port;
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

/// Ends the test early. `scripts/count-skips` then reports it as ignored, with this reason.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return $crate::record_skip(&format!($($reason)+))
    };
}

#[doc(hidden)]
pub fn record_skip(reason: &str) {
    let test = thread::current();
    let line = format!("{} {reason}\n", test.name().unwrap_or_default());
    let written = match env::var_os("ANCHO_TEST_SKIPS") {
        Some(path) => {
            let log = fs::File::options().create(true).append(true).open(path);
            log.unwrap().write_all(line.as_bytes())
        }
        // The harness would capture `eprintln!`, and drop it when the test passes.
        None => write!(io::stderr(), "skipped {line}"),
    };
    written.unwrap();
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

/// A time limit, multiplied by `ANCHO_TEST_SLOWDOWN` or else by how overloaded the machine is.
///
/// Limits exist to end a hang. A test that only waits for a processor must not fail.
pub fn scaled(limit: Duration) -> Duration {
    const MOST_FOR_LOAD: f64 = 3.0;
    if let Ok(factor) = env::var("ANCHO_TEST_SLOWDOWN") {
        return limit * factor.parse().expect("a whole number");
    }
    let loads = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = loads.split(' ').next().and_then(|load| load.parse().ok());
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let overload = load.unwrap_or(0.0) / processors as f64;
    limit.mul_f64(overload.clamp(1.0, MOST_FOR_LOAD))
}

/// How many rounds a race gets: 100,000 under `make soak`, and otherwise `usual`.
pub fn race_rounds(usual: u64) -> u64 {
    env::var_os("ANCHO_TEST_SOAK").map_or(usual, |_| 100_000)
}
