//! What a builtin is, and the arguments of one call of it.

use ancho_policy::Rights;
use ancho_sandbox::watch::text::plain;

use super::{Arguments, Arity, Interpreter, Step};
use crate::fault::{Fault, Result, describe};
use crate::load::Audience;
use crate::syntax::{Kind, Name};
use crate::value::{Capability, Cause, List, Severity, Text, Value, Wallet};

/// No upper bound on the number of arguments.
pub const ANY: usize = usize::MAX;

pub struct Builtin {
    pub name: Name,
    pub audience: Audience,
    least: usize,
    most: usize,
    keywords: &'static [Name],
    /// That of its sys-errors.
    severity: Severity,
    action: Action,
}

type Body<T> = fn(&mut Call) -> Result<T>;

#[derive(Clone, Copy)]
enum Action {
    Function(Body<Value>),
    /// A function that ends in a tail call.
    Forward(Body<Step>),
    /// Not a function: naming it gives its value.
    Constant(fn(&mut Interpreter) -> Result<Value>),
}

/// A function of cap scripts that takes from `least` to `most` arguments. Discarding its sys-error
/// stops the script.
pub const fn function(name: Name, least: usize, most: usize, body: Body<Value>) -> Builtin {
    Builtin::new(name, least, most, Action::Function(body))
}

/// A [`function`] that changes nothing, so that its sys-error may go unused.
pub const fn query(name: Name, least: usize, most: usize, body: Body<Value>) -> Builtin {
    function(name, least, most, body).severity(Severity::Silent)
}

pub const fn forwarding(name: Name, least: usize, most: usize, body: Body<Step>) -> Builtin {
    Builtin::new(name, least, most, Action::Forward(body))
}

pub const fn constant(name: Name, make: fn(&mut Interpreter) -> Result<Value>) -> Builtin {
    Builtin::new(name, 0, 0, Action::Constant(make))
}

impl Builtin {
    const fn new(name: Name, least: usize, most: usize, action: Action) -> Builtin {
        Builtin {
            name,
            audience: Audience::Capability,
            least,
            most,
            keywords: &[],
            severity: Severity::Stops,
            action,
        }
    }

    pub const fn keywords(self, keywords: &'static [Name]) -> Builtin {
        Builtin { keywords, ..self }
    }

    pub const fn severity(self, severity: Severity) -> Builtin {
        Builtin { severity, ..self }
    }

    pub const fn audience(self, audience: Audience) -> Builtin {
        Builtin { audience, ..self }
    }

    pub(super) fn arity(&self) -> Arity {
        Arity {
            least: self.least,
            most: self.most,
            keywords: self.keywords.to_vec(),
        }
    }

    /// What the name of this builtin, which is number `index`, stands for.
    pub(super) fn value(&self, interpreter: &mut Interpreter, index: usize) -> Result<Value> {
        let Action::Constant(make) = self.action else {
            return Ok(Value::Builtin(index));
        };
        make(interpreter).map_err(|fault| match fault {
            Fault::System(errno) => {
                Fault::new(format!("cannot open `{}`: {}", self.name, describe(errno)))
            }
            _ => fault,
        })
    }

    pub(super) fn call(&self, interpreter: &mut Interpreter, arguments: Arguments) -> Result<Step> {
        interpreter.report_discarded()?;
        let name = self.name;
        self.arity()
            .check(Some(name), &arguments)
            .map_err(Fault::new)?;
        let mut call = Call {
            interpreter,
            name,
            arguments,
        };
        let outcome = match self.action {
            Action::Function(body) => body(&mut call),
            Action::Forward(body) => return body(&mut call),
            Action::Constant(_) => unreachable!("a constant never is a function value"),
        };
        if let Err(Fault::System(errno)) = outcome {
            let origin = call.describe();
            let failure = interpreter.failure(Cause::Errno(errno), origin, self.severity);
            return Ok(Step::Done(Value::SysError(failure)));
        }
        outcome.map(Step::Done)
    }
}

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
        if index >= self.count() {
            return Ok(None);
        }
        read(self, index).map(Some)
    }

    /// A keyword's value. `false` counts as not given.
    pub fn keyword(&self, name: &str) -> Option<Value> {
        self.arguments
            .keyword(name)
            .filter(|value| value.is_true())
            .cloned()
    }

    /// A keyword's value, as `convert` reads it.
    pub fn keyword_as<T>(
        &self,
        name: &str,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.keyword(name) else {
            return Ok(None);
        };
        let wrong = || self.needs(&format!("{wanted} for `{name}`"), &value);
        convert(&value).map(Some).ok_or_else(wrong)
    }

    /// The call, with the paths and names that it was given, to say where a sys-error came from.
    fn describe(&self) -> String {
        let (mut text, mut shows_strings) = (self.name.to_owned(), true);
        for argument in &self.arguments.positional {
            match argument {
                Value::Capability(capability) => {
                    if let Some(path) = capability.object().path() {
                        text += &format!(" {}", plain(&path));
                    }
                    // A string after a file is data, which may be long or secret.
                    shows_strings = capability.kind() == Kind::Directory;
                }
                Value::String(_) if shows_strings => text += &format!(" {}", argument.summary()),
                _ => {}
            }
        }
        text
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
        let integer = self.get(index).as_integer();
        integer.ok_or_else(|| self.wrong(index, "an integer"))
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
            Value::Capability(capability) if kinds.contains(&capability.kind()) => {
                self.interpreter.require(capability, self.name, right)?;
                Ok(capability.clone())
            }
            _ => {
                let mut wanted = kinds[0].with_article();
                for kind in &kinds[1..] {
                    wanted += &format!(" or {}", kind.name());
                }
                Err(self.wrong(index, &wanted))
            }
        }
    }
}
