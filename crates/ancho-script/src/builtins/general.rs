//! Predicates, wallets, and the builtins that steer a call.

use super::Audience::Both;
use super::{ANY, Action, Builtin, Call, function, predicate};
use crate::capability::Kind;
use crate::eval::{Arguments, Step};
use crate::fault::{Fault, Result};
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
    predicate!("cap?", Value::Capability(_)).audience(Both),
    predicate!("wallet?", Value::Wallet(_)).audience(Both),
    predicate!("sys-error?", Value::SysError(_)),
    predicate!("boolean?", Value::Boolean(_)),
    predicate!("void?", Value::Void),
    predicate!("procedure?", value if value.is_function()),
    function("equal?", 2, 2, |call| {
        Ok((call.get(0) == call.get(1)).into())
    }),
    function("void", 0, ANY, |_| Ok(Value::Void)).audience(Both),
    function("values", 0, ANY, |call| Ok(Value::several(call.rest(0)))),
    function("error", 1, ANY, error),
    Builtin {
        action: Action::Forward(apply),
        ..function("apply", 2, ANY, error)
    },
    function("put", 3, 3, put).audience(Both),
    function("get", 2, 2, get).audience(Both),
    function("wallet-keys", 1, 1, |call| {
        Ok(call
            .wallet(0)?
            .keys(call.interpreter)?
            .into_iter()
            .map(Value::String)
            .collect())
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
    let positional = [
        &call.arguments.positional[1..last],
        &call.list(last)?.to_vec(),
    ]
    .concat();
    Ok(Step::call(
        call.function(0)?,
        Arguments::from(positional),
        None,
    ))
}

fn put(call: &mut Call) -> Result<Value> {
    let (wallet, key, value) = (call.wallet(0)?, call.text(1)?, call.value(2));
    wallet.put(call.interpreter, &key, value).map(Value::from)
}

fn get(call: &mut Call) -> Result<Value> {
    let (wallet, key) = (call.wallet(0)?, call.text(1)?);
    Ok(wallet.get(call.interpreter, &key)?.into_iter().collect())
}
