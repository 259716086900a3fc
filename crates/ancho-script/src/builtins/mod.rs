//! The names that every script starts with. Each file holds one table of them.

mod ambient;
mod call;
mod contracts;
mod directories;
mod files;
mod general;
mod lists;
mod metadata;
mod native;
mod numbers;
mod parallel;
mod paths;
mod regexps;
mod sockets;
mod tables;
mod text;

use std::sync::Arc;

use crate::eval::{Arguments, Arity, Interpreter, Step};
use crate::fault::{Fault, Result, describe};
use crate::syntax::{Dialect, Name};
use crate::value::{SysError, Value};
pub use call::Call;

/// No upper bound on the number of arguments.
const ANY: usize = usize::MAX;

const TABLES: &[&[Builtin]] = &[
    ambient::BUILTINS,
    general::BUILTINS,
    files::BUILTINS,
    directories::BUILTINS,
    metadata::BUILTINS,
    sockets::BUILTINS,
    crate::exec::BUILTINS,
    parallel::BUILTINS,
    contracts::BUILTINS,
    lists::BUILTINS,
    numbers::BUILTINS,
    text::BUILTINS,
    regexps::BUILTINS,
    paths::BUILTINS,
    tables::BUILTINS,
    native::BUILTINS,
];

/// The paper's spellings.
const ALIASES: [(Name, Name); 4] = [
    ("is-file", "file?"),
    ("is-dir", "dir?"),
    ("is-bool", "boolean?"),
    ("is-syserror", "sys-error?"),
];

pub struct Builtin {
    pub name: Name,
    audience: Audience,
    least: usize,
    most: usize,
    keywords: &'static [Name],
    action: Action,
}

#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Ambient,
    Capability,
    Both,
    /// The standard modules alone.
    Standard,
}

#[derive(Clone, Copy)]
enum Action {
    Function(fn(&mut Call) -> Result<Value>),
    /// A function that ends in a tail call.
    Forward(fn(&mut Call) -> Result<Step>),
    /// Not a function: naming it gives its value.
    Constant(fn(&mut Interpreter) -> Result<Value>),
}

/// A function of cap scripts that takes from `least` to `most` arguments.
pub const fn function(
    name: Name,
    least: usize,
    most: usize,
    run: fn(&mut Call) -> Result<Value>,
) -> Builtin {
    Builtin {
        name,
        audience: Audience::Capability,
        least,
        most,
        keywords: &[],
        action: Action::Function(run),
    }
}

const fn constant(name: Name, make: fn(&mut Interpreter) -> Result<Value>) -> Builtin {
    Builtin {
        name,
        audience: Audience::Capability,
        least: 0,
        most: 0,
        keywords: &[],
        action: Action::Constant(make),
    }
}

/// A predicate that holds for the values that match a pattern.
macro_rules! predicate {
    ($name:literal, $pattern:pat $(if $guard:expr)?) => {
        $crate::builtins::function($name, 1, 1, |call| Ok(matches!(call.get(0), $pattern $(if $guard)?).into()))
    };
}
use predicate;

fn all() -> impl Iterator<Item = &'static Builtin> {
    TABLES.iter().copied().flatten()
}

pub fn find(name: &str, dialect: Dialect, is_standard: bool) -> Option<&'static Builtin> {
    let name = ALIASES
        .iter()
        .find(|(alias, _)| *alias == name)
        .map_or(name, |(_, usual)| usual);
    all().find(|builtin| builtin.name == name && builtin.is_for(dialect, is_standard))
}

pub fn names(dialect: Dialect) -> impl Iterator<Item = Name> {
    all()
        .filter(move |builtin| builtin.is_for(dialect, false))
        .map(|builtin| builtin.name)
}

impl Builtin {
    pub const fn keywords(self, keywords: &'static [Name]) -> Builtin {
        Builtin { keywords, ..self }
    }

    const fn audience(self, audience: Audience) -> Builtin {
        Builtin { audience, ..self }
    }

    fn is_for(&self, dialect: Dialect, is_standard: bool) -> bool {
        match self.audience {
            Audience::Ambient => dialect == Dialect::Ambient,
            Audience::Capability => dialect == Dialect::Capability,
            Audience::Both => true,
            Audience::Standard => is_standard,
        }
    }

    pub fn arity(&self) -> Arity {
        Arity {
            least: self.least,
            most: self.most,
            keywords: self.keywords.to_vec(),
        }
    }

    /// What the builtin's name stands for.
    pub fn value(&'static self, interpreter: &mut Interpreter) -> Result<Value> {
        let Action::Constant(make) = self.action else {
            return Ok(Value::Builtin(self));
        };
        make(interpreter).map_err(|fault| match fault {
            Fault::System(errno) => {
                Fault::new(format!("cannot open `{}`: {}", self.name, describe(errno)))
            }
            _ => fault,
        })
    }

    pub fn call(
        &'static self,
        interpreter: &mut Interpreter,
        arguments: Arguments,
    ) -> Result<Step> {
        self.arity()
            .check(Some(self.name), &arguments)
            .map_err(Fault::new)?;
        let mut call = Call {
            interpreter,
            name: self.name,
            arguments,
        };
        let outcome = match self.action {
            Action::Function(run) => run(&mut call),
            Action::Forward(run) => return run(&mut call),
            Action::Constant(_) => self.value(call.interpreter),
        };
        match outcome {
            Err(Fault::System(errno)) => Ok(Step::Done(Value::SysError(Arc::new(SysError {
                errno,
                origin: call.describe(),
            })))),
            _ => outcome.map(Step::Done),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reference_lists_every_builtin() {
        let reference = include_str!("../../../../docs/language.md");
        let words: Vec<&str> = reference.split([' ', '`', '(', '\n']).collect();
        let names = names(Dialect::Ambient).chain(names(Dialect::Capability));
        let missing: Vec<Name> = names.filter(|name| !words.contains(name)).collect();
        assert_eq!(missing, [""; 0]);
    }
}
