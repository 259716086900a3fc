//! Handling failures.

use super::predicate;
use crate::eval::{ANY, Builtin, Call, function};
use crate::fault::Result;
use crate::load::Audience::{Both, Standard};
use crate::value::{Cause, Severity, Value};

pub const BUILTINS: &[Builtin] = &[
    predicate!("sys-error?", Value::SysError(_)),
    function("error-code", 1, 1, error_code),
    function("ignore", 1, ANY, |call| {
        for failure in call.arguments.positional.iter().flat_map(Value::failures) {
            failure.examine();
        }
        Ok(Value::Void)
    })
    .audience(Both),
    // For a function that changes something, and can fail at a read.
    function("as-failed-change", 1, 1, |call| {
        if let Value::SysError(failure) = call.get(0) {
            failure.renew(Severity::Stops);
        }
        Ok(call.value(0))
    })
    .audience(Standard),
];

/// The name of a sys-error's errno, or its program's exit status. Any other value gives `false`.
fn error_code(call: &mut Call) -> Result<Value> {
    let Value::SysError(failure) = call.get(0) else {
        return Ok(Value::FALSE);
    };
    Ok(match failure.examine() {
        Cause::Errno(errno) => {
            let number = errno.raw_os_error();
            let name = syscalls::Errno::new(number).name();
            Value::string(name.map_or_else(|| format!("E{number}"), str::to_owned))
        }
        Cause::Status(status) => Value::Integer(status.into()),
    })
}
