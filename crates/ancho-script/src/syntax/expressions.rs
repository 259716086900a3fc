//! The grammar of expressions.

use std::collections::BTreeSet;

use super::lexer::Token;
use super::parser::Parser;
use super::*;
use crate::fault::{Fault, Result};
use crate::source::Span;

/// How tightly `not` and a leading `-` bind, on the scale of [`operator`].
const NOT: u8 = 3;
const NEGATION: u8 = 8;

fn operator(token: &Token) -> Option<(Operator, u8)> {
    let Token::Fixed(symbol) = token else {
        return None;
    };
    Some(match *symbol {
        "or" => (Operator::Or, 1),
        "and" => (Operator::And, 2),
        "==" => (Operator::Equal, 4),
        "!=" => (Operator::NotEqual, 4),
        "<" => (Operator::Less, 4),
        "<=" => (Operator::LessOrEqual, 4),
        ">" => (Operator::Greater, 4),
        ">=" => (Operator::GreaterOrEqual, 4),
        "++" => (Operator::Join, 5),
        "+" => (Operator::Add, 6),
        "-" => (Operator::Subtract, 6),
        "*" => (Operator::Multiply, 7),
        "/" => (Operator::Divide, 7),
        _ => return None,
    })
}

impl Parser {
    pub fn expression(&mut self) -> Result<Expression> {
        let left = self.operation(0)?;
        if self.is(0, "->") {
            self.nested(|parser| parser.short_signature(left))
        } else {
            Ok(left)
        }
    }

    pub fn finish(&self, start: Span, form: Form) -> Expression {
        Expression {
            form,
            span: self.since(start),
        }
    }

    /// An expression whose operators all bind more tightly than `min_level`.
    fn operation(&mut self, min_level: u8) -> Result<Expression> {
        self.nested(|parser| {
            let start = parser.span();
            let mut left = parser.calls()?;
            while let Some((operator, level)) =
                operator(parser.peek(0)).filter(|(_, level)| *level > min_level)
            {
                parser.deepen()?;
                parser.advance();
                let right = parser.operation(level)?;
                left = parser.finish(start, Form::Binary(operator, Box::new([left, right])));
            }
            Ok(left)
        })
    }

    fn calls(&mut self) -> Result<Expression> {
        let start = self.span();
        let mut function = self.primary()?;
        while self.eat("(") {
            self.deepen()?;
            let mut keywords = BTreeSet::new();
            let arguments = self.closed_by(")", |parser| parser.argument(&mut keywords))?;
            function = self.finish(
                start,
                Form::Call(Box::new(Call {
                    function,
                    arguments,
                })),
            );
        }
        Ok(function)
    }

    fn argument(&mut self, keywords: &mut BTreeSet<Name>) -> Result<(Option<Name>, Expression)> {
        if !self.is_name_then("=") {
            return Ok((None, self.expression()?));
        }
        let Binding { variable, value } = self.binding("=")?;
        if !keywords.insert(variable.name) {
            return Err(Fault::new(format!("`{}` is given twice", variable.name)).at(variable.span));
        }
        Ok((Some(variable.name), value))
    }

    fn primary(&mut self) -> Result<Expression> {
        let start = self.span();
        if let Some(form) = self.contract()? {
            return Ok(self.finish(start, form));
        }
        let form = match self.peek(0).clone() {
            Token::Name(_) => Form::Variable(self.variable()?),
            Token::Fixed("{") => Form::Block(self.block()?),
            Token::Literal(value) => {
                self.advance();
                Form::Literal(value)
            }
            Token::Fixed(opener @ ("(" | "[" | "not" | "-" | "fun" | "if" | "while" | "for")) => {
                self.advance();
                self.after_opener(opener, start)?
            }
            _ => return Err(self.expected("an expression")),
        };
        Ok(self.finish(start, form))
    }

    fn after_opener(&mut self, opener: &str, span: Span) -> Result<Form> {
        match opener {
            "(" => {
                let inner = self.expression()?;
                self.expect(")")?;
                Ok(inner.form)
            }
            "[" => self.list(),
            "not" => Ok(Form::Not(Box::new(self.operation(NOT)?))),
            "-" => {
                let zero = Expression {
                    form: Form::Literal(Literal::Integer(0)),
                    span,
                };
                Ok(Form::Binary(
                    Operator::Subtract,
                    Box::new([zero, self.operation(NEGATION)?]),
                ))
            }
            "fun" => self.function(),
            "if" => self.conditional(),
            "while" => {
                let test = self.expression()?;
                self.expect("do")?;
                Ok(Form::While(Box::new([test, self.expression()?])))
            }
            _ => self.for_loop(),
        }
    }

    fn list(&mut self) -> Result<Form> {
        if self.eat("]") {
            return Ok(Form::List(Vec::new()));
        }
        let mut items = self.separated(Parser::expression)?;
        let form = if items.len() == 1 && self.eat("|") {
            Form::Binary(
                Operator::Prepend,
                Box::new([items.remove(0), self.expression()?]),
            )
        } else {
            Form::List(items)
        };
        self.expect("]")?;
        Ok(form)
    }

    fn function(&mut self) -> Result<Form> {
        let (mut required, mut optional, mut rest) = (Vec::new(), Vec::new(), None);
        if self.is_name_then("...") {
            rest = Some(self.variable()?);
            self.advance();
        } else {
            self.expect("(")?;
            self.closed_by(")", |parser| {
                if rest.is_some() {
                    return Err(
                        Fault::new("no parameter can follow the one with `...`").at(parser.span())
                    );
                } else if parser.is_name_then("=") {
                    optional.push(parser.binding("=")?);
                } else if parser.is_name_then("...") {
                    rest = Some(parser.variable()?);
                    parser.advance();
                } else {
                    required.push(parser.variable()?);
                }
                Ok(())
            })?;
        }
        let function = Function::new(required, self.expression()?);
        Ok(Form::Function(Box::new(Function {
            optional,
            rest,
            ..function
        })))
    }

    fn conditional(&mut self) -> Result<Form> {
        let test = self.expression()?;
        self.expect("then")?;
        let then = self.expression()?;
        let otherwise = if self.eat("else") {
            Some(self.expression()?)
        } else {
            None
        };
        Ok(Form::If(Box::new(If {
            test,
            then,
            otherwise,
        })))
    }

    fn for_loop(&mut self) -> Result<Form> {
        let lists = self.separated(|parser| parser.binding("in"))?;
        let (mut accumulators, mut updates) = (Vec::new(), Vec::new());
        let folds = self.eat("init");
        if folds {
            accumulators = self.separated(|parser| parser.binding(":="))?;
        }
        let has_body = self.eat("do") || !folds || self.is(0, "{");
        let body = if has_body {
            self.block()?
        } else {
            Block::default()
        };
        if folds {
            self.expect("update")?;
            updates.push(self.binding(":=")?);
            // A comma can also belong to the call or list that the loop stands in.
            while self.is(0, ",") && self.is(2, ":=") {
                self.advance();
                updates.push(self.binding(":=")?);
            }
        }
        Ok(Form::For(Box::new(For {
            lists,
            accumulators,
            body,
            updates,
            slots: 0..0,
        })))
    }

    fn binding(&mut self, separator: &str) -> Result<Binding> {
        let variable = self.variable()?;
        self.expect(separator)?;
        Ok(Binding {
            variable,
            value: self.expression()?,
        })
    }
}
