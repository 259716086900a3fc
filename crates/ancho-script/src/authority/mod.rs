//! What a script hands over or asks for, read from its text alone.
//!
//! An ambient script is straight-line code, so one pass can follow each capability from where it
//! is opened to the calls that receive it.

mod terms;

use std::collections::{BTreeMap, BTreeSet};

use crate::module::{Import, Module};
use crate::syntax::*;
use terms::{contract, definitions, import_of, is_native_wallet, specs, terms};

/// What is known of a value without running anything.
#[derive(Clone, Default)]
struct Known {
    /// The capabilities that it may hold, in words.
    holds: Vec<String>,
    /// The wallets that it may hold, whose content can still grow.
    wallets: Vec<usize>,
    /// The text of a value that holds no authority.
    text: Option<String>,
    callee: Option<Callee>,
}

#[derive(Clone, Copy)]
enum Callee {
    Builtin(Name),
    Import(&'static Import),
}

struct Tracer {
    module: &'static Module,
    slots: BTreeMap<usize, Known>,
    wallets: Vec<Known>,
    report: String,
}

pub fn describe(module: &'static Module) -> String {
    let name = &module.source.name;
    if module.file.dialect == Dialect::Capability {
        let export = |provide: &Provide| {
            let (name, terms) = (provide.variable.name, provide.contract.span);
            format!(
                "  {name} : {}\n{}",
                terms.condensed(),
                definitions(module, terms)
            )
        };
        let exports: String = module.file.provides.iter().map(export).collect();
        return if exports.is_empty() {
            format!("{name} provides nothing\n")
        } else {
            format!("{name} provides\n{exports}")
        };
    }
    let mut tracer = Tracer {
        module,
        slots: BTreeMap::new(),
        wallets: Vec::new(),
        report: String::new(),
    };
    tracer.block(&module.file.body);
    if tracer.report.is_empty() {
        format!("{name} hands over no authority\n")
    } else {
        tracer.report
    }
}

fn add_new<T: Ord + Clone>(all: &mut Vec<T>, more: &[T]) {
    let mut known: BTreeSet<&T> = all.iter().collect();
    let new = more.iter().filter(|item| known.insert(item));
    let new: Vec<T> = new.cloned().collect();
    all.extend(new);
}

impl Known {
    fn holding(what: impl Into<String>) -> Known {
        Known {
            holds: vec![what.into()],
            ..Known::default()
        }
    }

    fn union<'a>(parts: impl IntoIterator<Item = &'a Known>) -> Known {
        let mut all = Known::default();
        for part in parts {
            add_new(&mut all.holds, &part.holds);
            add_new(&mut all.wallets, &part.wallets);
        }
        all
    }
}

impl Tracer {
    fn block(&mut self, block: &Block) -> Known {
        let mut last = Known::default();
        for statement in &block.statements {
            last = match statement {
                Statement::Evaluate(expression) => self.expression(expression),
                Statement::Define(definition) => {
                    let value = self.expression(&definition.value);
                    for variable in &definition.variables {
                        if let Place::Local(slot) = variable.place {
                            self.slots.insert(slot, value.clone());
                        }
                    }
                    Known::default()
                }
            };
        }
        last
    }

    fn expression(&mut self, expression: &Expression) -> Known {
        match &expression.form {
            Form::Variable(variable) => self.variable(variable),
            Form::List(items) => Known::union(
                &items
                    .iter()
                    .map(|item| self.expression(item))
                    .collect::<Vec<_>>(),
            ),
            Form::Block(block) => self.block(block),
            Form::Call(call) => self.call(call, expression),
            _ => Known {
                text: Some(expression.span.condensed()),
                ..Known::default()
            },
        }
    }

    fn variable(&self, variable: &Variable) -> Known {
        match variable.place {
            Place::Local(slot) => self.slots.get(&slot).cloned().unwrap_or_default(),
            Place::Global(_) => Known {
                callee: import_of(self.module, variable).map(Callee::Import),
                ..Known::default()
            },
            Place::Builtin(builtin) => match builtin.name {
                "cwd" => Known::holding("the working directory"),
                "stdin" => Known::holding("standard input"),
                "stdout" => Known::holding("standard output"),
                "stderr" => Known::holding("standard error"),
                "pipe-factory" => Known::holding("the pipe factory"),
                "socket-factory" => Known::holding("the network"),
                name => {
                    let opener = matches!(name, "open-dir" | "open-file")
                        .then(|| format!("`{name}`, which opens whatever you can"));
                    let system = (name == "system-wallet").then(|| "`system-wallet`".to_owned());
                    Known {
                        holds: opener.into_iter().chain(system).collect(),
                        callee: Some(Callee::Builtin(name)),
                        ..Known::default()
                    }
                }
            },
            _ => Known::default(),
        }
    }

