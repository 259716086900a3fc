//! Numbers.

use std::cmp::Ordering;

use super::predicate;
use crate::eval::{ANY, Builtin, Call, arithmetic, compare, division_by_zero, function, overflow};
use crate::fault::Result;
use crate::syntax::Operator;
use crate::value::{Style, Value};

pub const BUILTINS: &[Builtin] = &[
    predicate!(
        "number?",
        Value::Integer(_) | Value::Status(..) | Value::Float(_)
    ),
    predicate!("integer?", value if value.is_integer()),
    predicate!("fixnum?", value if value.is_integer()),
    // These are false of what is no number, so that each can stand alone as a contract.
    predicate!("positive?", value if value.as_float().is_some_and(|number| number > 0.0)),
    predicate!("negative?", value if value.as_float().is_some_and(|number| number < 0.0)),
    predicate!("zero?", value if value.as_float() == Some(0.0)),
    predicate!("even?", value if value.as_integer().is_some_and(|integer| integer % 2 == 0)),
    predicate!("odd?", value if value.as_integer().is_some_and(|integer| integer % 2 != 0)),
    function("quotient", 2, 2, |call| divide(call, i64::checked_div)),
    function("remainder", 2, 2, |call| {
        divide(call, |a, b| Some(a.wrapping_rem(b)))
    }),
    function("modulo", 2, 2, |call| divide(call, modulo)),
    function("abs", 1, 1, |call| match call.number(0)? {
        ..0.0 => arithmetic(Operator::Subtract, &Value::Integer(0), call.get(0)),
        _ => Ok(call.value(0)),
    }),
    function("min", 1, ANY, |call| extreme(call, Ordering::Less)),
    function("max", 1, ANY, |call| extreme(call, Ordering::Greater)),
    function("sum", 1, 1, |call| {
        call.list(0)?
            .iter()
            .try_fold(Value::Integer(0), |sum, item| {
                arithmetic(Operator::Add, &sum, item)
            })
    }),
    function("floor", 1, 1, |call| rounded(call, f64::floor)),
    function("ceiling", 1, 1, |call| rounded(call, f64::ceil)),
    function("round", 1, 1, |call| rounded(call, f64::round_ties_even)),
    function("sqrt", 1, 1, |call| match call.number(0)? {
        ..0.0 => Err(call.wrong(0, "a number that is not negative")),
        number => Ok(Value::Float(number.sqrt())),
    }),
    function("expt", 2, 2, power),
    function("bitwise-and", 0, ANY, |call| {
        bitwise(call, -1, |a, b| a & b)
    }),
    function("bitwise-ior", 0, ANY, |call| bitwise(call, 0, |a, b| a | b)),
    function("bitwise-xor", 0, ANY, |call| bitwise(call, 0, |a, b| a ^ b)),
    function("number->string", 1, 1, |call| {
        call.number(0)?;
        let mut text = Vec::new();
        call.get(0).print(Style::Display, &mut text);
        Ok(Value::string(text))
    }),
    function("real->decimal-string", 2, 2, |call| {
        let places = usize::from(call.bounded::<u8>(1, "a number of places")?);
        Ok(Value::string(format!("{:.places$}", call.number(0)?)))
    }),
    function("string->number", 1, 2, parse),
];

fn divide(call: &Call, operation: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    match (call.integer(0)?, call.integer(1)?) {
        (_, 0) => Err(division_by_zero()),
        (a, b) => operation(a, b).map(Value::Integer).ok_or_else(overflow),
    }
}

/// The remainder that has the divisor's sign.
fn modulo(a: i64, b: i64) -> Option<i64> {
    let remainder = a.wrapping_rem(b);
    Some(if remainder != 0 && (remainder < 0) != (b < 0) {
        remainder + b
    } else {
        remainder
    })
}

fn extreme(call: &Call, wanted: Ordering) -> Result<Value> {
    let mut best = call.get(0);
    for next in &call.arguments.positional {
        if compare(next, best)? == wanted {
            best = next;
        }
    }
    Ok(best.clone())
}

fn rounded(call: &Call, round: fn(f64) -> f64) -> Result<Value> {
    if call.get(0).is_integer() {
        return Ok(call.value(0));
    }
    let whole = round(call.number(0)?);
    if (i64::MIN as f64..i64::MAX as f64).contains(&whole) {
        Ok(Value::Integer(whole as i64))
    } else {
        Err(overflow())
    }
}

fn power(call: &mut Call) -> Result<Value> {
    match (call.get(0).as_integer(), call.bounded::<u32>(1, "")) {
        (Some(base), Ok(exponent)) => base
            .checked_pow(exponent)
            .map(Value::Integer)
            .ok_or_else(overflow),
        _ => Ok(Value::Float(call.number(0)?.powf(call.number(1)?))),
    }
}

fn bitwise(call: &Call, start: i64, operation: fn(i64, i64) -> i64) -> Result<Value> {
    (0..call.count())
        .try_fold(start, |bits, index| {
            Ok(operation(bits, call.integer(index)?))
        })
        .map(Value::Integer)
}

fn parse(call: &mut Call) -> Result<Value> {
    let radix = call.optional(1, Call::integer)?.unwrap_or(10);
    if !(2..=36).contains(&radix) {
        return Err(call.wrong(1, "a radix from 2 to 36"));
    }
    let bytes = call.text(0)?;
    let text = String::from_utf8_lossy(&bytes);
    if let Ok(integer) = i64::from_str_radix(&text, radix as u32) {
        return Ok(Value::Integer(integer));
    }
    match text.parse::<f64>() {
        Ok(float) if radix == 10 && float.is_finite() => Ok(Value::Float(float)),
        _ => Ok(Value::FALSE),
    }
}
