//! `--ask`: pausing on a denial to ask the person at the terminal.
//!
//! The program never holds that terminal. It gets a pty of its own, and ancho carries bytes
//! between the two, but not while a question is open. So the program can neither read the answer
//! nor draw over the question.

mod prompt;
mod relay;
mod terminal;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use ancho_policy::Policy;
use ancho_sandbox::watch::{Access, Answer, Approver, Flag, Hidden};
use ancho_sandbox::{Command, Report};

use self::relay::Relay;
use crate::failure::Failure;
use crate::policy_text::PolicyText;
use crate::util::lock;

/// Past this many different answers, nothing more is asked.
const MOST_ANSWERS: usize = 1000;

pub struct Asker {
    relay: Relay,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    given: BTreeMap<Flag, Answer>,
    /// Whether the person has ended the input, and so refused all that is to come.
    are_closed: bool,
}

impl Asker {
    /// Takes the terminal, which `policy` is made to deny.
    pub fn open(policy: &mut Policy) -> Result<Arc<Asker>, Failure> {
        let relay = Relay::start(policy).map_err(|cause| {
            Failure::new(format!("cannot ask on a terminal: {cause}"))
                .with_help("run it from a terminal, or use --explain or --log instead")
        })?;
        let answers = Mutex::default();
        Ok(Arc::new(Asker { relay, answers }))
    }

    pub fn attach(self: &Arc<Asker>, command: Command, hidden: &Hidden) -> Command {
        self.relay
            .attach(command)
            .ask(hidden.approver(self.clone()))
    }

    /// Passes on the last of the output, and has `report` say so if some is lost.
    pub fn deliver_output(&self, report: &mut Report) {
        self.relay.deliver_output(report);
    }

    /// Gives the terminal back, and returns the answers as a policy.
    pub fn finish(&self) -> String {
        self.relay.finish();
        let given = std::mem::take(&mut lock(&self.answers).given);
        if given.is_empty() {
            return String::new();
        }
        let with = |wanted| given.iter().filter(move |(_, answer)| **answer == wanted);
        let mut policy = PolicyText::new(None);
        let always = with(Answer::Always).map(|(flag, _)| flag.clone());
        for flag in Flag::fewest(always) {
            policy.flag(&flag);
        }
        for (flag, _) in with(Answer::No) {
            match flag {
                // A deny of anything else would take away more than was refused.
                Flag::Read(path) if path.is_file() && !is_glob(&path.to_string_lossy()) => {
                    if let Some(named) = policy.path(path) {
                        policy.add("deny", &named);
                    }
                }
                _ => policy.note(format!("never: {flag}")),
            }
        }
        for (flag, _) in with(Answer::Once) {
            policy.note(format!("once: {flag}"));
        }
        format!("ancho: your answers as a policy, to save in a file and pass with -p:\n{policy}")
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

impl Approver for Asker {
    fn approve(&self, access: &Access, flag: &Flag) -> Answer {
        let mut answers = lock(&self.answers);
        if answers.are_closed
            || prompt::is_dying(access.process)
            || answers.given.len() >= MOST_ANSWERS
            || answers.given.get(flag) == Some(&Answer::No)
        {
            return Answer::No;
        }
        match prompt::ask(self.relay.terminal(), access, flag) {
            Some(answer) => {
                answers.given.insert(flag.clone(), answer);
                answer
            }
            None => {
                answers.are_closed = !prompt::is_dying(access.process);
                Answer::No
            }
        }
    }

    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        Some(self.relay.terminal().lend())
    }
}
