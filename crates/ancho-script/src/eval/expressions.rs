//! Evaluates expressions and statements.

use super::calls::single;
use super::failures::{condition, truth};
use super::{Arguments, Interpreter, Step, operators};
use crate::fault::{Fault, Result};
use crate::source::Span;
use crate::syntax::*;
use crate::value::{Frame, Group, List, Severity, Value};

/// The groups of the functions that a running block has defined so far.
type Groups = Vec<Option<Group>>;

impl Interpreter {
    /// Evaluates `expression` to one value.
    pub(super) fn value(
        &mut self,
        expression: &'static Expression,
        frame: &mut Frame,
    ) -> Result<Value> {
        single(self.results(expression, frame)?).map_err(|fault| fault.at(expression.span))
    }

    fn results(&mut self, expression: &'static Expression, frame: &mut Frame) -> Result<Value> {
        let step = self.step(expression, frame)?;
        self.finish(step)
    }

    fn values(
        &mut self,
        expressions: impl IntoIterator<Item = &'static Expression>,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        expressions
            .into_iter()
            .map(|expression| self.value(expression, frame))
            .collect()
    }

    /// Evaluates `expression` up to the call in its tail position.
    pub(super) fn step(
        &mut self,
        expression: &'static Expression,
        frame: &mut Frame,
    ) -> Result<Step> {
        match &expression.form {
            Form::Call(call) => self.prepare_call(call, expression.span, frame),
            Form::Block(block) => self.block(block, frame),
            Form::If(branch) => self.conditional(branch, frame),
            Form::Binary(operator, operands) => {
                self.binary(*operator, operands, expression.span, frame)
            }
            Form::Variable(variable) => self.read(variable, frame).map(Step::Done),
            Form::Literal(literal) => Ok(Step::Done(literal.into())),
            form => self.without_tail(form, frame).map(Step::Done),
        }
    }

    fn without_tail(&mut self, form: &'static Form, frame: &mut Frame) -> Result<Value> {
        match form {
            Form::List(items) => Ok(self.values(items, frame)?.into_iter().collect()),
            Form::Not(operand) => {
                let holds = truth(&self.value(operand, frame)?);
                Ok((!holds.map_err(|fault| fault.at(operand.span))?).into())
            }
            Form::Function(code) => Ok(frame.enclose(code, Group::new(1), 0)),
            Form::While(parts) => {
                while self.holds(&parts[0], frame)? {
                    self.results(&parts[1], frame)?.discard();
                }
                Ok(Value::Void)
            }
            Form::For(walk) => self.for_loop(walk, frame),
            _ => self.contract_form(form, frame).map(Value::from),
        }
    }

    pub(super) fn read(&mut self, variable: &Variable, frame: &Frame) -> Result<Value> {
        let value = match variable.place {
            Place::Builtin(index) => self.builtins[index].value(self, index),
            place => frame.get(place).ok_or_else(|| {
                Fault::new(format!(
                    "`{}` is used before it is set",
                    variable.span.text()
                ))
            }),
        };
        value.map_err(|fault| fault.at(variable.span))
    }

    fn prepare_call(&mut self, call: &'static Call, site: Span, frame: &mut Frame) -> Result<Step> {
        let function = self.value(&call.function, frame)?;
        let mut arguments = Arguments::from(Vec::with_capacity(call.arguments.len()));
        for (keyword, expression) in &call.arguments {
            let value = self.value(expression, frame)?;
            match keyword {
                Some(keyword) => arguments.keywords.push((keyword, value)),
                None => arguments.positional.push(value),
            }
        }
        Ok(Step::call(function, arguments, Some(site)))
    }

    fn holds(&mut self, test: &'static Expression, frame: &mut Frame) -> Result<bool> {
        condition(&self.value(test, frame)?).map_err(|fault| fault.at(test.span))
    }

    fn conditional(&mut self, branch: &'static If, frame: &mut Frame) -> Result<Step> {
        if self.holds(&branch.test, frame)? {
            self.step(&branch.then, frame)
        } else if let Some(otherwise) = &branch.otherwise {
            self.step(otherwise, frame)
        } else {
            Ok(Step::Done(Value::Void))
        }
    }

