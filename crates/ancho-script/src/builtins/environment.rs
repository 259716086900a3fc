//! Environment variables, through the capability that holds them.

use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;

use crate::eval::{ANY, Builtin, Call, function};
use crate::fault::Result;
use crate::load::Audience::Both;
use crate::syntax::Kind;
use crate::value::{Contract, PrivilegeSet, Shared, Value};

pub const BUILTINS: &[Builtin] = &[
    function("getenv", 2, 3, getenv).audience(Both),
    function("environment/c", 0, ANY, |call| {
        let mut set = PrivilegeSet::default();
        for index in 0..call.count() {
            set.variables.push(call.text(index)?);
        }
        Ok(Contract::Capability(Kind::Environment, Shared::new(set)).into())
    }),
];

fn getenv(call: &mut Call) -> Result<Value> {
    let environment = call.capability(0, &[Kind::Environment], Rights::empty())?;
    let (name, quoted) = (call.text(1)?, call.get(1).summary());
    let allows = |set: &PrivilegeSet| set.variables.contains(&name);
    let complaint = || format!("this environment does not have the variable {quoted}");
    call.interpreter
        .demand(&environment, call.name, &quoted, allows, complaint)?;
    // Whole names are compared, since the C library would find `A=b=c` under the name `A=b`.
    let found = std::env::vars_os().find(|(known, _)| known.as_bytes() == &*name);
    Ok(match found {
        Some((_, value)) => Value::string(value.as_bytes()),
        None if call.count() == 3 => call.value(2),
        None => Value::FALSE,
    })
}
