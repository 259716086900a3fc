//! Contract combinators.

use super::predicate;
use crate::eval::{ANY, Builtin, Call, constant, function};
use crate::fault::Result;
use crate::value::{Contract, Parts, Policies, Value, is_contract};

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
        let (put, get) = (policy(call, "put")?, policy(call, "get")?);
        Ok(Contract::Wallet(Policies { put, get }).into())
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
    let function = |value: &Value| Some(value.clone()).filter(Value::is_function);
    call.keyword_as(keyword, "a function from a key to a contract", function)
}