    fn call(&mut self, call: &Call, whole: &Expression) -> Known {
        let function = self.expression(&call.function);
        let arguments: Vec<Known> = call
            .arguments
            .iter()
            .map(|(_, value)| self.expression(value))
            .collect();
        if let Some(Callee::Builtin(name)) = function.callee {
            return self.builtin(name, &arguments, whole);
        }
        if matches!(
            call.function.form,
            Form::Variable(Variable {
                place: Place::Builtin(_),
                ..
            })
        ) {
            return function;
        }
        let import = match function.callee {
            Some(Callee::Import(import)) => Some(import),
            _ => None,
        };
        let specs = specs(call, import);
        self.hand_over(call, import, &arguments, &specs);
        // The callee may return whatever it was given, or put that in any wallet that it was given.
        let given = Known::union(arguments.iter().chain([&function]));
        let through = format!(", through `{}`", call.function.span.condensed());
        let derive = |held: &String| {
            if held.contains(", through `") {
                held.clone()
            } else {
                format!("{held}{through}")
            }
        };
        let derived = Known {
            holds: given.holds.iter().map(derive).collect(),
            ..given
        };
        let open = arguments
            .iter()
            .zip(specs)
            .filter(|(_, spec)| !import.zip(*spec).is_some_and(is_native_wallet));
        self.fill(
            &Known::union(open.map(|(value, _)| value)).wallets,
            &derived,
        );
        derived
    }

    fn builtin(&mut self, name: Name, arguments: &[Known], whole: &Expression) -> Known {
        let path = || {
            arguments
                .first()
                .and_then(|path| path.text.as_deref())
                .unwrap_or("at a computed path")
        };
        match name {
            "open-dir" => Known::holding(format!("the directory {}", path())),
            "open-file" => Known::holding(format!("the file {}", path())),
            "create-pipe" => Known::holding("a pipe"),
            "create-wallet" | "system-wallet" => {
                self.wallets.push(if name == "create-wallet" {
                    Known::default()
                } else {
                    Known::holding("the system's programs, read-only")
                });
                Known {
                    wallets: vec![self.wallets.len() - 1],
                    ..Known::default()
                }
            }
            "put" => {
                self.fill(
                    &Known::union(arguments.first()).wallets,
                    &Known::union(arguments.get(2)),
                );
                Known::default()
            }
            "list" | "get" => Known::union(arguments),
            _ => Known {
                text: Some(whole.span.condensed()),
                ..Known::default()
            },
        }
    }

    fn fill(&mut self, wallets: &[usize], content: &Known) {
        for &wallet in wallets {
            self.wallets[wallet] = Known::union([&self.wallets[wallet], content]);
        }
    }

    /// The authority in `value`, in words.
    fn words(&self, value: &Known) -> Vec<String> {
        let (mut inside, mut next) = (
            Known {
                holds: Vec::new(),
                ..value.clone()
            },
            0,
        );
        while let Some(&wallet) = inside.wallets.get(next) {
            inside = Known::union([&inside, &self.wallets[wallet]]);
            next += 1;
        }
        let wallet = match inside.holds.join("; ") {
            content if content.is_empty() => "an empty wallet".to_owned(),
            content => format!("a wallet with {content}"),
        };
        value
            .holds
            .iter()
            .cloned()
            .chain((next > 0).then_some(wallet))
            .collect()
    }

    fn hand_over(
        &mut self,
        call: &Call,
        import: Option<&Import>,
        arguments: &[Known],
        specs: &[Option<&Spec>],
    ) {
        let mut lines = String::new();
        for (value, spec) in arguments.iter().zip(specs) {
            let words = self.words(value);
            if !words.is_empty() {
                lines += &format!(
                    "  {}\n      as {}",
                    words.join(", and "),
                    terms(import, *spec)
                );
            }
        }
        if let Some(Form::Forall(forall)) = import
            .map(|import| &contract(import).form)
            .filter(|_| !lines.is_empty())
        {
            forall
                .bounds
                .iter()
                .for_each(|(bound, _)| lines += &format!("  sealed by {}\n", bound.condensed()));
        }
        if !lines.is_empty() {
            let (span, owner) = (
                call.function.span,
                import.map(|import| format!(" of {}", import.supplier.source.name)),
            );
            self.report += &format!(
                "{}:{}: `{}`{} gets\n{lines}",
                span.source.name,
                span.line(),
                span.condensed(),
                owner.unwrap_or_default()
            );
        }
    }
}
