//! Contracts as values.

use super::{Blame, Policies, PrivilegeSet, Shared, Value};
use crate::fault::{Fault, Result};
use crate::source::Span;
use crate::syntax::{Kind, Signature};

/// A contract that is more than a predicate or a literal.
pub enum Contract {
    Any,
    Nothing,
    All(Parts),
    Either(Parts),
    ListOf {
        element: Parts,
        may_be_empty: bool,
    },
    Tuple(Parts),
    Capability(Kind, Shared<PrivilegeSet>),
    /// The contract of each spec of the signature.
    Function(&'static Signature, Vec<Value>),
    /// The bound of each variable, and a function from the variables to the contract.
    Forall(Vec<(Span, Shared<PrivilegeSet>)>, Value),
    Variable(Seal),
    Wallet(Policies),
}

/// The contracts that a combinator is made of.
pub struct Parts {
    pub contracts: Vec<Value>,
    are_flat: bool,
}

/// One variable of one call of a polymorphic function.
pub struct Seal {
    /// Unique in the process.
    pub number: u64,
    pub span: Span,
    pub bound: Shared<PrivilegeSet>,
    /// On the side of the polymorphic function.
    pub function: Blame,
}

/// A function behind a function contract.
pub struct Guarded {
    pub function: Value,
    pub contract: Shared<Contract>,
    /// On the side that supplied the function.
    pub blame: Blame,
}

pub fn is_contract(value: &Value) -> bool {
    match value {
        Value::List(list) => list.is_empty(),
        Value::Boolean(_)
        | Value::Integer(_)
        | Value::Status(..)
        | Value::Float(_)
        | Value::String(_)
        | Value::Bytes(_)
        | Value::Contract(_) => true,
        _ => value.is_function(),
    }
}

pub fn expect_contract(value: Value) -> Result<Value> {
    if is_contract(&value) {
        Ok(value)
    } else {
        Err(Fault::new(format!("{} is not a contract", value.summary())))
    }
}

/// Whether `contract` only tests, and wraps nothing.
fn is_flat(contract: &Value) -> bool {
    let Value::Contract(contract) = contract else {
        return true;
    };
    match &**contract {
        Contract::Any | Contract::Nothing => true,
        Contract::All(parts)
        | Contract::Either(parts)
        | Contract::Tuple(parts)
        | Contract::ListOf { element: parts, .. } => parts.are_flat,
        _ => false,
    }
}

impl Parts {
    pub fn new(contracts: Vec<Value>) -> Result<Parts> {
        let contracts = contracts
            .into_iter()
            .map(expect_contract)
            .collect::<Result<Vec<Value>>>()?;
        Ok(Parts {
            are_flat: contracts.iter().all(is_flat),
            contracts,
        })
    }
}

impl Contract {
    pub fn all(contracts: Vec<Value>) -> Result<Value> {
        Ok(Contract::All(Parts::new(contracts)?).into())
    }

    pub fn either(contracts: Vec<Value>) -> Result<Value> {
        let mut parts = Parts::new(contracts)?;
        parts.contracts.sort_by_key(|contract| !is_flat(contract));
        Ok(Contract::Either(parts).into())
    }
}
