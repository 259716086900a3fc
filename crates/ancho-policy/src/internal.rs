//! Text that flags, policy files and messages must all treat alike. None of it is promised.

use std::time::Duration;

pub use crate::file::source::near_miss;

/// A time above zero. A bare number is seconds, as it is to timeout(1).
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    let seconds = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.map_or_else(|| humantime::parse_duration(text), Ok) {
        Ok(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        result => {
            result.map_err(|error| format!("{error}; write a time such as 500ms, 10s or 1m30s"))
        }
    }
}

/// `text` in a form that cannot move a terminal's cursor.
pub fn escape_controls(text: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}
