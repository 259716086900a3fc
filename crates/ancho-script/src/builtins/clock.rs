//! The time, and waiting. Both take the clock capability.

use std::time::{Duration, SystemTime};

use ancho_policy::Rights;
use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use super::metadata::since_epoch;
use crate::eval::{Builtin, Call, function};
use crate::fault::{Fault, Result};
use crate::syntax::Kind;
use crate::value::Value;

pub const BUILTINS: &[Builtin] = &[
    function("now", 1, 1, |call| {
        require_clock(call, 0)?;
        since_epoch(SystemTime::now())
    }),
    function("sleep", 2, 2, |call| {
        require_clock(call, 0)?;
        let duration = Duration::try_from_secs_f64(call.number(1)?);
        std::thread::sleep(duration.map_err(|_| call.wrong(1, "a number of seconds"))?);
        Ok(Value::Void)
    }),
    function("format-time", 2, 3, format_time),
];

/// The clock has no privileges to list, so its only layer can be a seal, which allows nothing.
fn require_clock(call: &Call, index: usize) -> Result<()> {
    let clock = call.capability(index, &[Kind::Clock], Rights::empty())?;
    match clock.layers().last() {
        Some(seal) => Err(seal
            .holder
            .violation(format!("`{}` cannot use a sealed clock", call.name))),
        None => Ok(()),
    }
}

/// Writes a time as `strftime` does: in UTC, or with a clock in the local time zone.
fn format_time(call: &mut Call) -> Result<Value> {
    let zone = match call.optional(2, require_clock)? {
        Some(()) => TimeZone::system(),
        None => TimeZone::UTC,
    };
    let (template, nanoseconds) = (call.text(0)?, call.integer(1)?);
    let written = Timestamp::from_nanosecond(nanoseconds.into())
        .and_then(|time| strtime::format(&*template, &time.to_zoned(zone)));
    written.map(Value::string).map_err(|error| {
        Fault::new(format!(
            "{} is not a format for a time: {error}",
            call.get(0).summary()
        ))
    })
}
