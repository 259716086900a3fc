//! Predicates, wallets, and `error`, `apply` and `values`.

use super::predicate;
use crate::eval::{ANY, Builtin, Call, Step, forwarding, function};
use crate::fault::{Fault, Result};
use crate::load::Audience::Both;
use crate::syntax::Kind;
use crate::value::{Style, Value};

pub const BUILTINS: &[Builtin] = &[
    predicate!("file?", Value::Capability(it) if Kind::File.accepts(it.kind())).audience(Both),
    predicate!("dir?", Value::Capability(it) if it.kind() == Kind::Directory).audience(Both),
    predicate!("pipe-end?", Value::Capability(it) if it.kind() == Kind::PipeEnd).audience(Both),
    predicate!("socket?", Value::Capability(it) if it.kind() == Kind::Socket).audience(Both),
    predicate!("pipe-factory?", Value::Capability(it) if it.kind() == Kind::PipeFactory)
        .audience(Both),
    predicate!("socket-factory?", Value::Capability(it) if it.kind() == Kind::SocketFactory)
        .audience(Both),
    predicate!("system?", Value::Capability(it) if it.kind() == Kind::System).audience(Both),
    predicate!("clock?", Value::Capability(it) if it.kind() == Kind::Clock).audience(Both),
    predicate!("environment?", Value::Capability(it) if it.kind() == Kind::Environment)
        .audience(Both),
    predicate!("cap?", Value::Capability(_)).audience(Both),
    predicate!("wallet?", Value::Wallet(_)).audience(Both),
    predicate!("boolean?", Value::Boolean(_)),
    predicate!("void?", Value::Void),
    predicate!("procedure?", value if value.is_function()),
    function("equal?", 2, 2, |call| {
        Ok((call.get(0) == call.get(1)).into())
    }),
    function("void", 0, ANY, |_| Ok(Value::Void)).audience(Both),
    function("values", 0, ANY, |call| Ok(Value::several(call.rest(0)))),
    function("error", 1, ANY, error),
    forwarding("apply", 2, ANY, apply),
    function("put", 3, 3, put).audience(Both),
    function("get", 2, 2, get).audience(Both),
    function("wallet-keys", 1, 1, |call| {
        let keys = call.interpreter.wallet_keys(&call.wallet(0)?)?;
        Ok(keys.into_iter().map(Value::String).collect())
    }),
];

fn error(call: &mut Call) -> Result<Value> {
    let mut message = Vec::new();
    call.get(0).print(Style::Display, &mut message);
    for detail in call.rest(1) {
        message.push(b' ');
        detail.print(Style::Source, &mut message);
    }
    Err(Fault::new(String::from_utf8_lossy(&message)))
}

fn apply(call: &mut Call) -> Result<Step> {
    let last = call.count() - 1;
    let mut positional = call.arguments.positional[1..last].to_vec();
    positional.extend(call.list(last)?.to_vec());
    Ok(Step::call(call.function(0)?, positional.into(), None))
}

fn put(call: &mut Call) -> Result<Value> {
    let (wallet, key, value) = (call.wallet(0)?, call.text(1)?, call.value(2));
    Ok(call.interpreter.wallet_put(&wallet, &key, value)?.into())
}

fn get(call: &mut Call) -> Result<Value> {
    let (wallet, key) = (call.wallet(0)?, call.text(1)?);
    Ok(Value::from_iter(
        call.interpreter.wallet_get(&wallet, &key)?,
    ))
}
