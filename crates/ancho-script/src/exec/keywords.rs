//! The keyword arguments of `exec`.

use std::time::Duration;

use ancho_policy::{Policy, Size};

use super::os_string;
use crate::eval::Call;
use crate::fault::Result;
use crate::syntax::Kind;
use crate::value::{Capability, Value};

fn each<T>(list: &Value, convert: impl FnMut(&Value) -> Option<T>) -> Option<Vec<T>> {
    match list {
        Value::List(items) => items.iter().map(convert).collect(),
        _ => None,
    }
}

fn capability(value: &Value) -> Option<Capability> {
    match value {
        Value::Capability(capability) => Some(capability.clone()),
        _ => None,
    }
}

pub fn stream(call: &Call, keyword: &str) -> Result<Option<Capability>> {
    let is_stream =
        |stream: &Capability| matches!(stream.kind(), Kind::File | Kind::PipeEnd | Kind::Socket);
    call.keyword_as(keyword, "a file, pipe end or socket", |value| {
        capability(value).filter(is_stream)
    })
}

pub fn extras(call: &Call) -> Result<Vec<Capability>> {
    let mut extras = Vec::new();
    for keyword in ["extra", "extras"] {
        let convert = |list: &Value| each(list, capability);
        extras.extend(
            call.keyword_as(keyword, "a list of capabilities", convert)?
                .unwrap_or_default(),
        );
    }
    Ok(extras)
}

/// Sets the environment and the limits.
pub fn configure(call: &Call, policy: &mut Policy) -> Result<()> {
    let variable = |pair: &Value| {
        let [name, value] = each(pair, os_string)?.try_into().ok()?;
        Some((name, Some(value)))
    };
    let variables = call.keyword_as("env", "a list of [name, value] pairs", |list| {
        each(list, variable)
    })?;
    policy.env.extend(variables.unwrap_or_default());
    let seconds = |value: &Value| {
        Duration::try_from_secs_f64(value.as_float().filter(|seconds| *seconds > 0.0)?).ok()
    };
    policy.limits.timeout = call.keyword_as("timeout", "a positive number of seconds", seconds)?;
    policy.limits.cpu = policy.limits.timeout;
    let wanted = "a number of bytes, or a size such as \"256M\"";
    policy.limits.memory = call.keyword_as("memory", wanted, size)?;
    policy.limits.file_size = call.keyword_as("file-size", wanted, size)?;
    let count = |value: &Value| u32::try_from(value.as_integer()?).ok()?.try_into().ok();
    policy.limits.processes = call.keyword_as("processes", "a positive integer", count)?;
    Ok(())
}

fn size(value: &Value) -> Option<Size> {
    match value {
        Value::Integer(bytes) => u64::try_from(*bytes).ok().map(Size),
        _ => os_string(value)?.to_str()?.parse().ok(),
    }
}
