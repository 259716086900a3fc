//! The token cursor, and the grammar of files and statements.

use super::lexer::{Token, tokenize};
use super::*;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

/// How deep expressions may nest. Everything that walks the tree recurses.
const MAX_NESTING: usize = 1_000;
/// How many statements a file or a block may have. Checking compares them with each other.
const MAX_STATEMENTS: usize = 2_000;

pub struct Parser {
    tokens: Vec<(Token, Span)>,
    position: usize,
    dialect: Dialect,
    depth: usize,
    /// The depth of the deepest node of the expression being parsed.
    deepest: usize,
}

pub fn parse(source: &'static Source) -> Result<File> {
    let dialect = dialect(source)?;
    let tokens = tokenize(source.span(0, source.text.len()))?;
    Parser {
        tokens,
        position: 0,
        dialect,
        depth: 0,
        deepest: 0,
    }
    .file()
}

/// Reads the `#lang` line. The error quotes nothing, because `require` can name any file.
fn dialect(source: &Source) -> Result<Dialect> {
    let skipped = usize::from(source.text.starts_with("#!"));
    let line = source.text.lines().nth(skipped).unwrap_or_default();
    let mut words = line.split_whitespace();
    match (words.next(), words.next()) {
        (Some("#lang"), Some("shill/cap" | "ancho/cap")) => Ok(Dialect::Capability),
        (Some("#lang"), Some("shill/ambient" | "ancho/ambient")) => Ok(Dialect::Ambient),
        _ => Err(Fault::new(format!(
            "{}:{}:1: the script does not name its dialect",
            source.name,
            skipped + 1
        ))
        .help("start it with `#lang shill/ambient` or `#lang shill/cap`")),
    }
}

