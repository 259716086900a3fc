//! Calls. A call in tail position is handed back as a [`Step`], so it takes no stack.

use super::Interpreter;
use crate::fault::{Fault, Result};
use crate::source::Span;
use crate::syntax::{Function, Kind, Name};
use crate::value::{Closure, Frame, Value};

#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub keywords: Vec<(Name, Value)>,
}

/// A value, or the call that remains to be made for it.
pub enum Step {
    Done(Value),
    Call(Box<Pending>),
}

pub struct Pending {
    function: Value,
    arguments: Arguments,
    site: Option<Span>,
}

/// The arguments that a function takes.
pub struct Arity {
    pub least: usize,
    pub most: usize,
    pub keywords: Vec<Name>,
}

impl Step {
    pub fn call(function: Value, arguments: Arguments, site: Option<Span>) -> Step {
        Step::Call(Box::new(Pending {
            function,
            arguments,
            site,
        }))
    }
}

impl Arguments {
    pub fn keyword(&self, name: &str) -> Option<&Value> {
        self.keywords
            .iter()
            .find(|(keyword, _)| *keyword == name)
            .map(|(_, value)| value)
    }
}

impl From<Vec<Value>> for Arguments {
    fn from(positional: Vec<Value>) -> Arguments {
        Arguments {
            positional,
            keywords: Vec::new(),
        }
    }
}

impl Arity {
    pub fn new(required: usize, has_rest: bool, keywords: impl Iterator<Item = Name>) -> Arity {
        Arity {
            least: required,
            most: if has_rest { usize::MAX } else { required },
            keywords: keywords.collect(),
        }
    }

    pub fn of(code: &Function) -> Arity {
        let keywords = code.optional.iter().map(|binding| binding.variable.name);
        Arity::new(code.required.len(), code.rest.is_some(), keywords)
    }

    /// Why a call with these arguments is refused, if it is, in words that follow the function's name.
    pub fn objection(
        &self,
        count: usize,
        mut keywords: impl Iterator<Item = Name>,
    ) -> Option<String> {
        if !(self.least..=self.most).contains(&count) {
            let wanted = match (self.least, self.most) {
                (1, 1) => "1 argument".to_owned(),
                (1, usize::MAX) => "at least 1 argument".to_owned(),
                (least, usize::MAX) => format!("at least {least} arguments"),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Some(format!("takes {wanted}, not {count}"));
        }
        let unknown = keywords.find(|keyword| !self.keywords.contains(keyword))?;
        Some(match self.keywords.join(", ") {
            known if known.is_empty() => format!("has no keyword `{unknown}`"),
            known => format!("has no keyword `{unknown}` (it has {known})"),
        })
    }

    /// Fails unless the function called `name` takes `arguments`.
    pub fn check(
        &self,
        name: Option<Name>,
        arguments: &Arguments,
    ) -> std::result::Result<(), String> {
        let keywords = arguments.keywords.iter().map(|(keyword, _)| *keyword);
        match (self.objection(arguments.positional.len(), keywords), name) {
            (None, _) => Ok(()),
            (Some(objection), Some(name)) => Err(format!("`{name}` {objection}")),
            (Some(objection), None) => Err(format!("this function {objection}")),
        }
    }
}

impl Interpreter {
    pub fn call(&mut self, function: &Value, arguments: impl Into<Arguments>) -> Result<Value> {
        self.finish(Step::call(function.clone(), arguments.into(), None))
    }

    /// Calls a function that must give a single result.
    pub fn call_for_one(&mut self, function: &Value, arguments: Vec<Value>) -> Result<Value> {
        self.call(function, arguments).and_then(single)
    }

    /// Makes calls until `step` has its value.
    pub fn finish(&mut self, step: Step) -> Result<Value> {
        match step {
            Step::Done(value) => Ok(value),
            Step::Call(pending) => self.descend(|interpreter| interpreter.trampoline(*pending)),
        }
    }

    fn trampoline(&mut self, mut pending: Pending) -> Result<Value> {
        let (outer, first, mut latest) = (self.site, pending.site, None);
        let is_builtin = matches!(pending.function, Value::Builtin(_));
        let result = loop {
            if pending.site.is_some_and(|site| !site.source.is_standard) {
                (latest, self.site) = (pending.site, pending.site);
            }
            match self.enter(pending.function, pending.arguments) {
                Ok(Step::Done(value)) => break value,
                Ok(Step::Call(next)) => pending = *next,
                Err(fault) => return Err(latest.into_iter().chain(first).fold(fault, Fault::at)),
            }
        };
        self.site = outer;
        if !is_builtin {
            self.hand_to_caller(&result);
        }
        Ok(result)
    }

    fn enter(&mut self, function: Value, arguments: Arguments) -> Result<Step> {
        match &function {
            Value::Closure(closure) => self.enter_closure(closure, arguments),
            Value::Builtin(index) => self.builtins[*index].call(self, arguments),
            Value::Guarded(guarded) => self.enter_guarded(guarded, arguments),
            Value::Capability(factory)
                if matches!(
                    factory.kind(),
                    Kind::PipeFactory | Kind::SocketFactory | Kind::Clock | Kind::Environment
                ) && arguments.positional.is_empty() =>
            {
                Ok(Step::Done(function))
            }
            _ => Err(Fault::new(format!(
                "{} is not a function",
                function.summary()
            ))),
        }
    }

    fn enter_closure(&mut self, closure: &Closure, arguments: Arguments) -> Result<Step> {
        let code = closure.code()?;
        let mut frame = Frame::new(code.slot_count, Some(closure), self.globals);
        self.bind(code, arguments, &mut frame)?;
        self.step(&code.body, &mut frame)
    }

    fn bind(
        &mut self,
        code: &'static Function,
        mut arguments: Arguments,
        frame: &mut Frame,
    ) -> Result<()> {
        Arity::of(code)
            .check(code.name, &arguments)
            .map_err(Fault::new)?;
        let mut positional = std::mem::take(&mut arguments.positional).into_iter();
        for (parameter, value) in code.required.iter().zip(&mut positional) {
            frame.set(parameter.place, value);
        }
        for binding in &code.optional {
            let value = match arguments.keyword(binding.variable.name) {
                Some(given) => given.clone(),
                None => self.value(&binding.value, frame)?,
            };
            frame.set(binding.variable.place, value);
        }
        if let Some(rest) = &code.rest {
            frame.set(rest.place, positional.collect());
        }
        Ok(())
    }
}

/// Refuses multiple results where one value is needed.
pub fn single(value: Value) -> Result<Value> {
    match value {
        Value::Several(values) => Err(Fault::new(format!(
            "expected one value, got {}",
            values.len()
        ))
        .help("receive them with `vals a, b = ...`")),
        _ => Ok(value),
    }
}
