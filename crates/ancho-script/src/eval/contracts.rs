//! Evaluates the forms that make contracts.

use super::Interpreter;
use super::closure::Frame;
use crate::capability::{PrivilegeSet, Refinement};
use crate::contract::{self, Contract};
use crate::fault::{Fault, Result};
use crate::syntax::{Expression, Form, Privilege, Subject};
use crate::value::{Shared, Value};

impl Interpreter {
    /// Evaluates an expression that must be a contract.
    pub(super) fn contract(
        &mut self,
        expression: &'static Expression,
        frame: &mut Frame,
    ) -> Result<Value> {
        contract::expect(self.value(expression, frame)?).map_err(|fault| fault.at(expression.span))
    }

    pub(super) fn contract_form(
        &mut self,
        form: &'static Form,
        frame: &mut Frame,
    ) -> Result<Contract> {
        Ok(match form {
            Form::CapabilityContract(kind, privileges) => {
                Contract::Capability(*kind, self.privileges(privileges, frame)?)
            }
            Form::FunctionContract(signature) => {
                let parts = signature
                    .specs
                    .iter()
                    .map(|spec| self.contract(&spec.contract, frame));
                Contract::Function(signature, parts.collect::<Result<_>>()?)
            }
            Form::Forall(forall) => {
                let bounds = forall
                    .bounds
                    .iter()
                    .map(|(span, bound)| Ok((*span, self.privileges(bound, frame)?)));
                Contract::Forall(
                    bounds.collect::<Result<_>>()?,
                    self.value(&forall.body, frame)?,
                )
            }
            _ => unreachable!("`step` evaluates every other form"),
        })
    }

    fn privileges(
        &mut self,
        privileges: &'static [Privilege],
        frame: &mut Frame,
    ) -> Result<Shared<PrivilegeSet>> {
        let mut set = PrivilegeSet::default();
        for privilege in privileges {
            let with = privilege
                .with
                .as_ref()
                .map(|derived| self.privileges(derived, frame))
                .transpose()?;
            match &privilege.subject {
                Subject::Rights(right) => {
                    let only = privilege
                        .only
                        .as_ref()
                        .map(|only| self.contract(only, frame))
                        .transpose()?;
                    let tests = privilege
                        .tests
                        .iter()
                        .map(|test| self.contract(test, frame))
                        .collect::<Result<_>>()?;
                    set.add(Refinement {
                        right: *right,
                        only,
                        tests,
                        with,
                    });
                }
                Subject::PipeEnd(index) => {
                    set.ends[*index] = Some(with.unwrap_or_else(PrivilegeSet::whole_pipe_end))
                }
                Subject::AddressFamily(number) => set.families.push(self.integer(number, frame)?),
                Subject::TransferFamily(number) => set.types.push(self.integer(number, frame)?),
            }
        }
        Ok(Shared::new(set))
    }

    fn integer(&mut self, expression: &'static Expression, frame: &mut Frame) -> Result<i64> {
        match self.value(expression, frame)? {
            Value::Integer(integer) => Ok(integer),
            other => Err(
                Fault::new(format!("expected an integer, got {}", other.summary()))
                    .at(expression.span),
            ),
        }
    }
}
