//! Functions behind contracts.

use super::{Attached, Blame, Contract, Mismatch, Seal, expect};
use crate::eval::{Arguments, Arity, Interpreter, Step};
use crate::fault::Result;
use crate::syntax::{Name, Role, Signature};
use crate::value::{Shared, Value};

pub struct Guarded {
    function: Value,
    contract: Shared<Contract>,
    /// On the side that supplied the function.
    blame: Blame,
}

/// One call of a guarded function.
struct Crossing<'a> {
    signature: &'static Signature,
    contracts: &'a [Value],
    /// The argument of each spec, if it was given.
    values: Vec<Option<Value>>,
}

fn signature_arity(signature: &Signature) -> Arity {
    let labels = |role| signature.with_role(role).map(|spec| spec.label);
    let has_rest = labels(Role::Rest).next().is_some();
    Arity::new(
        labels(Role::Required).count(),
        has_rest,
        labels(Role::Optional),
    )
}

fn function_arity(function: &Value) -> Option<Arity> {
    match function {
        Value::Builtin(builtin) => Some(builtin.arity()),
        Value::Closure(closure) => closure.code().ok().map(Arity::of),
        Value::Guarded(guarded) => match &*guarded.contract {
            Contract::Function(signature, _) => Some(signature_arity(signature)),
            _ => None,
        },
        _ => None,
    }
}

/// Whether a result needs no check, so that the call can stay a tail call.
fn accepts_everything(contract: &Value) -> bool {
    match contract {
        Value::Contract(contract) => matches!(**contract, Contract::Any),
        Value::Builtin(builtin) => builtin.name == "void",
        _ => false,
    }
}

impl Guarded {
    pub(super) fn wrap(contract: &Shared<Contract>, function: &Value, blame: Blame) -> Attached {
        if let (Contract::Function(signature, _), Some(actual)) =
            (&**contract, function_arity(function))
        {
            let promised = signature_arity(signature);
            if let Some(objection) = actual.objection(
                "the function",
                promised.least,
                promised.keywords.into_iter(),
            ) {
                return Err(Mismatch::Explained(objection));
            }
        }
        Ok(Value::Guarded(Shared::new(Guarded {
            function: function.clone(),
            contract: contract.clone(),
            blame,
        })))
    }

    pub fn name(&self) -> Name {
        self.blame.export()
    }

    pub fn call(&self, interpreter: &mut Interpreter, arguments: Arguments) -> Result<Step> {
        match &*self.contract {
            Contract::Function(signature, contracts) => {
                self.call_through(interpreter, signature, contracts, arguments)
            }
            Contract::Forall(bounds, body) => {
                // Fresh seals for each call, so that one call cannot return what another was given.
                let seals = bounds.iter().map(|(span, bound)| {
                    Contract::Variable(Seal::new(*span, bound, self.blame)).into()
                });
                let contract = expect(interpreter.call_for_one(body, seals.collect())?)?;
                let instance = interpreter.guard(&contract, self.function.clone(), self.blame)?;
                Ok(Step::call(instance, arguments, None))
            }
            _ => unreachable!("only function contracts guard functions"),
        }
    }

    fn call_through(
        &self,
        interpreter: &mut Interpreter,
        signature: &'static Signature,
        contracts: &[Value],
        arguments: Arguments,
    ) -> Result<Step> {
        let caller = self.blame.swap();
        signature_arity(signature)
            .check(None, &arguments)
            .map_err(|objection| caller.violation(objection))?;
        let mut crossing = Crossing::new(signature, contracts, arguments);
        for &index in &signature.order {
            if let Some(value) = crossing.values[index].take() {
                let contract = crossing.contract(interpreter, index)?;
                crossing.values[index] = Some(interpreter.guard(
                    &contract,
                    value,
                    caller.within(signature.specs[index].span),
                )?);
            }
        }
        let last = signature.specs.len() - 1;
        if accepts_everything(&contracts[last]) {
            return Ok(Step::call(
                self.function.clone(),
                crossing.arguments(),
                None,
            ));
        }
        let result = interpreter.call(&self.function, crossing.arguments())?;
        let contract = crossing.contract(interpreter, last)?;
        interpreter
            .guard(
                &contract,
                result,
                self.blame.within(signature.specs[last].span),
            )
            .map(Step::Done)
    }
}

impl<'a> Crossing<'a> {
    fn new(
        signature: &'static Signature,
        contracts: &'a [Value],
        mut arguments: Arguments,
    ) -> Crossing<'a> {
        let mut positional = std::mem::take(&mut arguments.positional).into_iter();
        let values = signature.specs.iter().map(|spec| match spec.role {
            Role::Required => positional.next(),
            Role::Optional => arguments.keyword(spec.label).cloned(),
            Role::Rest => Some(positional.by_ref().collect()),
            Role::Result => None,
        });
        Crossing {
            signature,
            contracts,
            values: values.collect(),
        }
    }

    /// The contract of a spec. A dependent one sees arguments that have crossed their own contracts,
    /// so that its code has no more authority than the function's.
    fn contract(&self, interpreter: &mut Interpreter, index: usize) -> Result<Value> {
        let spec = &self.signature.specs[index];
        if spec.depends.is_empty() {
            return Ok(self.contracts[index].clone());
        }
        let known = spec
            .depends
            .iter()
            .map(|other| self.values[*other].clone().unwrap_or(Value::Void));
        let contract = interpreter.call_for_one(&self.contracts[index], known.collect())?;
        expect(contract).map_err(|fault| fault.at(spec.span))
    }

    fn arguments(&self) -> Arguments {
        let mut arguments = Arguments::default();
        for (spec, value) in self.signature.specs.iter().zip(&self.values) {
            match (spec.role, value) {
                (Role::Required, Some(value)) => arguments.positional.push(value.clone()),
                (Role::Optional, Some(value)) => {
                    arguments.keywords.push((spec.label, value.clone()))
                }
                (Role::Rest, Some(Value::List(rest))) => {
                    arguments.positional.extend(rest.iter().cloned())
                }
                _ => {}
            }
        }
        arguments
    }
}
