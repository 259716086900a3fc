//! Follows each capability of an ambient script from where it is opened to the calls that receive
//! it. The script is straight-line code, so one pass can.

use std::collections::{BTreeMap, BTreeSet};

use super::known::{Callee, Known};
use super::terms::{import_of, is_native_wallet, seals, specs, terms};
use crate::budget::Budget;
use crate::fault::Result;
use crate::load::{Import, Module};
use crate::source::Span;
use crate::syntax::*;

struct Tracer {
    module: &'static Module,
    budget: Budget,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    slots: BTreeMap<usize, Known>,
    wallets: Vec<Known>,
    report: String,
}

/// Lines that say what each call of `module` gets.
pub fn trace(module: &'static Module, budget: Budget) -> Result<String> {
    let line_ends = module.source.text.match_indices('\n');
    let mut tracer = Tracer {
        module,
        budget,
        line_ends: line_ends.map(|(offset, _)| offset).collect(),
        slots: BTreeMap::new(),
        wallets: Vec::new(),
        report: String::new(),
    };
    tracer.block(&module.file.body)?;
    Ok(tracer.report)
}

impl Tracer {
    fn quote(&mut self, code: Span) -> Result<String> {
        self.budget.spend(code.text().len())?;
        Ok(code.condensed())
    }

    fn block(&mut self, block: &Block) -> Result<Known> {
        let mut last = Known::default();
        for statement in &block.statements {
            last = match statement {
                Statement::Evaluate(expression) => self.expression(expression)?,
                Statement::Define(definition) => self.define(definition)?,
            };
        }
        Ok(last)
    }

    fn define(&mut self, definition: &Definition) -> Result<Known> {
        let value = self.expression(&definition.value)?;
        for variable in &definition.variables {
            if let Place::Local(slot) = variable.place {
                let spent = self.budget.spend(value.size());
                spent.map_err(|fault| fault.at(variable.span))?;
                self.slots.insert(slot, value.clone());
            }
        }
        Ok(Known::default())
    }

