//! The text of scripts, and places in it.

/// One script's text. Sources, like the code parsed from them, live as long as the process.
pub struct Source {
    /// The path as the user would type it, or the name of a standard module.
    pub name: String,
    pub text: String,
    pub is_standard: bool,
}

/// A range of bytes in a source.
#[derive(Clone, Copy)]
pub struct Span {
    pub source: &'static Source,
    pub start: usize,
    pub end: usize,
}

impl Source {
    pub fn leak(name: String, text: String, is_standard: bool) -> &'static Source {
        Box::leak(Box::new(Source {
            name,
            text,
            is_standard,
        }))
    }

    pub fn span(&'static self, start: usize, end: usize) -> Span {
        Span {
            source: self,
            start,
            end,
        }
    }
}

impl Span {
    pub fn text(self) -> &'static str {
        &self.source.text[self.start..self.end]
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span {
            end: last.end,
            ..self
        }
    }

    /// The file and line, as `name:12`.
    pub fn place(self) -> String {
        let line = self.source.text[..self.start].matches('\n').count() + 1;
        format!("{}:{line}", self.source.name)
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Span) -> bool {
        std::ptr::eq(self.source, other.source)
            && (self.start, self.end) == (other.start, other.end)
    }
}
