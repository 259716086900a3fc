//! Runs resolved modules.

mod builtin;
mod calls;
mod contracts;
mod expressions;
mod failures;
mod guard;
mod guarded;
mod operators;
mod privileges;
mod refinements;
mod threads;
mod wallets;

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use crate::fault::{Fault, Result};
use crate::load::{Module, Program};
use crate::options::Options;
use crate::source::Span;
use crate::syntax::{Dialect, Provide, Statement};
use crate::value::{Blame, Capability, Frame, Globals, Severity, Style, Value};
pub use builtin::{ANY, Builtin, Call, constant, forwarding, function, query};
pub use calls::{Arguments, Arity, Step};
pub use failures::truth;
pub use operators::{arithmetic, compare, division_by_zero, overflow};
pub use threads::on_large_stack;

/// The value and the contract of each `provide` of a module.
type Exports = Vec<(Value, Value)>;

/// The state of one thread of a running script.
#[derive(Clone)]
pub struct Interpreter {
    pub options: Arc<Options>,
    /// Where programs start, once `chdir` has said so.
    pub directory: Option<Capability>,
    builtins: &'static [&'static Builtin],
    globals: Globals,
    failures: Arc<Mutex<failures::Failures>>,
    missing: Arc<Mutex<privileges::Missing>>,
    /// The innermost call in progress that is not in a standard module.
    site: Option<Span>,
    /// Whether the cap scripts have been run, and the ambient script has begun.
    is_ambient: bool,
    /// How many calls are in progress.
    depth: usize,
    stack_base: usize,
}

impl Interpreter {
    /// An interpreter for the calling thread, which [`on_large_stack`] started.
    pub fn new(program: &Program, builtins: &'static [&Builtin], options: Options) -> Interpreter {
        Interpreter {
            options: Arc::new(options),
            directory: None,
            builtins,
            globals: vec![OnceLock::new(); program.global_count].leak(),
            failures: Arc::default(),
            missing: Arc::default(),
            site: None,
            is_ambient: false,
            depth: 0,
            stack_base: threads::stack_position(),
        }
    }

    /// Runs the script, and gives its exit status.
    pub fn run(&mut self, program: &Program) -> Result<u8> {
        let outcome = self.run_modules(program);
        let lacks_privileges = self.report_missing();
        let status = match outcome {
            Ok(()) => 0,
            Err(Fault::Exit(status)) => status,
            Err(fault) => return Err(fault),
        };
        let has_failed = self.report_remaining()?;
        if status == 0 && (has_failed || lacks_privileges) {
            return Ok(1);
        }
        Ok(status)
    }

    /// Runs each module, after putting its imports behind their contracts.
    fn run_modules(&mut self, program: &Program) -> Result<()> {
        let mut exports: Vec<Exports> = Vec::new();
        for module in &program.modules {
            for import in &module.imports {
                let (value, contract) = &exports[import.supplier.index][import.index];
                let guarded = self.guard(contract, value.clone(), Blame::new(import));
                _ = self.globals[import.global].set(guarded.map_err(|it| it.at(import.span))?);
            }
            exports.push(self.run_module(module)?);
        }
        Ok(())
    }

    fn run_module(&mut self, module: &'static Module) -> Result<Exports> {
        let file = &module.file;
        let mut frame = Frame::new(module.slot_count, None, self.globals);
        self.is_ambient = file.dialect == Dialect::Ambient;
        for statement in &file.body.statements {
            let step = self.statement(statement, &file.body, &mut Vec::new(), &mut frame)?;
            let value = self.finish(step)?;
            self.report_discarded()?;
            if self.is_ambient
                && let Statement::Evaluate(expression) = statement
            {
                print(&value).map_err(|error| {
                    Fault::new(format!("cannot print: {error}")).at(expression.span)
                })?;
                // Nothing is left to handle a failure that has come this far.
                for failure in value.failures() {
                    failure.renew(Severity::Fails);
                    failure.discard();
                }
            }
            value.discard();
            self.report_discarded()?;
        }
        let mut exports = Vec::new();
        for Provide { variable, contract } in &file.provides {
            let value = self.read(variable, &frame)?;
            exports.push((value, self.contract(contract, &mut frame)?));
        }
        Ok(exports)
    }
}

/// Prints the value of a top-level expression of an ambient script.
fn print(value: &Value) -> std::io::Result<()> {
    let mut line = Vec::new();
    match value {
        Value::Void | Value::SysError(_) => return Ok(()),
        Value::Several(values) => return values.iter().try_for_each(print),
        Value::String(_) | Value::Bytes(_) => value.print(Style::Display, &mut line),
        _ => value.print(Style::Source, &mut line),
    }
    line.push(b'\n');
    std::io::stdout().write_all(&line)
}
