//! The grammar of privileges, and which of them take which clause.

use std::collections::BTreeMap;

use ancho_policy::Rights;

use super::parser::Parser;
use super::*;
use crate::fault::{Fault, Result};
use crate::source::Span;

const DERIVING: Rights = Rights::LOOKUP
    .union(Rights::CREATE_FILE)
    .union(Rights::CREATE_DIR);
/// The privileges whose `if` tests a name and a link's text.
const TWO_TESTS: Rights = Rights::ADD_SYMLINK.union(Rights::READ_SYMLINK);
const TESTED: Rights = DERIVING
    .union(TWO_TESTS)
    .union(Rights::READ)
    .union(Rights::OVERWRITE)
    .union(Rights::PATH)
    .union(Rights::ADD_LINK)
    .union(Rights::UNLINK_FILE)
    .union(Rights::UNLINK_DIR)
    .union(Rights::UNLINK_SYMLINK)
    .union(Rights::RENAME_FROM)
    .union(Rights::RENAME_TO);

/// The rights that may be listed for `kind`. A `forall` bound has no kind.
fn listable(kind: Option<Kind>) -> Rights {
    match kind {
        None => Rights::all(),
        Some(Kind::File | Kind::Directory | Kind::PipeEnd) => Rights::DIRECTORY,
        Some(Kind::Socket) => Rights::SOCKET | Rights::CLOSE,
        Some(_) => Rights::empty(),
    }
}

fn plain(name: Name, span: Span, subject: Subject) -> Privilege {
    Privilege {
        name,
        span,
        subject,
        only: None,
        tests: Vec::new(),
        with: None,
    }
}

impl Parser {
    /// Privileges with commas between them, and then `close`.
    pub fn privileges(&mut self, kind: Option<Kind>, close: &str) -> Result<Vec<Privilege>> {
        let listed = self.closed_by(close, |parser| parser.privilege(kind))?;
        // A privilege may be listed twice, but two different clauses for it would contradict each other.
        let mut with_clauses = BTreeMap::new();
        for privilege in &listed {
            let Privilege {
                name,
                span,
                only,
                tests,
                with,
                ..
            } = privilege;
            if (only.is_some() || !tests.is_empty() || with.is_some())
                && let Some(earlier) = with_clauses.insert(*name, *span)
                && earlier.condensed() != span.condensed()
            {
                let message = format!("+{name} is listed twice, with different clauses");
                return Err(Fault::new(message).at(*span).help("join them into one"));
            }
        }
        Ok(listed)
    }

    /// What follows `with`.
    pub fn modifier(&mut self, kind: Option<Kind>) -> Result<Vec<Privilege>> {
        self.nested(|parser| {
            if parser.eat("{") {
                parser.privileges(kind, "}")
            } else if matches!(parser.name(0), Some("full-priv" | "full-privs")) {
                let all = plain("full-priv", parser.span(), Subject::Rights(listable(kind)));
                parser.advance();
                Ok(vec![all])
            } else {
                Ok(vec![parser.privilege(kind)?])
            }
        })
    }

    fn privilege(&mut self, kind: Option<Kind>) -> Result<Privilege> {
        let start = self.span();
        if !self.eat("+") {
            return Err(self.expected("a privilege such as +read"));
        }
        let name = self.variable()?.name;
        let subject = match (name, kind) {
            ("first", None | Some(Kind::PipeFactory)) => Subject::PipeEnd(0),
            ("second", None | Some(Kind::PipeFactory)) => Subject::PipeEnd(1),
            ("address-family", None | Some(Kind::SocketFactory)) => {
                Subject::AddressFamily(self.expression()?)
            }
            ("transfer-family", None | Some(Kind::SocketFactory)) => {
                Subject::TransferFamily(self.expression()?)
            }
            ("permissions", None | Some(Kind::SocketFactory)) => self.permissions()?,
            _ => Subject::Rights(right(name, kind).map_err(|fault| fault.at(self.since(start)))?),
        };
        let mut privilege = plain(name, start, subject);
        if name != "permissions" {
            privilege = self.clauses(name, privilege)?;
        }
        privilege.span = self.since(start);
        Ok(privilege)
    }

    fn permissions(&mut self) -> Result<Subject> {
        self.expect("{")?;
        let listed = self.privileges(Some(Kind::Socket), "}")?;
        let rights = listed.iter().map(|privilege| match privilege.subject {
            Subject::Rights(rights) => rights,
            _ => Rights::empty(),
        });
        Ok(Subject::Rights(rights.collect()))
    }

    fn clauses(&mut self, name: Name, mut privilege: Privilege) -> Result<Privilege> {
        let (right, derived) = match privilege.subject {
            Subject::Rights(right) => (right, DERIVING.contains(right).then_some(Kind::Directory)),
            Subject::PipeEnd(_) => (Rights::empty(), Some(Kind::PipeEnd)),
            _ => return Ok(privilege),
        };
        loop {
            if right == Rights::CONTENTS && privilege.only.is_none() && self.eat("only") {
                privilege.only = Some(self.expression()?);
            } else if TESTED.intersects(right) && privilege.tests.is_empty() && self.eat("if") {
                privilege.tests.push(self.expression()?);
                if TWO_TESTS.contains(right) && self.eat("&") {
                    privilege.tests.push(self.expression()?);
                }
            } else if derived.is_some() && privilege.with.is_none() && self.eat("with") {
                privilege.with = Some(self.modifier(derived)?);
            } else if let Some(clause) = ["only", "if", "&", "with"]
                .iter()
                .find(|clause| self.is(0, clause))
            {
                return Err(
                    Fault::new(format!("+{name} cannot take this `{clause}`")).at(self.span())
                );
            } else {
                return Ok(privilege);
            }
        }
    }
}

fn right(name: Name, kind: Option<Kind>) -> Result<Rights> {
    let found = Rights::from_privilege(name).filter(|right| right.bits().is_power_of_two());
    found
        .filter(|right| listable(kind).contains(*right))
        .ok_or_else(|| {
            let holder = kind.map_or("capability", Kind::name);
            let fault = Fault::new(format!("+{name} is not a privilege of a {holder}"));
            let known: Vec<String> = listable(kind).privileges().collect();
            match kind {
                Some(Kind::PipeFactory) => fault.help("it takes +first and +second"),
                Some(Kind::SocketFactory) => {
                    fault.help("it takes +address-family, +transfer-family and +permissions")
                }
                _ => fault.suggest(name, known.iter().map(String::as_str)),
            }
        })
}
