//! The contracts under which authority is handed over.

use std::collections::BTreeSet;

use crate::budget::Budget;
use crate::fault::Result;
use crate::load::{Import, Module};
use crate::source::Span;
use crate::syntax::*;

/// The text that an argument crosses: its spec, or else the whole contract.
pub fn terms(import: Option<&Import>, spec: Option<&Spec>, budget: &mut Budget) -> Result<String> {
    let Some(import) = import else {
        return Ok("whatever contract the function came with\n".to_owned());
    };
    let whole = import.provide().contract.span;
    let (shown, code) = spec.map_or((whole, whole), |spec| (spec.span, spec.contract.span));
    budget.spend(shown.text().len())?;
    let definitions = definitions(import.supplier, code, budget)?;
    Ok(format!("{}\n{definitions}", shown.condensed()))
}

/// One line for each name in `code` that `module` or another script defines, and for the names in
/// those. A script can give `readonly` a meaning of its own, and its reader must see that.
pub fn definitions(module: &'static Module, code: Span, budget: &mut Budget) -> Result<String> {
    let (mut shown, mut lines) = (BTreeSet::new(), String::new());
    let mut pending = uses(module, code, budget)?;
    while let Some((module, name)) = pending.pop() {
        if let Some((owner, value)) = definition(module, name, budget)?
            && shown.insert((owner.index, value.start))
        {
            pending.extend(uses(owner, value, budget)?);
            lines += &format!("      where {name} = {}\n", value.condensed());
        }
    }
    Ok(lines)
}

/// The names in `code`, last first.
fn uses(
    module: &'static Module,
    code: Span,
    budget: &mut Budget,
) -> Result<Vec<(&'static Module, Name)>> {
    // It is read for its names, and again to be shown.
    budget.spend(2 * code.text().len())?;
    Ok(code.names().rev().map(|name| (module, name)).collect())
}

/// Where the top-level `name` of `module` gets its value, unless the standard library gives it.
fn definition(
    module: &'static Module,
    name: Name,
    budget: &mut Budget,
) -> Result<Option<(&'static Module, Span)>> {
    budget.spend(name.len())?;
    if module.source.is_standard {
        return Ok(None);
    }
    if let Some(value) = module.definitions.get(name) {
        return Ok(Some((module, *value)));
    }
    let Some(import) = module.import(name) else {
        return Ok(None);
    };
    match &import.provide().variable {
        export if export.name == name => definition(import.supplier, name, budget),
        renamed => Ok(Some((import.supplier, renamed.span))),
    }
}

pub fn import_of(module: &Module, variable: &Variable) -> Option<&'static Import> {
    let Place::Global(global) = variable.place else {
        return None;
    };
    let import = module.import(variable.name);
    import.filter(|import| import.global == global)
}

/// The text of each bound, if the contract of `import` is polymorphic.
pub fn seals(import: &Import) -> impl Iterator<Item = Span> + use<> {
    let bounds = match &import.provide().contract.form {
        Form::Forall(forall) => &forall.bounds[..],
        _ => &[],
    };
    bounds.iter().map(|(bound, _)| *bound)
}

/// The spec that each argument of `call` crosses, where the contract's text tells.
pub fn specs(call: &Call, import: Option<&Import>) -> Vec<Option<&'static Spec>> {
    let signature = import.and_then(|import| signature(&import.provide().contract));
    let mut required = signature
        .into_iter()
        .flat_map(|signature| signature.with_role(Role::Required));
    let specs = call.arguments.iter().map(|(keyword, _)| match keyword {
        Some(keyword) => signature?
            .with_role(Role::Optional)
            .find(|spec| spec.label == *keyword),
        None => required.next().or(signature?.with_role(Role::Rest).next()),
    });
    specs.collect()
}

/// Whether `spec` is the standard `native-wallet/c`, through which nothing can be put.
pub fn is_native_wallet((callee, spec): (&Import, &Spec)) -> bool {
    let Form::Variable(variable) = &spec.contract.form else {
        return false;
    };
    let native =
        import_of(callee.supplier, variable).filter(|import| import.supplier.source.is_standard);
    native.is_some_and(|import| import.supplier.export("native-wallet/c") == Some(import.index))
}

fn signature(contract: &Expression) -> Option<&Signature> {
    match &contract.form {
        Form::FunctionContract(signature) => Some(signature),
        Form::Forall(forall) => match &forall.body.form {
            Form::Function(body) => signature(&body.body),
            _ => None,
        },
        _ => None,
    }
}
