//! Evaluates the forms that make contracts.

use ancho_policy::Rights;

use super::Interpreter;
use crate::fault::{Fault, Result};
use crate::syntax::{Expression, Form, Name, Privilege, Subject};
use crate::value::{Contract, Frame, PrivilegeSet, Refinement, Shared, Value, expect_contract};

impl Interpreter {
    /// Evaluates an expression that must be a contract.
    pub(super) fn contract(
        &mut self,
        expression: &'static Expression,
        frame: &mut Frame,
    ) -> Result<Value> {
        expect_contract(self.value(expression, frame)?).map_err(|fault| fault.at(expression.span))
    }

    fn contracts(
        &mut self,
        all: impl IntoIterator<Item = &'static Expression>,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        all.into_iter().map(|it| self.contract(it, frame)).collect()
    }

    pub(super) fn contract_form(
        &mut self,
        form: &'static Form,
        frame: &mut Frame,
    ) -> Result<Contract> {
        Ok(match form {
            Form::CapabilityContract(kind, privileges) => {
                Contract::Capability(*kind, self.privileges(privileges, None, frame)?)
            }
            Form::FunctionContract(signature) => {
                let parts = signature.specs.iter().map(|spec| &spec.contract);
                Contract::Function(signature, self.contracts(parts, frame)?)
            }
            Form::Forall(forall) => {
                let bounds = forall
                    .bounds
                    .iter()
                    .map(|(span, bound)| Ok((*span, self.privileges(bound, None, frame)?)));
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
        clause: Option<Name>,
        frame: &mut Frame,
    ) -> Result<Shared<PrivilegeSet>> {
        let mut set = PrivilegeSet::default();
        set.clause = clause;
        for privilege in privileges {
            let source = privilege.span.source;
            set.is_of_native_wallet = source.is_standard && source.name == "shill/native";
            let with = match &privilege.with {
                Some(derived) => Some(self.privileges(derived, Some(privilege.name), frame)?),
                None => None,
            };
            match &privilege.subject {
                Subject::Rights(right) => {
                    let only = self.contracts(&privilege.only, frame)?.pop();
                    let tests = self.contracts(&privilege.tests, frame)?;
                    set.add(Refinement {
                        right: *right,
                        only,
                        tests,
                        with,
                    });
                }
                Subject::PipeEnd(index) => {
                    let end = &mut set.ends[*index];
                    *end = Some(
                        with.or(end.take())
                            .unwrap_or_else(|| PrivilegeSet::of(Rights::PIPE_END)),
                    );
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