    fn expressions<'a>(&mut self, all: impl Iterator<Item = &'a Expression>) -> Result<Vec<Known>> {
        all.map(|expression| self.expression(expression)).collect()
    }

    fn expression(&mut self, expression: &Expression) -> Result<Known> {
        let known = match &expression.form {
            Form::Variable(variable) => Ok(self.variable(variable)),
            Form::List(items) => Ok(Known::union(&self.expressions(items.iter())?)),
            Form::Block(block) => Ok(self.block(block)?),
            Form::Call(call) => {
                let function = self.expression(&call.function)?;
                let arguments = self.expressions(call.arguments.iter().map(|(_, value)| value))?;
                match (function.callee, &call.function.form) {
                    (Some(Callee::Builtin(name)), _) => {
                        self.builtin(name, &arguments, expression.span)
                    }
                    // A factory, which may be called.
                    (_, Form::Variable(it)) if matches!(it.place, Place::Builtin(_)) => {
                        Ok(function)
                    }
                    _ => self.call(call, &function, &arguments),
                }
            }
            _ => self.quote(expression.span).map(Known::written),
        };
        let paid = known.and_then(|known| self.budget.spend(known.size()).map(|()| known));
        paid.map_err(|fault| fault.at(expression.span))
    }

    fn variable(&self, variable: &Variable) -> Known {
        match variable.place {
            Place::Local(slot) => self.slots.get(&slot).cloned().unwrap_or_default(),
            Place::Global(_) => Known {
                callee: import_of(self.module, variable).map(Callee::Import),
                ..Known::default()
            },
            Place::Builtin(_) => Known::of_builtin(variable.name),
            _ => Known::default(),
        }
    }

    /// A call of a function from a cap script.
    fn call(&mut self, call: &Call, function: &Known, arguments: &[Known]) -> Result<Known> {
        let import = match function.callee {
            Some(Callee::Import(import)) => Some(import),
            _ => None,
        };
        let (specs, callee) = (specs(call, import), self.quote(call.function.span)?);
        let received = self.received(import, arguments, &specs)?;
        if !received.is_empty() {
            let start = call.function.span.start;
            let line = 1 + self.line_ends.partition_point(|end| *end < start);
            let owner = import.map(|import| format!(" of {}", import.supplier.source.name));
            let (name, owner) = (&self.module.source.name, owner.unwrap_or_default());
            self.report += &format!("{name}:{line}: `{callee}`{owner} gets\n{received}");
        }
        // The callee may return whatever it was given, or put that in any wallet that it was given.
        let mut derived = Known::union(arguments.iter().chain([function]));
        for held in &mut derived.holds {
            if !held.contains(", through `") {
                self.budget.spend(callee.len())?;
                *held += &format!(", through `{callee}`");
            }
        }
        let is_open = |spec: &Option<&Spec>| !import.zip(*spec).is_some_and(is_native_wallet);
        let open = arguments
            .iter()
            .zip(&specs)
            .filter(|(_, spec)| is_open(spec));
        self.fill(&Known::union(open.map(|(value, _)| value)), &derived)?;
        Ok(derived)
    }

    fn builtin(&mut self, name: Name, arguments: &[Known], whole: Span) -> Result<Known> {
        let path = arguments.first().and_then(|path| path.text.as_deref());
        let path = path.unwrap_or("at a computed path");
        Ok(match name {
            "open-dir" => Known::holding(format!("the directory {path}")),
            "open-file" => Known::holding(format!("the file {path}")),
            "create-pipe" => Known::holding("a pipe"),
            "create-wallet" => self.new_wallet(Known::default()),
            "system-wallet" => self.new_wallet(Known::holding("the system's programs, read-only")),
            "put" => {
                let [wallet, value] = [0, 2].map(|index| Known::union(arguments.get(index)));
                self.fill(&wallet, &value)?;
                Known::default()
            }
            "list" | "get" => Known::union(arguments),
            _ => Known::written(self.quote(whole)?),
        })
    }

    fn new_wallet(&mut self, content: Known) -> Known {
        self.wallets.push(content);
        Known {
            wallets: vec![self.wallets.len() - 1],
            ..Known::default()
        }
    }

    /// Adds `content` to each wallet that `holder` may be.
    fn fill(&mut self, holder: &Known, content: &Known) -> Result<()> {
        for &wallet in &holder.wallets {
            let wallet = &mut self.wallets[wallet];
            self.budget.spend(wallet.size() + content.size())?;
            *wallet = Known::union([&*wallet, content]);
        }
        Ok(())
    }

    /// The authority in `value`, in words.
    fn words(&mut self, value: &Known) -> Result<Vec<String>> {
        let mut reached = value.wallets.clone();
        let (mut seen, mut next) = (BTreeSet::from_iter(reached.clone()), 0);
        while let Some(wallet) = reached.get(next).map(|index| &self.wallets[*index]) {
            self.budget.spend(wallet.size())?;
            reached.extend(wallet.wallets.iter().filter(|inner| seen.insert(**inner)));
            next += 1;
        }
        let inside = Known::union(reached.iter().map(|index| &self.wallets[*index]));
        let wallet = match inside.holds.join("; ") {
            _ if reached.is_empty() => None,
            content if content.is_empty() => Some("an empty wallet".to_owned()),
            content => Some(format!("a wallet with {content}")),
        };
        Ok(value.holds.iter().cloned().chain(wallet).collect())
    }

    /// Lines for the arguments that hold authority, each with the contract that it crosses.
    fn received(
        &mut self,
        import: Option<&Import>,
        arguments: &[Known],
        specs: &[Option<&Spec>],
    ) -> Result<String> {
        let mut lines = String::new();
        for (value, spec) in arguments.iter().zip(specs) {
            let words = self.words(value)?;
            if !words.is_empty() {
                let terms = terms(import, *spec, &mut self.budget)?;
                lines += &format!("  {}\n      as {terms}", words.join(", and "));
            }
        }
        if !lines.is_empty() {
            for bound in import.into_iter().flat_map(seals) {
                lines += &format!("  sealed by {}\n", self.quote(bound)?);
            }
        }
        Ok(lines)
    }
}
