//! Runs the predicates of a privilege's `if` and `only`.

use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;

use super::Interpreter;
use crate::fault::Result;
use crate::value::{Blame, Capability, Refinement, Value};

impl Interpreter {
    /// Runs predicate number `position` of each `if` of `right` on a value that the holder passes in.
    pub fn test_argument(
        &mut self,
        on: &Capability,
        right: Rights,
        position: usize,
        offer: &Value,
    ) -> Result<()> {
        for (refinement, holder) in on.refinements(right).rev() {
            self.run_test(refinement, position, offer, holder)?;
        }
        Ok(())
    }

    /// Runs predicate number `position` of each `if` of `right` on a value that the object gives.
    pub fn test_result(
        &mut self,
        on: &Capability,
        right: Rights,
        position: usize,
        result: &Value,
    ) -> Result<()> {
        for (refinement, holder) in on.refinements(right) {
            self.run_test(refinement, position, result, holder.swap())?;
        }
        Ok(())
    }

    fn run_test(
        &mut self,
        refinement: &Refinement,
        position: usize,
        value: &Value,
        sender: Blame,
    ) -> Result<()> {
        if let Some(test) = refinement.tests.get(position)
            && !self.fits(test, value, sender)?
        {
            let (right, value) = (refinement.right, value.summary());
            return Err(sender.violation(format!("the `if` of {right} rejects {value}")));
        }
        Ok(())
    }

    /// Whether `contents` shows `name`. Inner layers go first, so that no predicate sees a name hidden from it.
    pub fn is_listed(&mut self, directory: &Capability, name: &Value) -> Result<bool> {
        for (refinement, holder) in directory.refinements(Rights::CONTENTS) {
            if let Some(only) = &refinement.only
                && !self.fits(only, name, holder)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The path of `capability`, as a string, if the holder may know it.
    pub fn path_of(&mut self, capability: &Capability, operation: &str) -> Result<Value> {
        self.require(capability, operation, Rights::PATH)?;
        let path = Value::string(capability.descriptor()?.path()?.as_os_str().as_bytes());
        self.test_result(capability, Rights::PATH, 0, &path)?;
        Ok(path)
    }
}
