//! What a script hands over or asks for, read from its text alone.

mod known;
mod terms;
mod tracer;

use crate::budget::Budget;
use crate::fault::Result;
use crate::load::Module;
use crate::syntax::Dialect;

pub fn describe(module: &'static Module) -> Result<String> {
    let (name, budget) = (&module.source.name, Budget::for_describing());
    Ok(match module.file.dialect {
        Dialect::Capability if module.file.provides.is_empty() => {
            format!("{name} provides nothing\n")
        }
        Dialect::Capability => format!("{name} provides\n{}", exports(module, budget)?),
        Dialect::Ambient => match tracer::trace(module, budget)? {
            report if report.is_empty() => format!("{name} hands over no authority\n"),
            report => report,
        },
    })
}

fn exports(module: &'static Module, mut budget: Budget) -> Result<String> {
    let mut lines = String::new();
    for provide in &module.file.provides {
        let (name, code) = (provide.variable.name, provide.contract.span);
        let definitions = terms::definitions(module, code, &mut budget);
        let definitions = definitions.map_err(|fault| fault.at(provide.variable.span))?;
        lines += &format!("  {name} : {}\n{definitions}", code.condensed());
    }
    Ok(lines)
}
