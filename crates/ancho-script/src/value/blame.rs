//! Which script is at fault if a value breaks a contract.

use crate::fault::Fault;
use crate::load::Import;
use crate::source::Span;
use crate::syntax::Name;

#[derive(Clone, Copy)]
pub struct Blame {
    import: &'static Import,
    /// Whether the value comes from the importer, as an argument does.
    from_user: bool,
    /// The part of the contract that the value crosses.
    pub span: Span,
}

impl Blame {
    pub fn new(import: &'static Import) -> Blame {
        let span = import.provide().contract.span;
        Blame {
            import,
            from_user: false,
            span,
        }
    }

    pub fn export(&self) -> Name {
        self.import.provide().variable.span.text()
    }

    /// Whether the contract is that of a standard module's export.
    pub fn is_standard(&self) -> bool {
        self.import.supplier.source.is_standard
    }

    /// The blame of whoever receives the value.
    pub fn swap(self) -> Blame {
        Blame {
            from_user: !self.from_user,
            ..self
        }
    }

    /// Points at a part of the contract, unless that would leave the user's text for a standard module's.
    pub fn within(self, span: Span) -> Blame {
        if span.source.is_standard && !self.span.source.is_standard {
            self
        } else {
            Blame { span, ..self }
        }
    }

    pub fn is(&self, other: &Blame) -> bool {
        std::ptr::eq(self.import, other.import) && self.from_user == other.from_user
    }

    /// The violation that this party committed.
    pub fn violation(self, what: impl AsRef<str>) -> Fault {
        let export = self.export();
        let party = if self.from_user {
            format!("{}, which uses `{export}`", self.import.span.source.name)
        } else {
            let supplier = &self.import.supplier.source.name;
            format!("{supplier}, which provides `{export}`")
        };
        Fault::new(format!("contract violation: {}", what.as_ref()))
            .contract(self.span, format!("in the contract of `{export}`"))
            .footer("blaming", party)
    }
}
