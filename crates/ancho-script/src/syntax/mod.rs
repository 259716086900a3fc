//! From text to a syntax tree.

mod contracts;
mod expressions;
mod lexer;
mod parser;
mod privileges;
mod tree;

pub use parser::parse;
pub use tree::*;
