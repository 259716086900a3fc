//! The contracts under which authority is handed over.

use crate::module::{Import, Module};
use crate::source::Span;
use crate::syntax::*;

/// The text that an argument crosses: its spec, or else the whole contract.
pub fn terms(import: Option<&Import>, spec: Option<&Spec>) -> String {
    let Some(import) = import else {
        return "whatever contract the function came with\n".to_owned();
    };
    let whole = contract(import).span;
    let (shown, code) = spec.map_or((whole, whole), |spec| (spec.span, spec.contract.span));
    format!(
        "{}\n{}",
        shown.condensed(),
        definitions(import.supplier, code)
    )
}

/// One line for each name in `code` that `module` or another script defines, and for the names in
/// those. A script can give `readonly` a meaning of its own, and its reader must see that.
pub fn definitions(module: &'static Module, code: Span) -> String {
    let (mut shown, mut lines) = (Vec::new(), String::new());
    let mut pending: Vec<_> = uses(module, code).collect();
    while let Some((module, name)) = pending.pop() {
        let Some((owner, value)) =
            definition(module, name).filter(|(_, value)| !shown.contains(value))
        else {
            continue;
        };
        shown.push(value);
        lines += &format!("      where {name} = {}\n", value.condensed());
        pending.extend(uses(owner, value));
    }
    lines
}

/// The names in `code`, last first.
fn uses(module: &'static Module, code: Span) -> impl Iterator<Item = (&'static Module, Name)> {
    code.names()
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
        .map(move |name| (module, name))
}

/// Where the top-level `name` of `module` gets its value, unless the standard library gives it.
fn definition(module: &'static Module, name: Name) -> Option<(&'static Module, Span)> {
    if module.source.is_standard {
        return None;
    }
    let own = module
        .file
        .body
        .statements
        .iter()
        .find_map(|statement| match statement {
            Statement::Define(definition)
                if definition
                    .variables
                    .iter()
                    .any(|variable| variable.name == name) =>
            {
                Some((module, definition.value.span))
            }
            _ => None,
        });
    own.or_else(|| {
        let import = module.imports.iter().find(|import| import.name == name)?;
        let export = &import.supplier.file.provides[import.index].variable;
        let renamed = (export.name != name).then_some((import.supplier, export.span));
        renamed.or_else(|| definition(import.supplier, name))
    })
}

pub fn import_of(module: &Module, variable: &Variable) -> Option<&'static Import> {
    let Place::Global(global) = variable.place else {
        return None;
    };
    module
        .imports
        .iter()
        .copied()
        .find(|import| std::ptr::eq(&import.value, global))
}

pub fn contract(import: &Import) -> &'static Expression {
    &import.supplier.file.provides[import.index].contract
}

/// The spec that each argument of `call` crosses, where the contract's text tells.
pub fn specs(call: &Call, import: Option<&Import>) -> Vec<Option<&'static Spec>> {
    let signature = import.map(contract).and_then(signature);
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