impl Parser {
    pub fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)].0
    }

    pub fn span(&self) -> Span {
        self.tokens[self.position].1
    }

    /// From `start` to the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.position - 1].1)
    }

    pub fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    pub fn is(&self, ahead: usize, fixed: &str) -> bool {
        matches!(self.peek(ahead), Token::Fixed(next) if *next == fixed)
    }

    pub fn name(&self, ahead: usize) -> Option<Name> {
        match self.peek(ahead) {
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    /// Whether a name comes next, and then `fixed`.
    pub fn is_name_then(&self, fixed: &str) -> bool {
        self.name(0).is_some() && self.is(1, fixed)
    }

    pub fn eat(&mut self, fixed: &str) -> bool {
        let found = self.is(0, fixed);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, fixed: &str) -> Result<()> {
        if self.eat(fixed) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{fixed}`")))
        }
    }

    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.peek(0) {
            Token::End => "the end of the file".to_owned(),
            Token::Literal(Literal::String(_)) => "a string".to_owned(),
            _ => format!("`{}`", self.span().text()),
        };
        let fault = Fault::new(format!("expected {what}, found {found}")).at(self.span());
        if self.is(0, "=>") {
            fault.help("the comparisons are written `<=` and `>=`")
        } else {
            fault
        }
    }

    pub fn variable(&mut self) -> Result<Variable> {
        let name = self.name(0).ok_or_else(|| self.expected("a name"))?;
        let span = self.span();
        self.advance();
        Ok(Variable {
            name,
            span,
            place: Place::Unresolved,
        })
    }

    /// One or more items with commas between them.
    pub fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Parser) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items with commas between them, and then `close`.
    pub fn closed_by<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Parser) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = if self.is(0, close) {
            Vec::new()
        } else {
            self.separated(item)?
        };
        self.expect(close)?;
        Ok(items)
    }

    /// Parses something one level deeper in the tree.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.deepen()?;
        let parsed = parse(self)?;
        self.depth -= 1;
        self.deepest = self.deepest.max(outer);
        Ok(parsed)
    }

    /// Notes that what has been parsed so far becomes an operand.
    pub fn deepen(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest > MAX_NESTING {
            return Err(
                Fault::new(format!("expressions nest more than {MAX_NESTING} deep"))
                    .at(self.span())
                    .help("give some of the parts names of their own"),
            );
        }
        Ok(())
    }

    fn file(mut self) -> Result<File> {
        let mut file = File {
            dialect: self.dialect,
            requires: Vec::new(),
            provides: Vec::new(),
            body: Block::default(),
        };
        while !matches!(self.peek(0), Token::End) {
            if self.eat("require") {
                file.requires.push(self.import()?);
                while matches!(self.peek(0), Token::Name(_) | Token::Literal(_))
                    && !self.is(1, "=")
                    && !self.is(1, "(")
                {
                    file.requires.push(self.import()?);
                }
            } else if self.eat("provide") {
                self.provides(&mut file.provides)?;
            } else {
                file.body.statements.push(self.statement()?);
            }
            self.limit_statements(
                file.requires.len() + file.provides.len() + file.body.statements.len(),
            )?;
            if !matches!(self.peek(0), Token::End) {
                self.semicolon()?;
            }
        }
        Ok(file)
    }

    fn semicolon(&mut self) -> Result<()> {
        if self.eat(";") {
            return Ok(());
        }
        let last = self.tokens[self.position - 1].1;
        if last.source.text[last.end..self.span().start].contains('\n') {
            return Err(Fault::new("expected `;` after this")
                .at(last)
                .help("statements end with `;`, also after a `}`"));
        }
        Err(self.expected("`;`"))
    }

    fn import(&mut self) -> Result<Require> {
        let span = self.span();
        let target = match self.peek(0) {
            Token::Name(name) => Target::Standard(name),
            Token::Literal(Literal::String(path)) => {
                Target::File(String::from_utf8_lossy(path).into_owned())
            }
            _ => return Err(self.expected("a file in quotes or a standard module")),
        };
        self.advance();
        let mut renames = Vec::new();
        if self.eat("with") {
            self.expect("[")?;
            renames = self.closed_by("]", |parser| {
                let export = parser.variable()?;
                parser.expect("as")?;
                Ok((export, parser.variable()?))
            })?;
        }
        Ok(Require {
            target,
            renames,
            span,
        })
    }

    fn provides(&mut self, provides: &mut Vec<Provide>) -> Result<()> {
        if !self.is(0, "{") {
            provides.push(self.provide()?);
            return Ok(());
        }
        while self.eat("{") {
            provides.push(self.provide()?);
            self.expect("}")?;
        }
        Ok(())
    }

    fn provide(&mut self) -> Result<Provide> {
        let variable = self.variable()?;
        self.expect(":")?;
        Ok(Provide {
            variable,
            contract: self.expression()?,
        })
    }

    pub fn block(&mut self) -> Result<Block> {
        let open = self.span();
        self.expect("{")?;
        let mut block = Block::default();
        while !self.eat("}") {
            if matches!(self.peek(0), Token::End) {
                return Err(Fault::new("this block is never closed").at(open));
            }
            block.statements.push(self.statement()?);
            self.limit_statements(block.statements.len())?;
            if !self.is(0, "}") && !matches!(self.peek(0), Token::End) {
                self.semicolon()?;
            }
        }
        Ok(block)
    }

    /// Fails if there are more than [`MAX_STATEMENTS`].
    fn limit_statements(&self, statements: usize) -> Result<()> {
        if statements <= MAX_STATEMENTS {
            return Ok(());
        }
        let message = format!("a file or a block has at most {MAX_STATEMENTS} statements");
        Err(Fault::new(message)
            .at(self.tokens[self.position - 1].1)
            .help("split it into modules, or loop over a list"))
    }

    fn statement(&mut self) -> Result<Statement> {
        let keyword = if self.eat("val") || self.eat("vals") {
            Keyword::Val
        } else if self.name(0) == Some("var") && self.name(1).is_some() {
            if self.dialect == Dialect::Capability {
                return Err(Fault::new("a cap script cannot use `var`")
                    .at(self.span())
                    .help("nothing is assignable here; `for ... init ... update` carries a value through a loop"));
            }
            self.advance();
            Keyword::Var
        } else if self.is_name_then("=") || self.is_name_then(",") {
            Keyword::None
        } else {
            return self.expression().map(Statement::Evaluate);
        };
        let variables = self.separated(Parser::variable)?;
        self.expect("=")?;
        let mut value = self.expression()?;
        if let Form::Function(function) = &mut value.form {
            function.name = Some(variables[0].name);
        }
        Ok(Statement::Define(Definition {
            keyword,
            variables,
            value,
            member: None,
        }))
    }
}
