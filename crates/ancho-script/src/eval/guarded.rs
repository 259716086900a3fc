//! Functions behind contracts.

use std::sync::atomic::{AtomicU64, Ordering};

use super::guard::{Attached, Mismatch};
use super::{Arguments, Arity, Interpreter, Step};
use crate::fault::Result;
use crate::syntax::{Role, Signature};
use crate::value::{Blame, Contract, Guarded, Seal, Shared, Value, expect_contract};

static NEXT_SEAL: AtomicU64 = AtomicU64::new(0);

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

impl Interpreter {
    fn arity(&self, function: &Value) -> Option<Arity> {
        match function {
            Value::Builtin(index) => Some(self.builtins[*index].arity()),
            Value::Closure(closure) => closure.code().ok().map(Arity::of),
            Value::Guarded(guarded) => match &*guarded.contract {
                Contract::Function(signature, _) => Some(signature_arity(signature)),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether a result needs no check, so that the call can stay a tail call.
    fn accepts_everything(&self, contract: &Value) -> bool {
        match contract {
            Value::Contract(contract) => matches!(**contract, Contract::Any),
            Value::Builtin(index) => self.builtins[*index].name == "void",
            _ => false,
        }
    }

    pub(super) fn attach_to_function(
        &self,
        contract: &Shared<Contract>,
        function: &Value,
        blame: Blame,
    ) -> Attached {
        if let Contract::Function(signature, _) = &**contract
            && let Some(actual) = self.arity(function)
        {
            let promised = signature_arity(signature);
            let keywords = promised.keywords.into_iter();
            if let Some(objection) = actual.objection(promised.least, keywords) {
                return Err(Mismatch::Explained(format!("the function {objection}")));
            }
        }
        Ok(Value::Guarded(Shared::new(Guarded {
            function: function.clone(),
            contract: contract.clone(),
            blame,
        })))
    }

    pub(super) fn enter_guarded(
        &mut self,
        guarded: &Guarded,
        arguments: Arguments,
    ) -> Result<Step> {
        match &*guarded.contract {
            Contract::Function(signature, contracts) => {
                let checked = signature_arity(signature).check(None, &arguments);
                checked.map_err(|objection| guarded.blame.swap().violation(objection))?;
                self.cross(guarded, Crossing::new(signature, contracts, arguments))
            }
            Contract::Forall(bounds, body) => {
                // Fresh seals for each call, so that one call cannot return what another was given.
                let seals = bounds.iter().map(|(span, bound)| {
                    Value::from(Contract::Variable(Seal {
                        number: NEXT_SEAL.fetch_add(1, Ordering::Relaxed),
                        span: *span,
                        bound: bound.clone(),
                        function: guarded.blame,
                    }))
                });
                let contract = expect_contract(self.call_for_one(body, seals.collect())?)?;
                let instance = self.guard(&contract, guarded.function.clone(), guarded.blame)?;
                Ok(Step::call(instance, arguments, None))
            }
            _ => unreachable!("only function contracts guard functions"),
        }
    }

    /// Checks the arguments, calls the function, and checks its result.
    fn cross(&mut self, guarded: &Guarded, mut crossing: Crossing) -> Result<Step> {
        let Signature { specs, order } = crossing.signature;
        for &index in order {
            if let Some(value) = crossing.values[index].take() {
                let contract = crossing.contract(self, index)?;
                let caller = guarded.blame.swap().within(specs[index].span);
                crossing.values[index] = Some(self.guard(&contract, value, caller)?);
            }
        }
        let last = specs.len() - 1;
        let call = Step::call(guarded.function.clone(), crossing.arguments(), None);
        if self.accepts_everything(&crossing.contracts[last]) {
            return Ok(call);
        }
        let result = self.finish(call)?;
        let contract = crossing.contract(self, last)?;
        let supplier = guarded.blame.within(specs[last].span);
        self.guard(&contract, result, supplier).map(Step::Done)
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
        expect_contract(contract).map_err(|fault| fault.at(spec.span))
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
