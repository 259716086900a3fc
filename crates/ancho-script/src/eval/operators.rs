//! The binary operators, once both operands are known.

use std::cmp::Ordering;

use crate::fault::{Fault, Result};
use crate::syntax::Operator;
use crate::value::{Contract, Value};

type Checked = fn(i64, i64) -> Option<i64>;

pub fn apply(operator: Operator, left: Value, right: Value) -> Result<Value> {
    let ordered = |holds: fn(Ordering) -> bool| Ok(holds(compare(&left, &right)?).into());
    match operator {
        Operator::And => Contract::all(vec![left, right]),
        Operator::Or => Contract::either(vec![left, right]),
        Operator::Equal => Ok((left == right).into()),
        Operator::NotEqual => Ok((left != right).into()),
        Operator::Less => ordered(Ordering::is_lt),
        Operator::LessOrEqual => ordered(Ordering::is_le),
        Operator::Greater => ordered(Ordering::is_gt),
        Operator::GreaterOrEqual => ordered(Ordering::is_ge),
        Operator::Join => join(&left, &right),
        Operator::Prepend => match right {
            Value::List(tail) => Ok(Value::List(tail.prepend(left))),
            _ => Err(Fault::new(format!(
                "the tail of a list must be a list, got {}",
                right.summary()
            ))),
        },
        _ => arithmetic(operator, &left, &right),
    }
}

pub fn overflow() -> Fault {
    Fault::new("the result does not fit in 64 bits")
}

pub fn division_by_zero() -> Fault {
    Fault::new("division by zero")
}

fn mismatch(wanted: &str, left: &Value, right: &Value) -> Fault {
    Fault::new(format!(
        "{wanted}, got {} and {}",
        left.summary(),
        right.summary()
    ))
}

fn join(left: &Value, right: &Value) -> Result<Value> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => Ok(Value::string([&**a, b].concat())),
        (Value::Bytes(a), Value::Bytes(b)) => Ok(Value::bytes([&**a, b].concat())),
        (Value::List(a), Value::List(b)) => Ok(Value::List(b.clone().prepend_all(a.to_vec()))),
        _ => Err(mismatch(
            "`++` needs two strings, byte strings or lists",
            left,
            right,
        )),
    }
}

/// Orders two numbers, two strings or two byte strings.
pub fn compare(left: &Value, right: &Value) -> Result<Ordering> {
    let ordering = match (left, right) {
        (a, b) if a.is_integer() && b.is_integer() => Some(a.as_integer().cmp(&b.as_integer())),
        (Value::String(a), Value::String(b)) | (Value::Bytes(a), Value::Bytes(b)) => Some(a.cmp(b)),
        _ => left
            .as_float()
            .zip(right.as_float())
            .and_then(|(a, b)| a.partial_cmp(&b)),
    };
    ordering.ok_or_else(|| mismatch("a comparison needs two numbers or two strings", left, right))
}

/// `+`, `-`, `*` or `/`. Integers stay integers, except when a division leaves a remainder.
pub fn arithmetic(operator: Operator, left: &Value, right: &Value) -> Result<Value> {
    let Some((x, y)) = left.as_float().zip(right.as_float()) else {
        return Err(mismatch("arithmetic needs two numbers", left, right));
    };
    if operator == Operator::Divide && y == 0.0 {
        return Err(division_by_zero());
    }
    let (exact, float): (Checked, f64) = match operator {
        Operator::Add => (i64::checked_add, x + y),
        Operator::Subtract => (i64::checked_sub, x - y),
        Operator::Multiply => (i64::checked_mul, x * y),
        _ => (i64::checked_div, x / y),
    };
    match (left.as_integer(), right.as_integer()) {
        (Some(a), Some(b)) if operator != Operator::Divide || a.wrapping_rem(b) == 0 => {
            exact(a, b).map(Value::Integer).ok_or_else(overflow)
        }
        _ => Ok(Value::Float(float)),
    }
}
