//! Immutable tables from strings to values, and JSON, whose objects they stand for.

use serde_json::Value as Json;

use super::predicate;
use super::text::without_bom;
use crate::eval::{ANY, Builtin, Call, function};
use crate::fault::{Fault, Result};
use crate::value::{Shared, Table, Value};

/// How deep JSON may nest, as in the parser that reads it.
const MAX_JSON_DEPTH: usize = 128;

pub const BUILTINS: &[Builtin] = &[
    predicate!("table?", Value::Table(_)),
    function("table", 0, ANY, |call| {
        with_pairs(call, Table::default(), 0)
    }),
    function("table-set", 3, ANY, |call| {
        with_pairs(call, Table::clone(&*table(call)?), 1)
    }),
    function("table-remove", 2, 2, |call| {
        Ok(wrap(table(call)?.remove(&call.text(1)?)))
    }),
    function("table-has-key?", 2, 2, |call| {
        Ok(table(call)?.contains_key(&call.text(1)?).into())
    }),
    function("table-keys", 1, 1, |call| {
        Ok(table(call)?.keys().cloned().map(Value::String).collect())
    }),
    function("table-values", 1, 1, |call| {
        Ok(table(call)?.values().cloned().collect())
    }),
    function("table-ref", 2, 3, |call| {
        let found = table(call)?
            .get(&call.text(1)?)
            .or(call.arguments.positional.get(2))
            .cloned();
        found.ok_or_else(|| {
            Fault::new(format!("the table has no key {}", call.get(1).summary()))
                .help("a third argument is the default")
        })
    }),
    function("parse-json", 1, 2, |call| {
        match serde_json::from_slice(without_bom(&call.text(0)?)) {
            Ok(json) => Ok(from_json(json)),
            Err(_) if call.count() == 2 => Ok(call.value(1)),
            Err(error) => Err(Fault::new(format!("this is not JSON: {error}"))),
        }
    }),
    function("to-json", 1, 1, |call| {
        let json = to_json(call.get(0), 0)?;
        Ok(Value::string(if call.keyword("pretty").is_some() {
            format!("{json:#}")
        } else {
            json.to_string()
        }))
    })
    .keywords(&["pretty"]),
];

fn wrap(table: Table) -> Value {
    Value::Table(Shared::new(table))
}

fn table(call: &Call) -> Result<Shared<Table>> {
    match call.get(0) {
        Value::Table(table) => Ok(table.clone()),
        _ => Err(call.wrong(0, "a table")),
    }
}

fn with_pairs(call: &Call, mut table: Table, first: usize) -> Result<Value> {
    for index in (first..call.count()).step_by(2) {
        let key = call.text(index)?;
        if index + 1 == call.count() {
            return Err(call.needs("a value after each key", call.get(index)));
        }
        table.insert_mut(key, call.value(index + 1));
    }
    Ok(wrap(table))
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Void,
        Json::Bool(boolean) => boolean.into(),
        Json::Number(number) => number.as_i64().map_or_else(
            || Value::Float(number.as_f64().unwrap_or(f64::NAN)),
            Value::Integer,
        ),
        Json::String(text) => Value::string(text),
        Json::Array(items) => items.into_iter().map(from_json).collect(),
        Json::Object(members) => wrap(
            members
                .into_iter()
                .map(|(key, value)| (key.as_bytes().into(), from_json(value)))
                .collect(),
        ),
    }
}

fn to_json(value: &Value, depth: usize) -> Result<Json> {
    if depth > MAX_JSON_DEPTH {
        return Err(Fault::new(format!(
            "JSON nests at most {MAX_JSON_DEPTH} deep"
        )));
    }
    let unfit = |value: &Value| Fault::new(format!("JSON cannot hold {}", value.summary()));
    let text = |bytes: &[u8]| {
        String::from_utf8(bytes.to_vec())
            .map_err(|_| unfit(&Value::string(bytes)).help("it is not UTF-8"))
    };
    Ok(match value {
        Value::Void => Json::Null,
        Value::Boolean(boolean) => (*boolean).into(),
        Value::Integer(_) | Value::Status(..) => value.as_integer().into(),
        Value::Float(float) if float.is_finite() => (*float).into(),
        Value::String(bytes) | Value::Bytes(bytes) => text(bytes)?.into(),
        Value::List(items) => items
            .iter()
            .map(|item| to_json(item, depth + 1))
            .collect::<Result<_>>()?,
        Value::Table(table) => table
            .iter()
            .map(|(key, value)| Ok((text(key)?, to_json(value, depth + 1)?)))
            .collect::<Result<_>>()?,
        _ => return Err(unfit(value)),
    })
}
