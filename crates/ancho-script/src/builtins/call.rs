//! The arguments of one call of a builtin, by type.

use ancho_policy::Rights;

use crate::capability::{Capability, Kind};
use crate::contract::Wallet;
use crate::eval::{Arguments, Interpreter};
use crate::fault::{Fault, Result};
use crate::syntax::Name;
use crate::value::{List, Text, Value};

pub struct Call<'a> {
    pub interpreter: &'a mut Interpreter,
    pub name: Name,
    pub arguments: Arguments,
}

impl Call<'_> {
    pub fn count(&self) -> usize {
        self.arguments.positional.len()
    }

    pub fn get(&self, index: usize) -> &Value {
        &self.arguments.positional[index]
    }

    pub fn value(&self, index: usize) -> Value {
        self.get(index).clone()
    }

    /// The arguments from `index` on.
    pub fn rest(&self, index: usize) -> Vec<Value> {
        self.arguments.positional[index..].to_vec()
    }

    /// An optional argument, read by `read` if it is there.
    pub fn optional<T>(
        &self,
        index: usize,
        read: impl FnOnce(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        (index < self.count())
            .then(|| read(self, index))
            .transpose()
    }

    /// A keyword's value. `false` counts as not given.
    pub fn keyword(&self, name: &str) -> Option<Value> {
        self.arguments
            .keyword(name)
            .filter(|value| value.is_true())
            .cloned()
    }

    /// The call, with the last of its strings, to say where a sys-error came from.
    pub fn describe(&self) -> String {
        let subject = self
            .arguments
            .positional
            .iter()
            .find(|value| matches!(value, Value::String(_)));
        subject.map_or(self.name.to_owned(), |subject| {
            format!("{} {}", self.name, subject.summary())
        })
    }

    pub fn needs(&self, wanted: &str, got: &Value) -> Fault {
        Fault::new(format!(
            "`{}` needs {wanted}, got {}",
            self.name,
            got.summary()
        ))
    }

    pub fn wrong(&self, index: usize, wanted: &str) -> Fault {
        match self.count() {
            1 => self.needs(wanted, self.get(index)),
            _ => self.needs(
                &format!("{wanted} as argument {}", index + 1),
                self.get(index),
            ),
        }
    }

    pub fn integer(&self, index: usize) -> Result<i64> {
        match self.get(index) {
            Value::Integer(integer) => Ok(*integer),
            _ => Err(self.wrong(index, "an integer")),
        }
    }

    /// An integer that fits the type `T`.
    pub fn bounded<T: TryFrom<i64>>(&self, index: usize, wanted: &str) -> Result<T> {
        self.integer(index)
            .ok()
            .and_then(|integer| T::try_from(integer).ok())
            .ok_or_else(|| self.wrong(index, wanted))
    }

    pub fn natural(&self, index: usize) -> Result<usize> {
        self.bounded(index, "an integer that is not negative")
    }

    pub fn number(&self, index: usize) -> Result<f64> {
        self.get(index)
            .as_float()
            .ok_or_else(|| self.wrong(index, "a number"))
    }

    /// A string or a byte string.
    pub fn text(&self, index: usize) -> Result<Text> {
        match self.get(index) {
            Value::String(text) | Value::Bytes(text) => Ok(text.clone()),
            _ => Err(self.wrong(index, "a string")),
        }
    }

    pub fn list(&self, index: usize) -> Result<List> {
        match self.get(index) {
            Value::List(list) => Ok(list.clone()),
            _ => Err(self.wrong(index, "a list")),
        }
    }

    pub fn function(&self, index: usize) -> Result<Value> {
        if self.get(index).is_function() {
            Ok(self.value(index))
        } else {
            Err(self.wrong(index, "a function"))
        }
    }

    pub fn wallet(&self, index: usize) -> Result<Wallet> {
        match self.get(index) {
            Value::Wallet(wallet) => Ok(wallet.clone()),
            _ => Err(self.wrong(index, "a wallet")),
        }
    }

    /// A capability of one of `kinds`, which must have `right`.
    pub fn capability(&self, index: usize, kinds: &[Kind], right: Rights) -> Result<Capability> {
        match self.get(index) {
            Value::Capability(capability) if kinds.contains(&capability.kind()) => capability
                .require(self.name, right)
                .map(|()| capability.clone()),
            _ => {
                let names: Vec<&str> = kinds.iter().map(|kind| kind.name()).collect();
                Err(self.wrong(index, &format!("a {}", names.join(" or "))))
            }
        }
    }
}
