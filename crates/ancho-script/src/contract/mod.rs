//! Contracts, and what happens to a value that crosses one.

mod blame;
mod function;
mod seal;
mod wallet;

use crate::capability::{Kind, PrivilegeSet};
use crate::eval::Interpreter;
use crate::fault::{Fault, Result};
use crate::source::Span;
use crate::syntax::Signature;
use crate::value::{List, Shared, Value};
pub use blame::Blame;
pub use function::Guarded;
use seal::Seal;
pub use wallet::{Policies, Wallet};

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
    contracts: Vec<Value>,
    are_flat: bool,
}

/// What is wrong with a value at first sight. `or/c` goes on to its next alternative.
enum Mismatch {
    Unlike { contract: Value, value: Value },
    Explained(String),
}

/// The value as it comes out of the contract, or why it does not fit.
type Attached = std::result::Result<Value, Mismatch>;

pub fn is_contract(value: &Value) -> bool {
    match value {
        Value::List(list) => list.is_empty(),
        Value::Boolean(_)
        | Value::Integer(_)
        | Value::Float(_)
        | Value::String(_)
        | Value::Bytes(_)
        | Value::Contract(_) => true,
        _ => value.is_function(),
    }
}

pub fn expect(value: Value) -> Result<Value> {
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
            .map(expect)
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

/// What `contract` asks for, in a few words. Combinators are spelt out to `depth` levels.
fn expectation(contract: &Value, depth: usize) -> String {
    let name = match contract {
        Value::Builtin(builtin) => Some(builtin.name),
        Value::Closure(closure) => closure.code().ok().and_then(|code| code.name),
        Value::Guarded(guarded) => Some(guarded.name()),
        Value::Contract(contract) => return compound_expectation(contract, depth),
        literal => return literal.summary(),
    };
    name.map_or("a value that the predicate accepts".to_owned(), |name| {
        format!("`{name}`")
    })
}

fn compound_expectation(contract: &Contract, depth: usize) -> String {
    let spell = |parts: &Parts, separator: &str| match depth {
        0 => "...".to_owned(),
        _ => parts
            .contracts
            .iter()
            .map(|part| expectation(part, depth - 1))
            .collect::<Vec<_>>()
            .join(separator),
    };
    match contract {
        Contract::Any => "anything".to_owned(),
        Contract::Nothing => "no value at all".to_owned(),
        Contract::All(parts) => spell(parts, " and "),
        Contract::Either(parts) => spell(parts, " or "),
        Contract::ListOf {
            may_be_empty: true, ..
        } => "a list".to_owned(),
        Contract::ListOf { .. } => "a list that is not empty".to_owned(),
        Contract::Tuple(parts) => format!("a list of {}", parts.contracts.len()),
        Contract::Capability(kind, _) => format!("a {}", kind.name()),
        Contract::Function(..) | Contract::Forall(..) => "a function".to_owned(),
        Contract::Variable(_) => "a capability".to_owned(),
        Contract::Wallet(_) => "a wallet".to_owned(),
    }
}

impl Interpreter {
    /// Sends `value` across `contract`. `blame` is on the side that it comes from.
    pub fn guard(&mut self, contract: &Value, value: Value, blame: Blame) -> Result<Value> {
        self.attach(contract, value, blame)?
            .map_err(|mismatch| match mismatch {
                Mismatch::Unlike { contract, value } => blame.violation(format!(
                    "expected {}, got {}",
                    expectation(&contract, 3),
                    value.summary()
                )),
                Mismatch::Explained(what) => blame.violation(what),
            })
    }

    /// Whether `value` fits `contract` at first sight.
    pub fn fits(&mut self, contract: &Value, value: &Value, blame: Blame) -> Result<bool> {
        Ok(self.attach(contract, value.clone(), blame)?.is_ok())
    }

    fn attach(&mut self, contract: &Value, value: Value, blame: Blame) -> Result<Attached> {
        let attached = match contract {
            Value::Contract(compound) => {
                self.descend(|interpreter| interpreter.attach_compound(compound, &value, blame))?
            }
            _ if contract.is_function() => self.test(contract, &value)?.then(|| Ok(value.clone())),
            literal => (*literal == value).then(|| Ok(value.clone())),
        };
        Ok(attached.unwrap_or_else(|| {
            Err(Mismatch::Unlike {
                contract: contract.clone(),
                value,
            })
        }))
    }

    /// `None` if the value is not even of the right kind.
    fn attach_compound(
        &mut self,
        contract: &Shared<Contract>,
        value: &Value,
        blame: Blame,
    ) -> Result<Option<Attached>> {
        Ok(Some(match (&**contract, value) {
            (Contract::Any, _) => Ok(value.clone()),
            (Contract::All(parts), _) => self.attach_all(parts, value.clone(), blame)?,
            (Contract::Either(parts), _) => return self.attach_either(parts, value, blame),
            (
                Contract::ListOf {
                    element,
                    may_be_empty,
                },
                Value::List(items),
            ) if *may_be_empty || !items.is_empty() => {
                self.attach_elements(element, items, blame)?
            }
            (Contract::Tuple(parts), Value::List(items))
                if items.len() == parts.contracts.len() =>
            {
                self.attach_elements(parts, items, blame)?
            }
            (Contract::Capability(kind, set), Value::Capability(capability))
                if kind.accepts(capability.kind()) =>
            {
                Ok(capability.restrict(set, blame.swap()).into())
            }
            (Contract::Function(..) | Contract::Forall(..), _) if value.is_function() => {
                Guarded::wrap(contract, value, blame)
            }
            (Contract::Variable(seal), _) => return Ok(seal.cross(value, blame)),
            (Contract::Wallet(policies), Value::Wallet(wallet)) => {
                Ok(Value::Wallet(wallet.restrict(policies, blame)))
            }
            _ => return Ok(None),
        }))
    }

    fn attach_all(&mut self, parts: &Parts, mut value: Value, blame: Blame) -> Result<Attached> {
        for part in &parts.contracts {
            match self.attach(part, value, blame)? {
                Ok(attached) => value = attached,
                mismatch => return Ok(mismatch),
            }
        }
        Ok(Ok(value))
    }

    fn attach_either(
        &mut self,
        parts: &Parts,
        value: &Value,
        blame: Blame,
    ) -> Result<Option<Attached>> {
        let mut explained = None;
        for part in &parts.contracts {
            match self.attach(part, value.clone(), blame)? {
                Ok(attached) => return Ok(Some(Ok(attached))),
                Err(Mismatch::Unlike { .. }) => {}
                mismatch => explained = Some(mismatch),
            }
        }
        Ok(explained)
    }

    fn attach_elements(&mut self, parts: &Parts, items: &List, blame: Blame) -> Result<Attached> {
        let mut attached = Vec::with_capacity(items.len());
        for (item, contract) in items.iter().zip(parts.contracts.iter().cycle()) {
            match self.attach(contract, item.clone(), blame)? {
                Ok(item) => attached.push(item),
                mismatch => return Ok(mismatch),
            }
        }
        Ok(Ok(attached.into_iter().collect()))
    }
}