    fn binary(
        &mut self,
        operator: Operator,
        [left, right]: &'static [Expression; 2],
        span: Span,
        frame: &mut Frame,
    ) -> Result<Step> {
        let left = self.value(left, frame)?;
        let builds_contract = left.is_function() || matches!(left, Value::Contract(_));
        if matches!(operator, Operator::And | Operator::Or) && !builds_contract {
            // `x and not sys-error?(x)` is rightly false after a failed read or lookup.
            if operator == Operator::And
                && matches!(&left, Value::SysError(it) if it.severity() == Severity::Silent)
                && !self.value(right, frame)?.is_true()
            {
                return Ok(Step::Done(Value::FALSE));
            }
            let is_decided =
                truth(&left).map_err(|fault| fault.at(span))? == (operator == Operator::Or);
            return if is_decided {
                Ok(Step::Done(left))
            } else {
                self.step(right, frame)
            };
        }
        let right = self.value(right, frame)?;
        operators::apply(operator, left, right)
            .map(Step::Done)
            .map_err(|fault| fault.at(span))
    }

    fn block(&mut self, block: &'static Block, frame: &mut Frame) -> Result<Step> {
        let last = self.statements(block, frame);
        frame.clear(&block.slots);
        last
    }

    fn statements(&mut self, block: &'static Block, frame: &mut Frame) -> Result<Step> {
        let mut groups = vec![None; block.groups.len()];
        let mut last = Step::Done(Value::Void);
        for statement in &block.statements {
            self.finish(last)?.discard();
            last = self.statement(statement, block, &mut groups, frame)?;
        }
        Ok(last)
    }

    pub(super) fn statement(
        &mut self,
        statement: &'static Statement,
        block: &Block,
        groups: &mut Groups,
        frame: &mut Frame,
    ) -> Result<Step> {
        let definition = match statement {
            Statement::Evaluate(expression) => return self.step(expression, frame),
            Statement::Define(definition) => definition,
        };
        let value = match (definition.member, &definition.value.form) {
            (Some(member), Form::Function(code)) => {
                let group = groups[block.groups[member]]
                    .get_or_insert_with(|| Group::new(block.groups.len()));
                frame.enclose(code, group.clone(), member)
            }
            _ => self.results(&definition.value, frame)?,
        };
        define(&definition.variables, value, frame)
            .map_err(|fault| fault.at(definition.value.span))?;
        Ok(Step::Done(Value::Void))
    }

    fn for_loop(&mut self, walk: &'static For, frame: &mut Frame) -> Result<Value> {
        let mut lists = walk
            .lists
            .iter()
            .map(|binding| self.list(&binding.value, frame))
            .collect::<Result<Vec<List>>>()?;
        let mut assigned = &walk.accumulators;
        loop {
            let values = self.values(assigned.iter().map(|binding| &binding.value), frame)?;
            for (binding, value) in assigned.iter().zip(values) {
                frame.set(binding.variable.place, value);
            }
            frame.clear(&walk.body.slots);
            if !take_heads(&mut lists, &walk.lists, frame) {
                break;
            }
            let last = self.statements(&walk.body, frame)?;
            self.finish(last)?.discard();
            assigned = &walk.updates;
        }
        let results: Vec<Value> = walk
            .accumulators
            .iter()
            .filter_map(|binding| frame.get(binding.variable.place))
            .collect();
        frame.clear(&walk.slots);
        Ok(if results.is_empty() {
            Value::Void
        } else {
            Value::several(results)
        })
    }

    fn list(&mut self, expression: &'static Expression, frame: &mut Frame) -> Result<List> {
        match self.value(expression, frame)? {
            Value::List(list) => Ok(list),
            other => Err(
                Fault::new(format!("`for` needs a list, got {}", other.summary()))
                    .at(expression.span),
            ),
        }
    }
}

fn define(variables: &[Variable], value: Value, frame: &mut Frame) -> Result<()> {
    match (variables, value) {
        ([variable], value) => frame.set(variable.place, single(value)?),
        (_, Value::Several(values)) if values.len() == variables.len() => {
            for (variable, value) in variables.iter().zip(values.iter()) {
                frame.set(variable.place, value.clone());
            }
        }
        (_, other) => {
            return Err(Fault::new(format!(
                "expected {} values, got {}",
                variables.len(),
                other.summary()
            )));
        }
    }
    Ok(())
}

/// Moves the head of each list into its variable. False once any list has run out.
fn take_heads(lists: &mut [List], bindings: &[Binding], frame: &mut Frame) -> bool {
    for (list, binding) in lists.iter_mut().zip(bindings) {
        let Some((head, tail)) = list.split() else {
            return false;
        };
        frame.set(binding.variable.place, head.clone());
        *list = tail.clone();
    }
    true
}
