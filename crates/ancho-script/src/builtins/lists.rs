//! Lists.

use super::predicate;
use crate::eval::{ANY, Builtin, Call, compare, constant, function, truth};
use crate::fault::{Fault, Result};
use crate::load::Audience::Both;
use crate::value::{List, Value};

/// The longest list or string that one call makes out of a number.
pub const MAX_GENERATED: usize = 1 << 26;

pub const BUILTINS: &[Builtin] = &[
    function("list", 0, ANY, |call| {
        Ok(call.rest(0).into_iter().collect())
    })
    .audience(Both),
    constant("empty", |_| Ok(Value::List(List::default()))).audience(Both),
    predicate!("list?", Value::List(_)),
    predicate!("empty?", Value::List(list) if list.is_empty()),
    function("cons", 2, 2, |call| {
        Ok(Value::List(call.list(1)?.prepend(call.value(0))))
    }),
    function("first", 1, 1, |call| element(call, 0)),
    function("second", 1, 1, |call| element(call, 1)),
    function("third", 1, 1, |call| element(call, 2)),
    function("last", 1, 1, |call| {
        element(call, call.list(0)?.len().saturating_sub(1))
    }),
    function("list-ref", 2, 2, |call| element(call, call.natural(1)?)),
    function("rest", 1, 1, |call| after(call, 1).map(Value::List)),
    function("drop", 2, 2, |call| {
        after(call, call.natural(1)?).map(Value::List)
    }),
    function("take", 2, 2, |call| {
        let count = call.natural(1)?;
        after(call, count)?;
        Ok(call.list(0)?.iter().take(count).cloned().collect())
    }),
    function("length", 1, 1, |call| Ok(Value::count(call.list(0)?.len()))),
    function("reverse", 1, 1, |call| {
        Ok(call.list(0)?.to_vec().into_iter().rev().collect())
    }),
    function("list-append", 0, ANY, |call| {
        Ok(lists(call, 0)?.iter().flat_map(List::to_vec).collect())
    }),
    function("flatten", 1, 1, flatten),
    function("range", 1, 3, range),
    function("member", 2, 2, member),
    function("assoc", 2, 2, assoc),
    function("remove-duplicates", 1, 1, remove_duplicates),
    function("map", 2, ANY, |call| Ok(map(call)?.into_iter().collect())),
    function("append-map", 2, ANY, append_map),
    function("for-each", 2, ANY, for_each),
    function("filter", 2, 2, filter),
    function("findf", 2, 2, findf),
    function("foldl", 3, ANY, |call| {
        fold(call, rows(call, 2)?.into_iter())
    }),
    function("foldr", 3, ANY, |call| {
        fold(call, rows(call, 2)?.into_iter().rev())
    }),
    function("andmap", 2, ANY, |call| map_while(call, true)),
    function("ormap", 2, ANY, |call| map_while(call, false)),
    function("sort", 1, 2, sort).keywords(&["key"]),
];

fn too_short(call: &Call, count: usize) -> Fault {
    call.needs(&format!("a list of at least {count}"), call.get(0))
}

fn element(call: &Call, index: usize) -> Result<Value> {
    call.list(0)?
        .iter()
        .nth(index)
        .cloned()
        .ok_or_else(|| too_short(call, index + 1))
}

fn after(call: &Call, count: usize) -> Result<List> {
    let list = call.list(0)?;
    (0..count)
        .try_fold(&list, |list, _| Some(list.split()?.1))
        .cloned()
        .ok_or_else(|| too_short(call, count))
}

fn lists(call: &Call, first: usize) -> Result<Vec<List>> {
    (first..call.count())
        .map(|index| call.list(index))
        .collect()
}

/// The lists from argument `first` on, in lockstep.
fn rows(call: &Call, first: usize) -> Result<Vec<Vec<Value>>> {
    let lists = lists(call, first)?;
    let mut rows = vec![Vec::new(); lists[0].len()];
    for list in &lists {
        if list.len() != rows.len() {
            return Err(Fault::new(format!(
                "`{}` needs lists of one length",
                call.name
            )));
        }
        for (row, item) in rows.iter_mut().zip(list.iter()) {
            row.push(item.clone());
        }
    }
    Ok(rows)
}

fn map(call: &mut Call) -> Result<Vec<Value>> {
    let function = call.function(0)?;
    rows(call, 1)?
        .into_iter()
        .map(|row| call.interpreter.call_for_one(&function, row))
        .collect()
}

fn for_each(call: &mut Call) -> Result<Value> {
    let function = call.function(0)?;
    for row in rows(call, 1)? {
        call.interpreter.call_for_one(&function, row)?.discard();
    }
    Ok(Value::Void)
}

fn append_map(call: &mut Call) -> Result<Value> {
    let mut items = Vec::new();
    for result in map(call)? {
        let Value::List(list) = &result else {
            return Err(call.needs("a function that gives lists", &result));
        };
        items.extend(list.iter().cloned());
    }
    Ok(items.into_iter().collect())
}

/// The first result that is not `expected`, or else the last.
fn map_while(call: &mut Call, expected: bool) -> Result<Value> {
    let (function, mut result) = (call.function(0)?, Value::from(expected));
    for row in rows(call, 1)? {
        result = call.interpreter.call_for_one(&function, row)?;
        if truth(&result)? != expected {
            break;
        }
    }
    Ok(result)
}

