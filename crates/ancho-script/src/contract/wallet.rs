//! Wallets, and the contracts around them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Blame, Contract, expect};
use crate::eval::Interpreter;
use crate::fault::Result;
use crate::value::{Shared, Text, Value, lock};

/// Functions from a key to the contract of its values. Without one, the operation is forbidden.
#[derive(Clone)]
pub struct Policies {
    pub put: Option<Value>,
    pub get: Option<Value>,
}

#[derive(Clone)]
pub struct Wallet {
    entries: Shared<Mutex<BTreeMap<Text, Vec<Value>>>>,
    /// Each contract crossed, innermost first, with the blame of whoever supplied the wallet.
    layers: Shared<Vec<(Policies, Blame)>>,
}

impl Wallet {
    pub fn new() -> Wallet {
        Wallet {
            entries: Shared::new(Mutex::default()),
            layers: Shared::new(Vec::new()),
        }
    }

    pub fn is(&self, other: &Wallet) -> bool {
        self.entries.is(&other.entries)
    }

    pub(super) fn restrict(&self, policies: &Policies, supplier: Blame) -> Wallet {
        let layers = self
            .layers
            .iter()
            .cloned()
            .chain([(policies.clone(), supplier)]);
        Wallet {
            entries: self.entries.clone(),
            layers: Shared::new(layers.collect()),
        }
    }

    pub fn put(&self, interpreter: &mut Interpreter, key: &Text, mut value: Value) -> Result<()> {
        for (policies, supplier) in self.layers.iter().rev() {
            let holder = supplier.swap();
            let contract = contract_of(interpreter, policies.put.as_ref(), key, "put", holder)?;
            value = interpreter.guard(
                &contract.ok_or_else(|| forbidden_key(holder, "put", key))?,
                value,
                holder,
            )?;
        }
        lock(&self.entries)
            .entry(key.clone())
            .or_default()
            .push(value);
        Ok(())
    }

    pub fn get(&self, interpreter: &mut Interpreter, key: &Text) -> Result<Vec<Value>> {
        let mut values = lock(&self.entries).get(key).cloned().unwrap_or_default();
        for (policies, supplier) in self.layers.iter() {
            let contract = contract_of(
                interpreter,
                policies.get.as_ref(),
                key,
                "get",
                supplier.swap(),
            )?;
            for value in &mut values {
                let contract = contract
                    .as_ref()
                    .ok_or_else(|| forbidden_key(supplier.swap(), "get", key))?;
                *value = interpreter.guard(contract, value.clone(), *supplier)?;
            }
        }
        Ok(values)
    }

    /// The keys that have values and that every contract lets the holder get.
    pub fn keys(&self, interpreter: &mut Interpreter) -> Result<Vec<Text>> {
        let mut keys: Vec<Text> = lock(&self.entries).keys().cloned().collect();
        for (policies, supplier) in self.layers.iter() {
            for key in std::mem::take(&mut keys) {
                if contract_of(
                    interpreter,
                    policies.get.as_ref(),
                    &key,
                    "get",
                    supplier.swap(),
                )?
                .is_some()
                {
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }
}

/// The contract for the values of `key`, unless it is `none/c`.
fn contract_of(
    interpreter: &mut Interpreter,
    policy: Option<&Value>,
    key: &Text,
    operation: &str,
    holder: Blame,
) -> Result<Option<Value>> {
    let policy = policy
        .ok_or_else(|| holder.violation(format!("this wallet does not allow `{operation}`")))?;
    let contract = expect(interpreter.call_for_one(policy, vec![Value::String(key.clone())])?)?;
    let is_forbidden =
        matches!(&contract, Value::Contract(contract) if matches!(**contract, Contract::Nothing));
    Ok((!is_forbidden).then_some(contract))
}

fn forbidden_key(holder: Blame, operation: &str, key: &Text) -> crate::fault::Fault {
    holder.violation(format!(
        "this wallet does not allow `{operation}` with the key {}",
        Value::String(key.clone()).summary()
    ))
}
