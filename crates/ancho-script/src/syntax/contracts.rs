//! The grammar of contracts.

use super::lexer::Token;
use super::parser::Parser;
use super::*;
use crate::fault::{Fault, Result};

/// How many arguments a function contract may list. Ordering them takes the cube of this.
const MAX_ARGUMENTS: usize = 256;

impl Parser {
    /// The contract that starts here, if one does.
    pub fn contract(&mut self) -> Result<Option<Form>> {
        if let Some(kind) = self.kind() {
            self.advance();
            self.expect("(")?;
            Ok(Some(Form::CapabilityContract(
                kind,
                self.privileges(Some(kind), ")")?,
            )))
        } else if self.eat("forall") {
            self.forall().map(Some)
        } else if self.opens_specs() {
            let required = self.specs(Role::Required)?;
            self.signature(required).map(Some)
        } else if self.continues_signature() {
            self.signature(Vec::new()).map(Some)
        } else {
            Ok(None)
        }
    }

    fn kind(&self) -> Option<Kind> {
        // These are common names of variables, so they are special only before a privilege.
        let has_privilege = self.is(1, "(") && self.is(2, "+");
        match self.peek(0) {
            Token::Fixed("dir/c") => Some(Kind::Directory),
            Token::Fixed("file/c") => Some(Kind::File),
            Token::Fixed("pipe-end/c") => Some(Kind::PipeEnd),
            Token::Fixed("pipe-factory/c") => Some(Kind::PipeFactory),
            Token::Fixed("socket-factory/c") => Some(Kind::SocketFactory),
            Token::Name("dir") if has_privilege => Some(Kind::Directory),
            Token::Name("file") if has_privilege => Some(Kind::File),
            Token::Name("socket/c") if self.is(1, "(") => Some(Kind::Socket),
            _ => None,
        }
    }

    fn opens_specs(&self) -> bool {
        self.is(0, "{") && self.name(1).is_some() && (self.is(2, ":") || self.is(2, "<-"))
    }

    fn continues_signature(&self) -> bool {
        self.is(0, "->") || self.extra_role().is_some()
    }

    fn extra_role(&self) -> Option<Role> {
        match self.name(1).filter(|_| self.is(0, "+"))? {
            "optional" => Some(Role::Optional),
            "rest" => Some(Role::Rest),
            _ => None,
        }
    }

    fn forall(&mut self) -> Result<Form> {
        let (mut variables, mut bounds) = (Vec::new(), Vec::new());
        while variables.is_empty() || !self.eat(".") {
            let start = self.span();
            let bracketed = self.eat("[");
            if !bracketed && !variables.is_empty() && self.name(0).is_none() {
                return Err(self.expected("`.`"));
            }
            variables.push(self.variable()?);
            self.expect(if bracketed { ":" } else { "with" })?;
            let bound = if bracketed {
                self.privileges(None, "]")?
            } else {
                self.modifier(None)?
            };
            bounds.push((self.since(start), bound));
        }
        let body = Expression::function(variables, self.expression()?);
        Ok(Form::Forall(Box::new(Forall { bounds, body })))
    }

    fn specs(&mut self, role: Role) -> Result<Vec<Spec>> {
        self.expect("{")?;
        self.closed_by("}", |parser| parser.spec(role))
    }

    fn spec(&mut self, role: Role) -> Result<Spec> {
        let label = self.variable()?;
        let parameters = if self.eat("<-") {
            self.separated(Parser::variable)?
        } else {
            Vec::new()
        };
        let needs: Vec<_> = parameters
            .iter()
            .map(|variable| (variable.name, variable.span))
            .collect();
        self.expect(":")?;
        let mut contract = self.expression()?;
        if !needs.is_empty() {
            contract = Expression::function(parameters, contract);
        }
        Ok(Spec {
            label: label.name,
            needs,
            span: self.since(label.span),
            ..unlabelled(contract, role)
        })
    }

    /// `domain -> range`, from the arrow on.
    pub fn short_signature(&mut self, domain: Expression) -> Result<Expression> {
        let start = domain.span;
        let form = self.signature(vec![unlabelled(domain, Role::Required)])?;
        Ok(self.finish(start, form))
    }

    /// The rest of a function contract, after its required arguments.
    fn signature(&mut self, mut specs: Vec<Spec>) -> Result<Form> {
        while let Some(role) = self.extra_role() {
            self.advance();
            self.advance();
            specs.extend(self.specs(role)?);
        }
        if let Some(second) = specs.iter().filter(|spec| spec.role == Role::Rest).nth(1) {
            return Err(Fault::new("a function contract takes one `+rest`").at(second.span));
        }
        self.expect("->")?;
        specs.push(self.nested(Parser::range)?);
        link(specs).map(|signature| Form::FunctionContract(Box::new(signature)))
    }

    fn range(&mut self) -> Result<Spec> {
        if !self.opens_specs() {
            return Ok(unlabelled(self.expression()?, Role::Result));
        }
        let start = self.span();
        let mut specs = self.specs(Role::Required)?;
        if specs.len() == 1 && !self.continues_signature() {
            specs[0].role = Role::Result;
            return Ok(specs.remove(0));
        }
        let form = self.signature(specs)?;
        Ok(unlabelled(self.finish(start, form), Role::Result))
    }
}

fn unlabelled(contract: Expression, role: Role) -> Spec {
    Spec {
        label: "",
        role,
        needs: Vec::new(),
        depends: Vec::new(),
        span: contract.span,
        contract,
    }
}

/// Finds the argument that each dependency names, and an order in which to check the arguments.
fn link(mut specs: Vec<Spec>) -> Result<Signature> {
    let count = specs.len() - 1;
    if count > MAX_ARGUMENTS {
        let message = format!("a function contract has at most {MAX_ARGUMENTS} arguments");
        return Err(Fault::new(message).at(specs[MAX_ARGUMENTS].span));
    }
    for index in 0..specs.len() {
        for (name, span) in specs[index].needs.clone() {
            let found = specs[..count].iter().position(|spec| spec.label == name);
            let unknown =
                || Fault::new(format!("this contract has no argument named `{name}`")).at(span);
            let found = found.ok_or_else(unknown)?;
            if specs[index].depends.contains(&found) {
                return Err(Fault::new(format!("`{name}` is listed twice")).at(span));
            }
            specs[index].depends.push(found);
        }
    }
    let order = checking_order(&specs[..count])?;
    Ok(Signature { specs, order })
}

/// The indexes of `arguments`, each after those that it depends on.
fn checking_order(arguments: &[Spec]) -> Result<Vec<usize>> {
    let mut is_placed = vec![false; arguments.len()];
    let (mut order, mut waiting) = (Vec::new(), Vec::from_iter(0..arguments.len()));
    while let Some(&first) = waiting.first() {
        let is_ready = |index: &usize| arguments[*index].depends.iter().all(|it| is_placed[*it]);
        let circular = || {
            Fault::new("these arguments depend on each other in a circle").at(arguments[first].span)
        };
        let next = waiting.remove(waiting.iter().position(is_ready).ok_or_else(circular)?);
        is_placed[next] = true;
        order.push(next);
    }
    Ok(order)
}