fn fold(call: &mut Call, mut rows: impl Iterator<Item = Vec<Value>>) -> Result<Value> {
    let function = call.function(0)?;
    rows.try_fold(call.value(1), |accumulated, mut row| {
        row.push(accumulated);
        call.interpreter.call_for_one(&function, row)
    })
}

fn holds(call: &mut Call, predicate: &Value, item: &Value) -> Result<bool> {
    let answer = call
        .interpreter
        .call_for_one(predicate, vec![item.clone()])?;
    truth(&answer)
}

fn filter(call: &mut Call) -> Result<Value> {
    let (predicate, mut kept) = (call.function(0)?, Vec::new());
    for item in call.list(1)?.iter() {
        if holds(call, &predicate, item)? {
            kept.push(item.clone());
        }
    }
    Ok(kept.into_iter().collect())
}

fn findf(call: &mut Call) -> Result<Value> {
    let predicate = call.function(0)?;
    for item in call.list(1)?.iter() {
        if holds(call, &predicate, item)? {
            return Ok(item.clone());
        }
    }
    Ok(Value::FALSE)
}

fn member(call: &mut Call) -> Result<Value> {
    let list = call.list(1)?;
    let mut tails = std::iter::successors(Some(&list), |list| Some(list.split()?.1));
    let found = tails.find(|tail| tail.split().is_some_and(|(head, _)| head == call.get(0)));
    Ok(found.cloned().map_or(Value::FALSE, Value::List))
}

fn assoc(call: &mut Call) -> Result<Value> {
    let has_key = |pair: &&Value| matches!(pair, Value::List(pair) if pair.iter().next() == Some(call.get(0)));
    let found = call.list(1)?.iter().find(has_key).cloned();
    Ok(found.unwrap_or(Value::FALSE))
}

fn remove_duplicates(call: &mut Call) -> Result<Value> {
    // Equal values have the same summary, so only those need to be compared.
    let mut seen = std::collections::HashMap::<String, Vec<Value>>::new();
    let mut unique = Vec::new();
    for item in call.list(0)?.iter() {
        let key = match item {
            Value::String(text) | Value::Bytes(text) => String::from_utf8_lossy(text).into_owned(),
            Value::Float(float) => (float + 0.0).to_string(),
            _ => item.summary(),
        };
        let similar = seen.entry(key).or_default();
        if !similar.contains(item) {
            similar.push(item.clone());
            unique.push(item.clone());
        }
    }
    Ok(unique.into_iter().collect())
}

fn flatten(call: &mut Call) -> Result<Value> {
    let (mut pending, mut flat) = (vec![call.get(0)], List::default());
    while let Some(last) = pending.pop() {
        match last {
            Value::List(items) => pending.extend(items.iter()),
            _ => flat = flat.prepend(last.clone()),
        }
    }
    Ok(Value::List(flat))
}

fn range(call: &mut Call) -> Result<Value> {
    let (start, end) = if call.count() == 1 {
        (0, call.integer(0)?)
    } else {
        (call.integer(0)?, call.integer(1)?)
    };
    let step = call.optional(2, Call::integer)?.unwrap_or(1);
    let distance = if (end > start) == (step > 0) {
        end.abs_diff(start)
    } else {
        0
    };
    if step == 0 || distance / step.unsigned_abs() > MAX_GENERATED as u64 {
        return Err(Fault::new(format!(
            "`range` makes at most {MAX_GENERATED} numbers"
        )));
    }
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Ok(numbers
        .take(distance.div_ceil(step.unsigned_abs()) as usize)
        .map(Value::Integer)
        .collect())
}

fn sort(call: &mut Call) -> Result<Value> {
    let (less, key) = (call.optional(1, Call::function)?, call.keyword("key"));
    let mut keyed = Vec::new();
    for item in call.list(0)?.iter() {
        let key = match &key {
            Some(key) => call.interpreter.call_for_one(key, vec![item.clone()])?,
            None => item.clone(),
        };
        keyed.push((key, item.clone()));
    }
    let sorted = merge_sort(keyed, &mut |(a, _), (b, _)| match &less {
        Some(less) => Ok(call
            .interpreter
            .call_for_one(less, vec![a.clone(), b.clone()])?
            .is_true()),
        None => Ok(compare(a, b)?.is_lt()),
    })?;
    Ok(sorted.into_iter().map(|(_, item)| item).collect())
}

/// A stable sort. Unlike the standard library's, it allows a `less` that fails or is no total order.
fn merge_sort<T>(
    mut items: Vec<T>,
    less: &mut impl FnMut(&T, &T) -> Result<bool>,
) -> Result<Vec<T>> {
    if items.len() < 2 {
        return Ok(items);
    }
    let mut merged = Vec::with_capacity(items.len());
    let mut right = merge_sort(items.split_off(items.len() / 2), less)?
        .into_iter()
        .peekable();
    for item in merge_sort(items, less)? {
        while right.peek().map_or(Ok(false), |next| less(next, &item))? {
            merged.extend(right.next());
        }
        merged.push(item);
    }
    merged.extend(right);
    Ok(merged)
}
