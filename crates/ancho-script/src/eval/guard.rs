//! What happens to a value that crosses a contract.

use super::Interpreter;
use crate::fault::Result;
use crate::value::{Blame, Capability, Contract, List, Parts, Seal, Shared, Value};

/// Why a value fails the checks that are made at once. `or/c` goes on to its next alternative.
pub enum Mismatch {
    Unlike { contract: Value, value: Value },
    Explained(String),
}

/// The value as it comes out of the contract, or why it does not fit.
pub type Attached = std::result::Result<Value, Mismatch>;

impl Interpreter {
    /// Sends `value` across `contract`. `blame` is on the side that it comes from.
    pub fn guard(&mut self, contract: &Value, value: Value, blame: Blame) -> Result<Value> {
        let complaint = match self.attach(contract, value, blame)? {
            Ok(attached) => return Ok(attached),
            Err(Mismatch::Explained(what)) => what,
            Err(Mismatch::Unlike { contract, value }) => {
                let expected = self.expectation(&contract, 3);
                format!("expected {expected}, got {}", value.summary())
            }
        };
        Err(blame.violation(complaint))
    }

    /// What `contract` asks for, in a few words. Combinators are spelt out to `depth` levels.
    fn expectation(&self, contract: &Value, depth: usize) -> String {
        let name = match contract {
            Value::Builtin(index) => Some(self.builtins[*index].name),
            Value::Closure(closure) => closure.code().ok().and_then(|code| code.name),
            Value::Guarded(guarded) => Some(guarded.blame.export()),
            Value::Contract(contract) => return self.compound_expectation(contract, depth),
            literal => return literal.summary(),
        };
        name.map_or("a value that the predicate accepts".to_owned(), |name| {
            format!("`{name}`")
        })
    }

    fn compound_expectation(&self, contract: &Contract, depth: usize) -> String {
        let spell = |parts: &Parts, separator: &str| match depth {
            0 => "...".to_owned(),
            _ => parts
                .contracts
                .iter()
                .map(|part| self.expectation(part, depth - 1))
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
            Contract::Capability(kind, _) => kind.with_article(),
            Contract::Function(..) | Contract::Forall(..) => "a function".to_owned(),
            Contract::Variable(_) => "a capability".to_owned(),
            Contract::Wallet(_) => "a wallet".to_owned(),
        }
    }

    /// Whether `value` passes the checks that `contract` makes at once.
    pub fn fits(&mut self, contract: &Value, value: &Value, blame: Blame) -> Result<bool> {
        Ok(self.attach(contract, value.clone(), blame)?.is_ok())
    }

    fn attach(&mut self, contract: &Value, value: Value, blame: Blame) -> Result<Attached> {
        if let Value::Contract(compound) = contract {
            let attached = self.descend(|it| it.attach_compound(compound, &value, blame))?;
            if let Some(attached) = attached {
                return Ok(attached);
            }
        } else if contract.is_function() {
            if self
                .call_for_one(contract, vec![value.for_contract()])?
                .is_true()
            {
                return Ok(Ok(value));
            }
        } else if *contract == value.for_contract() {
            return Ok(Ok(value));
        }
        let contract = contract.clone();
        Ok(Err(Mismatch::Unlike { contract, value }))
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
                self.attach_to_function(contract, value, blame)
            }
            (Contract::Variable(seal), Value::Capability(capability)) => {
                cross_seal(seal, capability, blame)
            }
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

/// Seals a capability that enters a polymorphic function, and unseals one that leaves it.
fn cross_seal(seal: &Seal, capability: &Capability, sender: Blame) -> Attached {
    // Only the caller's side of the same import may put the seal on.
    if sender.is(&seal.function.swap()) {
        let holder = seal.function.within(seal.span);
        return Ok(capability.seal(seal.number, &seal.bound, holder).into());
    }
    match capability.unseal(seal.number) {
        Some(unsealed) if sender.is(&seal.function) => Ok(unsealed.into()),
        _ => Err(Mismatch::Explained(format!(
            "a {} leaves through `{}`, but did not come in through it",
            capability.kind().name(),
            seal.span.condensed()
        ))),
    }
}
