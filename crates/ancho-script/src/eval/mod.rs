//! Runs resolved modules.

mod calls;
mod closure;
mod contracts;
mod expressions;
mod operators;
mod threads;

use std::io::Write;
use std::sync::Arc;

use crate::Options;
use crate::capability::Capability;
use crate::contract::Blame;
use crate::fault::{Fault, Result};
use crate::module::Module;
use crate::syntax::{Dialect, Provide, Statement};
use crate::value::{Style, Value};
pub use calls::{Arguments, Arity, Step};
pub use closure::Closure;
use closure::Frame;
pub use operators::{arithmetic, compare, division_by_zero, overflow};
pub use threads::{on_large_stack, stack_position};

/// The state of one thread of a running script.
#[derive(Clone)]
pub struct Interpreter {
    pub options: Arc<Options>,
    /// Where programs start, once `chdir` has said so.
    pub directory: Option<Capability>,
    /// How many calls are in progress.
    depth: usize,
    stack_base: usize,
}

impl Interpreter {
    /// An interpreter for the calling thread, which [`on_large_stack`] started.
    pub fn new(options: Options) -> Interpreter {
        Interpreter {
            options: Arc::new(options),
            directory: None,
            depth: 0,
            stack_base: stack_position(),
        }
    }

    /// Runs `module`, unless it has run, and returns its exports.
    pub fn instantiate(&mut self, module: &'static Module) -> Result<&'static [(Value, Value)]> {
        if let Some(exports) = module.exports.get() {
            return Ok(exports);
        }
        self.link(module)?;
        let mut frame = Frame::new(module.slot_count, None);
        for statement in &module.file.body.statements {
            let step = self.statement(statement, &module.file.body, &mut Vec::new(), &mut frame)?;
            let value = self.finish(step)?;
            if let (Dialect::Ambient, Statement::Evaluate(expression)) =
                (module.file.dialect, statement)
            {
                print(&value).map_err(|error| {
                    Fault::new(format!("cannot print: {error}")).at(expression.span)
                })?;
            }
        }
        let mut exports = Vec::new();
        for Provide { variable, contract } in &module.file.provides {
            exports.push((
                self.read(variable, &frame)?,
                self.contract(contract, &mut frame)?,
            ));
        }
        Ok(module.exports.get_or_init(|| exports))
    }

    /// Runs what `module` requires, and puts each import behind its contract.
    fn link(&mut self, module: &'static Module) -> Result<()> {
        for required in &module.requires {
            self.instantiate(required)?;
        }
        for import in &module.imports {
            let (value, contract) = &self.instantiate(import.supplier)?[import.index];
            let guarded = self.guard(contract, value.clone(), Blame::new(import));
            let guarded = guarded.map_err(|fault| fault.at(import.span))?;
            import.value.get_or_init(|| guarded);
        }
        Ok(())
    }
}

/// Prints the value of a top-level expression of an ambient script.
fn print(value: &Value) -> std::io::Result<()> {
    let mut line = Vec::new();
    match value {
        Value::Void => return Ok(()),
        Value::Several(values) => return values.iter().try_for_each(print),
        Value::String(_) | Value::Bytes(_) => value.print(Style::Display, &mut line),
        _ => value.print(Style::Source, &mut line),
    }
    line.push(b'\n');
    std::io::stdout().write_all(&line)
}
