//! Contract combinators.

use super::{ANY, Builtin, Call, constant, function, predicate};
use crate::contract::{Contract, Parts, Policies, is_contract};
use crate::fault::Result;
use crate::value::Value;

pub const BUILTINS: &[Builtin] = &[
    constant("any", |_| Ok(Contract::Any.into())),
    constant("any/c", |_| Ok(Contract::Any.into())),
    constant("none/c", |_| Ok(Contract::Nothing.into())),
    predicate!("contract?", value if is_contract(value)),
    function("and/c", 0, ANY, |call| Contract::all(call.rest(0))),
    function("or/c", 0, ANY, |call| Contract::either(call.rest(0))),
    function("listof", 1, 1, |call| list_of(call, true)),
    function("non-empty-listof", 1, 1, |call| list_of(call, false)),
    function("list/c", 0, ANY, |call| {
        Ok(Contract::Tuple(Parts::new(call.rest(0))?).into())
    }),
    function("wallet/c", 0, 0, |call| {
        Ok(Contract::Wallet(Policies {
            put: policy(call, "put")?,
            get: policy(call, "get")?,
        })
        .into())
    })
    .keywords(&["put", "get"]),
];

fn list_of(call: &Call, may_be_empty: bool) -> Result<Value> {
    Ok(Contract::ListOf {
        element: Parts::new(call.rest(0))?,
        may_be_empty,
    }
    .into())
}

fn policy(call: &Call, keyword: &str) -> Result<Option<Value>> {
    match call.keyword(keyword) {
        Some(policy) if !policy.is_function() => Err(call.needs(
            &format!("a function from a key to a contract for `{keyword}`"),
            &policy,
        )),
        policy => Ok(policy),
    }
}
