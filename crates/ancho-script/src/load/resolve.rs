//! Checks a parsed file without running it: binds each name to its place, and keeps ambient
//! scripts within their dialect.

use std::collections::{BTreeMap, BTreeSet};

use super::loader::Imports;
use super::scopes::{Entry, Member, Scopes};
use crate::fault::{Fault, Result};
use crate::source::Span;
use crate::syntax::*;

/// How many errors one check reports.
const MAX_FAULTS: usize = 20;
/// How many names an unknown one is compared with, for a suggestion.
const MAX_CANDIDATES: usize = 500;

struct Resolver<'a, 'b> {
    dialect: Dialect,
    imports: &'a mut Imports<'b>,
    scopes: Scopes,
    faults: Vec<Fault>,
    /// Set once the budget has run out. The rest of the file is then skipped.
    over_budget: Option<Fault>,
}

/// Resolves `file`, and returns how many slots its top level needs.
pub fn resolve(file: &mut File, imports: &mut Imports) -> Result<usize> {
    let mut resolver = Resolver {
        dialect: file.dialect,
        imports,
        scopes: Scopes::default(),
        faults: Vec::new(),
        over_budget: None,
    };
    resolver.scopes.enter_function(None);
    resolver.open_block(&mut file.body, file.dialect == Dialect::Capability);
    let mut provided = BTreeSet::new();
    for Provide { variable, contract } in &mut file.provides {
        if resolver.allows("`provide`", variable.span) {
            if !provided.insert(variable.name) {
                resolver.report(
                    Fault::new(format!("`{}` is provided twice", variable.name)),
                    variable.span,
                );
            }
            resolver.reference(variable);
            resolver.expression(contract);
        }
    }
    resolver.faults.extend(resolver.over_budget);
    if !resolver.faults.is_empty() {
        return Err(Fault::all(resolver.faults));
    }
    Ok(resolver.scopes.leave_function().1)
}

