//! The values of the language. All can cross threads, and only wallets can change.

mod blame;
mod capability;
mod closure;
mod contract;
mod failure;
mod list;
mod print;
mod privileges;
mod shared;
mod wallet;

use std::sync::Arc;

use crate::syntax::Literal;
pub use blame::Blame;
pub use capability::{Capability, Layer};
pub use closure::{Closure, Frame, Globals, Group};
pub use contract::{Contract, Guarded, Parts, Seal, expect_contract, is_contract};
pub use failure::{Cause, Discarded, Failure, Severity, take_discarded};
pub use list::List;
pub use print::Style;
pub use privileges::{PrivilegeSet, Refinement};
pub use shared::Shared;
pub use wallet::{Policies, Wallet};

/// The content of a string or a byte string. A string is UTF-8, except that the bytes of a file's
/// name pass through it unchanged.
pub type Text = Arc<[u8]>;
pub type Table = rpds::RedBlackTreeMapSync<Text, Value>;

#[derive(Clone)]
pub enum Value {
    Void,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    String(Text),
    Bytes(Text),
    List(List),
    Table(Shared<Table>),
    /// The results of `values(...)`, on their way to a `vals`.
    Several(List),
    /// An index into the interpreter's table.
    Builtin(usize),
    Closure(Closure),
    Guarded(Shared<Guarded>),
    Capability(Capability),
    Wallet(Wallet),
    Contract(Shared<Contract>),
    SysError(Arc<Failure>),
    /// A program's exit status. To a script it is an integer.
    Status(u8, Arc<Failure>),
}

impl Value {
    pub const FALSE: Value = Value::Boolean(false);

    pub fn string(text: impl AsRef<[u8]>) -> Value {
        Value::String(text.as_ref().into())
    }

    pub fn bytes(bytes: impl AsRef<[u8]>) -> Value {
        Value::Bytes(bytes.as_ref().into())
    }

    pub fn count(count: usize) -> Value {
        Value::Integer(count as i64)
    }

    /// The one value, or all of them as multiple results.
    pub fn several(mut values: Vec<Value>) -> Value {
        match values.len() {
            1 => values.remove(0),
            _ => Value::Several(values.into_iter().collect()),
        }
    }

    pub fn is_true(&self) -> bool {
        !matches!(self, Value::Boolean(false))
    }

    pub fn is_function(&self) -> bool {
        matches!(
            self,
            Value::Builtin(_) | Value::Closure(_) | Value::Guarded(_)
        )
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Value::Integer(_) | Value::Status(..))
    }

    /// The integer. Reading an exit status examines it.
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Value::Integer(integer) => Some(*integer),
            Value::Status(status, failure) => {
                failure.examine();
                Some((*status).into())
            }
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Value::Float(float) => Some(*float),
            _ => Some(self.as_integer()? as f64),
        }
    }

    /// Notes that the script has asked what this is, which examines a sys-error.
    pub fn examine_kind(&self) -> &Value {
        if let Value::SysError(failure) = self {
            failure.examine();
        }
        self
    }

    fn equals_shallowly(&self, other: &Value) -> bool {
        match (self.examine_kind(), other.examine_kind()) {
            (Value::Void, Value::Void) => true,
            (Value::Boolean(a), Value::Boolean(b)) => a == b,
            (a, b) if a.is_integer() => a.as_integer() == b.as_integer(),
            (Value::Float(a), Value::Float(b)) => a == b,
            (Value::String(a), Value::String(b)) | (Value::Bytes(a), Value::Bytes(b)) => a == b,
            (Value::List(a), Value::List(b)) => a.len() == b.len(),
            (Value::Table(a), Value::Table(b)) => a.keys().eq(b.keys()),
            (Value::Builtin(a), Value::Builtin(b)) => a == b,
            (Value::Closure(a), Value::Closure(b)) => a.is(b),
            (Value::Guarded(a), Value::Guarded(b)) => a.is(b),
            (Value::Capability(a), Value::Capability(b)) => a.is(b),
            (Value::Wallet(a), Value::Wallet(b)) => a.is(b),
            (Value::Contract(a), Value::Contract(b)) => a.is(b),
            (Value::SysError(a), Value::SysError(b)) => a.cause == b.cause,
            _ => false,
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        let (mut pending, mut next) = (Vec::new(), Some((self, other)));
        while let Some((left, right)) = next {
            if !left.equals_shallowly(right) {
                return false;
            }
            match (left, right) {
                (Value::List(a), Value::List(b)) => pending.extend(a.iter().zip(b.iter())),
                (Value::Table(a), Value::Table(b)) => pending.extend(a.values().zip(b.values())),
                _ => {}
            }
            next = pending.pop();
        }
        true
    }
}

impl From<&Literal> for Value {
    fn from(literal: &Literal) -> Value {
        match literal {
            Literal::Boolean(boolean) => Value::Boolean(*boolean),
            Literal::Integer(integer) => Value::Integer(*integer),
            Literal::Float(float) => Value::Float(*float),
            Literal::String(text) => Value::String(text.clone()),
        }
    }
}

impl From<bool> for Value {
    fn from(boolean: bool) -> Value {
        Value::Boolean(boolean)
    }
}

impl From<()> for Value {
    fn from((): ()) -> Value {
        Value::Void
    }
}

impl From<Capability> for Value {
    fn from(capability: Capability) -> Value {
        Value::Capability(capability)
    }
}

impl From<Contract> for Value {
    fn from(contract: Contract) -> Value {
        Value::Contract(Shared::new(contract))
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Value {
        Value::List(items.into_iter().collect())
    }
}
