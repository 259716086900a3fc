//! The errors that stop a script, and how they are printed.

use std::io::Write;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use rustix::io::Errno;

use crate::source::Span;

pub type Result<T> = std::result::Result<T, Fault>;

/// How many enclosing calls an error shows.
const SHOWN_CALLERS: usize = 3;
/// The longest name that gets a suggestion. Edit distance takes quadratic time.
const LONGEST_SUGGESTED: usize = 64;

pub enum Fault {
    /// A failed system call. The call of the builtin turns it into a sys-error value.
    System(Errno),
    /// `exit(status)`.
    Exit(u8),
    Errors(Vec<Diagnostic>),
    /// A discarded sys-error, with the error that reports it. That is complete, and gains no callers.
    Discarded(Option<Errno>, Box<Fault>),
}

#[derive(Default)]
pub struct Diagnostic {
    message: String,
    /// The place of the error, then the calls that led there.
    trace: Vec<Span>,
    contract: Option<(Span, String)>,
    footers: Vec<(&'static str, String)>,
    is_warning: bool,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Fault {
        let message = message.into();
        Fault::Errors(vec![Diagnostic {
            message,
            ..Diagnostic::default()
        }])
    }

    /// One fault that shows all of `faults`.
    pub fn all(faults: Vec<Fault>) -> Fault {
        let diagnostics = faults.into_iter().flat_map(|fault| match fault {
            Fault::Errors(diagnostics) => diagnostics,
            _ => Vec::new(),
        });
        Fault::Errors(diagnostics.collect())
    }

    fn amend(mut self, change: impl FnOnce(&mut Diagnostic)) -> Fault {
        if let Fault::Errors(diagnostics) = &mut self
            && let Some(first) = diagnostics.first_mut()
        {
            change(first);
        }
        self
    }

    /// Places the error, or adds a caller to one that has its place. Standard modules are passed
    /// over, so that an error points at the user's own call.
    pub fn at(self, span: Span) -> Fault {
        self.amend(|Diagnostic { trace, .. }| {
            if !span.source.is_standard && trace.len() <= SHOWN_CALLERS && !trace.contains(&span) {
                trace.push(span);
            }
        })
    }

    pub fn contract(self, span: Span, label: String) -> Fault {
        self.amend(|diagnostic| diagnostic.contract = Some((span, label)))
    }

    pub fn warning(self) -> Fault {
        self.amend(|diagnostic| diagnostic.is_warning = true)
    }

    pub fn footer(self, kind: &'static str, text: impl Into<String>) -> Fault {
        self.amend(|diagnostic| diagnostic.footers.push((kind, text.into())))
    }

    pub fn help(self, text: impl Into<String>) -> Fault {
        self.footer("help", text)
    }

    /// Adds the closest of `known` to `wrong` as a suggestion, if any is close.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Fault {
        let known = known
            .into_iter()
            .filter(|name| name.len() <= LONGEST_SUGGESTED);
        match ancho_errors::text::nearest(wrong, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    pub fn render(&self) -> String {
        match self {
            Fault::System(errno) => format!("error: {}", describe(*errno)),
            Fault::Exit(status) => format!("error: the script exited with status {status}"),
            Fault::Discarded(_, report) => report.render(),
            Fault::Errors(diagnostics) => {
                let rendered: Vec<String> = diagnostics.iter().map(Diagnostic::render).collect();
                rendered.join("\n\n")
            }
        }
    }
}

impl Diagnostic {
    fn render(&self) -> String {
        let snippet = |span: Span| Snippet::source(&span.source.text).path(&span.source.name);
        let place = self.trace.first().map(|span| {
            snippet(*span).annotation(AnnotationKind::Primary.span(span.start..span.end))
        });
        let contract = self.contract.as_ref().map(|(span, label)| {
            snippet(*span).annotation(
                AnnotationKind::Context
                    .span(span.start..span.end)
                    .label(label),
            )
        });
        let level = if self.is_warning {
            Level::WARNING
        } else {
            Level::ERROR
        };
        let title = level.primary_title(&self.message);
        let report = [title.elements(place.into_iter().chain(contract))];
        let mut text = Renderer::plain().render(&report);
        for caller in self.trace.iter().skip(1) {
            text += &format!("\n  called from: {}", caller.place());
        }
        for (kind, footer) in &self.footers {
            text += &format!("\n  {kind}: {footer}");
        }
        text
    }
}

/// Writes to standard error, which may be closed.
pub fn say(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

/// The system's message for `errno`, without its number.
pub fn describe(errno: Errno) -> String {
    let text = errno.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Fault {
        Fault::System(errno)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Fault {
        Fault::System(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}
