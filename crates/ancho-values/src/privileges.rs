//! The syntax of a set of privileges: `+lookup,+create-file with {+read,+write}`.

/// How deep `with {...}` may nest.
const MAX_NESTING: usize = 32;

/// One privilege as it is written, whose name has not been looked up.
#[derive(Clone, Debug)]
pub struct WrittenPrivilege<'a> {
    /// Its name, without the `+`.
    pub name: &'a str,
    /// The set after its `with`, if it has one.
    pub with: Option<Vec<WrittenPrivilege<'a>>>,
}

/// Why a text is not a set of privileges.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrivilegeError {
    /// The name is not a privilege of files or directories.
    #[error("+{0} is not a privilege of files or directories")]
    Unknown(String),
    /// A privilege that yields nothing has a `with`.
    #[error("only +lookup, +create-file and +create-dir take `with`, and +{0} does not")]
    NotDeriving(String),
    /// A privilege is listed twice.
    #[error("+{0} is listed twice")]
    Repeated(String),
    /// The text is malformed.
    #[error("expected {expected} at {rest:?}")]
    Syntax {
        /// What should have come next.
        expected: &'static str,
        /// What came instead.
        rest: String,
    },
    /// `with` nests past the limit.
    #[error("`with` nests more than {MAX_NESTING} deep")]
    TooDeep,
}

impl WrittenPrivilege<'_> {
    /// Reads a whole set.
    pub fn parse_set(text: &str) -> Result<Vec<WrittenPrivilege<'_>>, PrivilegeError> {
        let mut parser = Parser { rest: text };
        let set = parser.set(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("a comma"));
        }
        Ok(set)
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<(), PrivilegeError> {
        if !self.eat(token) {
            return Err(self.expected(expected));
        }
        Ok(())
    }

    fn expected(&self, expected: &'static str) -> PrivilegeError {
        let rest = self.rest.trim_start().to_owned();
        PrivilegeError::Syntax { expected, rest }
    }

    fn set(&mut self, depth: usize) -> Result<Vec<WrittenPrivilege<'a>>, PrivilegeError> {
        if depth > MAX_NESTING {
            return Err(PrivilegeError::TooDeep);
        }
        let mut set = Vec::new();
        loop {
            self.expect("+", "a privilege such as +read")?;
            let is_name = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
            let end = self.rest.find(|c| !is_name(c)).unwrap_or(self.rest.len());
            let (name, rest) = self.rest.split_at(end);
            self.rest = rest;
            let mut with = None;
            if self.eat("with") {
                with = Some(self.braced_set(depth + 1)?);
            }
            set.push(WrittenPrivilege { name, with });
            if !self.eat(",") {
                return Ok(set);
            }
        }
    }

    fn braced_set(&mut self, depth: usize) -> Result<Vec<WrittenPrivilege<'a>>, PrivilegeError> {
        self.expect("{", "`{`")?;
        if self.eat("}") {
            return Ok(Vec::new());
        }
        let set = self.set(depth)?;
        self.expect("}", "a comma or `}`")?;
        Ok(set)
    }
}