impl Resolver<'_, '_> {
    fn report(&mut self, fault: Fault, span: Span) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault.at(span));
        }
    }

    /// Whether the budget allows searching every scope for the name at `span`.
    fn can_search(&mut self, span: Span) -> bool {
        if self.over_budget.is_none() {
            let spent = self.imports.loader.budget.spend(self.scopes.depth());
            self.over_budget = spent.err().map(|fault| fault.at(span));
        }
        self.over_budget.is_none()
    }

    /// Whether the dialect allows `what`, which only cap scripts have.
    fn allows(&mut self, what: &str, span: Span) -> bool {
        if self.dialect == Dialect::Ambient {
            let fault = Fault::new(format!("an ambient script cannot use {what}"));
            self.report(
                fault.help("move this into a cap script, and call it from here"),
                span,
            );
        }
        self.dialect == Dialect::Capability
    }

    fn declare(&mut self, variable: &mut Variable, entry: Entry) {
        variable.place = entry.place;
        if !self.scopes.declare(variable.name, entry) {
            let fault = Fault::new(format!("`{}` is defined twice", variable.span.text()));
            let help = match self.dialect {
                Dialect::Ambient => "declare it with `var` to assign to it",
                Dialect::Capability => "nothing is assignable in a cap script; choose another name",
            };
            self.report(fault.help(help), variable.span);
        }
    }

    fn declare_local(&mut self, variable: &mut Variable) {
        let entry = Entry::at(self.scopes.new_slot());
        self.declare(variable, entry);
    }

    fn reference(&mut self, variable: &mut Variable) {
        let (name, span) = (variable.name, variable.span);
        if !self.can_search(span) {
            return;
        }
        let found = match self.scopes.find(name) {
            Some(place) => Ok(Some(place)),
            None => self.imports.find(name, span),
        };
        let builtins = &self.imports.loader.builtins;
        let builtin = || builtins.find(name, self.dialect, span.source.is_standard);
        match found.map(|place| place.or_else(|| builtin().map(Place::Builtin))) {
            Ok(Some(place)) => variable.place = place,
            Ok(None) if self.faults.len() == MAX_FAULTS => {}
            Ok(None) => self.report(self.unbound(name, span), span),
            Err(fault) => self.report(fault, span),
        }
    }

    fn unbound(&self, name: Name, span: Span) -> Fault {
        let (written, builtins) = (span.text(), &self.imports.loader.builtins);
        if builtins.find(name, Dialect::Ambient, false).is_some() {
            return Fault::new(format!("a cap script cannot use `{written}`"))
                .help("only an ambient script has it; take what you need as an argument");
        }
        if builtins.find(name, Dialect::Capability, false).is_some() {
            return Fault::new(format!("an ambient script cannot use `{written}`"))
                .help("move this into a cap script, and call it from here");
        }
        let fault = Fault::new(format!("`{written}` is not defined"));
        let known = || self.scopes.names().chain(self.imports.names());
        let operand = name.split(['+', '-', '*', '/', '=', '<', '>']).next();
        if let Some(module) = Imports::standard_provider(name) {
            fault.help(format!("add `require {module};`"))
        } else if name.contains('=') || known().any(|known| Some(known) == operand) {
            fault.help("a name can contain + - * / = < and >, so put spaces around an operator")
        } else {
            let candidates = known().take(MAX_CANDIDATES);
            fault.suggest(name, candidates.chain(builtins.names(self.dialect)))
        }
    }

    /// Resolves a block and leaves its scope open.
    fn open_block(&mut self, block: &mut Block, is_global: bool) {
        let number = self.scopes.enter_block();
        let first_slot = self.scopes.slot_count();
        let mut members = 0;
        for statement in &mut block.statements {
            if let Statement::Define(definition) = statement {
                let is_function = matches!(definition.value.form, Form::Function(_));
                if is_function && !is_global && definition.variables.len() == 1 {
                    definition.member = Some(members);
                    members += 1;
                }
                self.declare_all(definition, number, is_global);
            }
        }
        block.slots = first_slot..self.scopes.slot_count();
        for statement in &mut block.statements {
            match statement {
                Statement::Define(Definition { member, value, .. }) => {
                    self.form(
                        value,
                        member.map(|index| Member {
                            block: number,
                            index,
                        }),
                    );
                }
                Statement::Evaluate(value) => self.expression(value),
            }
        }
        block.groups = self.scopes.groups(number, members);
    }

    fn declare_all(&mut self, definition: &mut Definition, block: usize, is_global: bool) {
        for variable in &mut definition.variables {
            if !self.can_search(variable.span) {
                return;
            }
            if let Some(place) = self
                .scopes
                .assignable(variable.name)
                .filter(|_| definition.keyword == Keyword::None)
            {
                variable.place = place;
                continue;
            }
            let place = if is_global {
                Place::Global(self.imports.loader.new_global())
            } else {
                self.scopes.new_slot()
            };
            let member = definition.member.map(|index| Member { block, index });
            self.declare(
                variable,
                Entry {
                    place,
                    member,
                    is_assignable: definition.keyword == Keyword::Var,
                },
            );
        }
    }

    fn expression(&mut self, expression: &mut Expression) {
        self.form(expression, None);
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e mut Expression>) {
        for expression in expressions {
            self.expression(expression);
        }
    }

    fn form(&mut self, expression: &mut Expression, member: Option<Member>) {
        if restricted(&expression.form).is_some_and(|what| !self.allows(what, expression.span)) {
            return;
        }
        match &mut expression.form {
            Form::Literal(_) => {}
            Form::Variable(variable) => self.reference(variable),
            Form::List(items) => self.expressions(items),
            Form::Block(block) => {
                self.open_block(block, false);
                self.scopes.leave_block();
            }
            Form::Not(operand) => self.expression(operand),
            Form::Binary(_, pair) | Form::While(pair) => self.expressions(pair.iter_mut()),
            Form::Call(call) => {
                self.expression(&mut call.function);
                self.expressions(call.arguments.iter_mut().map(|(_, value)| value));
            }
            Form::Function(function) => self.function(function, member),
            Form::If(branch) => {
                self.expressions([&mut branch.test, &mut branch.then]);
                self.expressions(&mut branch.otherwise);
            }
            Form::For(walk) => self.for_loop(walk),
            Form::CapabilityContract(_, privileges) => self.privileges(privileges),
            Form::FunctionContract(signature) => {
                self.expressions(signature.specs.iter_mut().map(|spec| &mut spec.contract))
            }
            Form::Forall(forall) => {
                for (_, bound) in &mut forall.bounds {
                    self.privileges(bound);
                }
                self.expression(&mut forall.body);
            }
        }
    }

    fn function(&mut self, function: &mut Function, member: Option<Member>) {
        self.scopes.enter_function(member);
        self.scopes.enter_block();
        for parameter in &mut function.required {
            self.declare_local(parameter);
        }
        for Binding { variable, value } in &mut function.optional {
            self.expression(value);
            self.declare_local(variable);
        }
        if let Some(rest) = &mut function.rest {
            self.declare_local(rest);
        }
        self.expression(&mut function.body);
        (function.captures, function.slot_count) = self.scopes.leave_function();
    }

    fn for_loop(&mut self, walk: &mut For) {
        for binding in walk.lists.iter_mut().chain(&mut walk.accumulators) {
            self.expression(&mut binding.value);
        }
        self.scopes.enter_block();
        let first_slot = self.scopes.slot_count();
        for binding in walk.lists.iter_mut().chain(&mut walk.accumulators) {
            self.declare_local(&mut binding.variable);
        }
        walk.slots = first_slot..self.scopes.slot_count();
        self.open_block(&mut walk.body, false);
        let accumulators = walk.accumulators.iter().map(|binding| &binding.variable);
        let mut pending: BTreeMap<Name, Place> =
            accumulators.map(|it| (it.name, it.place)).collect();
        for Binding { variable, value } in &mut walk.updates {
            self.expression(value);
            if let Some(place) = pending.remove(variable.name) {
                variable.place = place;
            } else {
                let message = format!(
                    "`{}` is not listed after `init`, or is updated twice",
                    variable.name
                );
                self.report(Fault::new(message), variable.span);
            }
        }
        self.scopes.leave_block();
        self.scopes.leave_block();
    }

    fn privileges(&mut self, privileges: &mut [Privilege]) {
        for privilege in privileges {
            if let Subject::AddressFamily(number) | Subject::TransferFamily(number) =
                &mut privilege.subject
            {
                self.expression(number);
            }
            self.expressions(privilege.only.iter_mut().chain(&mut privilege.tests));
            self.privileges(privilege.with.as_deref_mut().unwrap_or_default());
        }
    }
}

/// What to call `form`, if only cap scripts may use it.
fn restricted(form: &Form) -> Option<&'static str> {
    match form {
        Form::Literal(_) | Form::Variable(_) | Form::List(_) | Form::Block(_) | Form::Call(_) => {
            None
        }
        Form::Binary(Operator::Prepend, _) => Some("`[head | tail]`"),
        Form::Not(_) | Form::Binary(..) => Some("operators"),
        Form::Function(_) => Some("`fun`"),
        Form::If(_) => Some("`if`"),
        Form::While(_) | Form::For(_) => Some("loops"),
        Form::CapabilityContract(..) | Form::FunctionContract(_) | Form::Forall(_) => {
            Some("contracts")
        }
    }
}
