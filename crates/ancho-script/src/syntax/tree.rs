//! The syntax tree. The parser builds it, and the resolver fills in where each name lives.

use std::sync::Arc;

use ancho_policy::Rights;

use crate::source::Span;

/// An identifier, with `_` already turned into `-`.
pub type Name = &'static str;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Ambient,
    Capability,
}

pub struct File {
    pub dialect: Dialect,
    pub requires: Vec<Require>,
    pub provides: Vec<Provide>,
    pub body: Block,
}

pub struct Require {
    pub target: Target,
    /// Each export that is bound under another name, with that name.
    pub renames: Vec<(Variable, Variable)>,
    pub span: Span,
}

pub enum Target {
    File(String),
    Standard(Name),
}

pub struct Provide {
    pub variable: Variable,
    pub contract: Expression,
}

pub struct Variable {
    pub name: Name,
    pub span: Span,
    pub place: Place,
}

/// Where a name's value is kept.
#[derive(Clone, Copy)]
pub enum Place {
    Unresolved,
    /// A slot of the running function.
    Local(usize),
    /// A value that the running function took with it when it was made.
    Captured(usize),
    /// A function defined in the same block as the running one.
    Sibling(usize),
    /// An import, or a top-level name of a cap script, as an index among all of the program's.
    Global(usize),
    /// An index into the table of builtins.
    Builtin(usize),
}

#[derive(Default)]
pub struct Block {
    pub statements: Vec<Statement>,
    /// The slots of the names that the block defines.
    pub slots: std::ops::Range<usize>,
    /// For each function that the block defines, the number of the group that it joins.
    pub groups: Vec<usize>,
}

pub enum Statement {
    Define(Definition),
    Evaluate(Expression),
}

pub struct Definition {
    pub keyword: Keyword,
    pub variables: Vec<Variable>,
    pub value: Expression,
    /// Which of its block's functions this defines.
    pub member: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keyword {
    None,
    Val,
    Var,
}

pub struct Expression {
    pub form: Form,
    pub span: Span,
}

#[derive(Clone)]
pub enum Literal {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    String(Arc<[u8]>),
}

/// The kind of a capability.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Directory,
    PipeEnd,
    Socket,
    PipeFactory,
    SocketFactory,
    /// The read-only use of the system that `ancho run` gives every program.
    System,
    Clock,
    /// The environment variables of this process.
    Environment,
}

pub enum Form {
    Literal(Literal),
    Variable(Variable),
    List(Vec<Expression>),
    Block(Block),
    Not(Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    Call(Box<Call>),
    Function(Box<Function>),
    If(Box<If>),
    While(Box<[Expression; 2]>),
    For(Box<For>),
    CapabilityContract(Kind, Vec<Privilege>),
    FunctionContract(Box<Signature>),
    Forall(Box<Forall>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Join,
    Prepend,
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub struct Call {
    pub function: Expression,
    /// Each argument, with its keyword if it has one.
    pub arguments: Vec<(Option<Name>, Expression)>,
}

pub struct Function {
    pub name: Option<Name>,
    pub required: Vec<Variable>,
    pub optional: Vec<Binding>,
    pub rest: Option<Variable>,
    pub body: Expression,
    /// Where, in the enclosing function, each captured value comes from.
    pub captures: Vec<Place>,
    pub slot_count: usize,
}

pub struct Binding {
    pub variable: Variable,
    pub value: Expression,
}

pub struct If {
    pub test: Expression,
    pub then: Expression,
    pub otherwise: Option<Expression>,
}

pub struct For {
    pub lists: Vec<Binding>,
    pub accumulators: Vec<Binding>,
    pub body: Block,
    /// Each update's place is the slot of its accumulator.
    pub updates: Vec<Binding>,
    /// The slots of the loop's variables and accumulators.
    pub slots: std::ops::Range<usize>,
}

pub struct Privilege {
    /// Without its `+`.
    pub name: Name,
    pub span: Span,
    pub subject: Subject,
    pub only: Option<Expression>,
    /// The predicates after `if`.
    pub tests: Vec<Expression>,
    pub with: Option<Vec<Privilege>>,
}

pub enum Subject {
    Rights(Rights),
    /// `+first` (0) or `+second` (1).
    PipeEnd(usize),
    AddressFamily(Expression),
    TransferFamily(Expression),
}

pub struct Signature {
    /// Required arguments first, and the result last.
    pub specs: Vec<Spec>,
    /// The arguments, each after those that it depends on.
    pub order: Vec<usize>,
}

pub struct Spec {
    pub label: Name,
    pub role: Role,
    /// The names after its `<-`.
    pub needs: Vec<(Name, Span)>,
    /// The specs that those name. With any, `contract` is a function of their values.
    pub depends: Vec<usize>,
    pub contract: Expression,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Required,
    Optional,
    Rest,
    Result,
}

pub struct Forall {
    pub bounds: Vec<(Span, Vec<Privilege>)>,
    /// A function from the contract variables to the contract.
    pub body: Expression,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::File => "file",
            Kind::Directory => "directory",
            Kind::PipeEnd => "pipe end",
            Kind::Socket => "socket",
            Kind::PipeFactory => "pipe factory",
            Kind::SocketFactory => "socket factory",
            Kind::System => "system",
            Kind::Clock => "clock",
            Kind::Environment => "environment",
        }
    }

    pub fn with_article(self) -> String {
        let article = if self == Kind::Environment { "an" } else { "a" };
        format!("{article} {}", self.name())
    }

    /// Whether a contract for this kind accepts a capability of the kind `actual`.
    pub fn accepts(self, actual: Kind) -> bool {
        self == actual || (self, actual) == (Kind::File, Kind::PipeEnd)
    }
}

impl Block {
    /// Each name that the block defines, with the code of its value.
    pub fn definitions(&self) -> impl Iterator<Item = (Name, Span)> {
        let definitions = self.statements.iter().filter_map(|it| match it {
            Statement::Define(definition) => Some(definition),
            Statement::Evaluate(_) => None,
        });
        definitions.flat_map(|it| it.variables.iter().map(|name| (name.name, it.value.span)))
    }
}

impl Expression {
    /// A function of required parameters only.
    pub fn function(required: Vec<Variable>, body: Expression) -> Expression {
        let span = body.span;
        let form = Form::Function(Box::new(Function::new(required, body)));
        Expression { form, span }
    }
}

impl Function {
    pub fn new(required: Vec<Variable>, body: Expression) -> Function {
        Function {
            name: None,
            required,
            optional: Vec::new(),
            rest: None,
            body,
            captures: Vec::new(),
            slot_count: 0,
        }
    }
}

impl Signature {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Spec> {
        self.specs.iter().filter(move |spec| spec.role == role)
    }
}
