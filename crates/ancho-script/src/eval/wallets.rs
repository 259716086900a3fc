//! Putting into a wallet and getting from it, through the contracts that it has crossed.

use super::Interpreter;
use crate::fault::{Fault, Result};
use crate::object::lock;
use crate::value::{Blame, Contract, Text, Value, Wallet, expect_contract};

impl Interpreter {
    pub fn wallet_put(&mut self, wallet: &Wallet, key: &Text, mut value: Value) -> Result<()> {
        for (policies, supplier) in wallet.layers.iter().rev() {
            let holder = supplier.swap();
            let contract = self.key_contract(&policies.put, key, "put", holder)?;
            let contract = contract.ok_or_else(|| forbidden_key(holder, "put", key))?;
            value = self.guard(&contract, value, holder)?;
        }
        let mut entries = lock(&wallet.entries);
        entries.entry(key.clone()).or_default().push(value);
        Ok(())
    }

    pub fn wallet_get(&mut self, wallet: &Wallet, key: &Text) -> Result<Vec<Value>> {
        let mut values = lock(&wallet.entries).get(key).cloned().unwrap_or_default();
        for (policies, supplier) in wallet.layers.iter() {
            let contract = self.key_contract(&policies.get, key, "get", supplier.swap())?;
            for value in &mut values {
                let Some(contract) = &contract else {
                    return Err(forbidden_key(supplier.swap(), "get", key));
                };
                *value = self.guard(contract, value.clone(), *supplier)?;
            }
        }
        Ok(values)
    }

    /// The keys that have values and that every contract lets the holder get.
    pub fn wallet_keys(&mut self, wallet: &Wallet) -> Result<Vec<Text>> {
        let mut keys: Vec<Text> = lock(&wallet.entries).keys().cloned().collect();
        for (policies, supplier) in wallet.layers.iter() {
            for key in std::mem::take(&mut keys) {
                let contract = self.key_contract(&policies.get, &key, "get", supplier.swap())?;
                if contract.is_some() {
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }

    /// The contract that `policy` gives for the values of `key`, or `None` if that is `none/c`.
    fn key_contract(
        &mut self,
        policy: &Option<Value>,
        key: &Text,
        operation: &str,
        holder: Blame,
    ) -> Result<Option<Value>> {
        let Some(policy) = policy else {
            return Err(holder.violation(format!("this wallet does not allow `{operation}`")));
        };
        match expect_contract(self.call_for_one(policy, vec![Value::String(key.clone())])?)? {
            Value::Contract(contract) if matches!(*contract, Contract::Nothing) => Ok(None),
            contract => Ok(Some(contract)),
        }
    }
}

fn forbidden_key(holder: Blame, operation: &str, key: &Text) -> Fault {
    let key = Value::String(key.clone()).summary();
    holder.violation(format!(
        "this wallet does not allow `{operation}` with the key {key}"
    ))
}
