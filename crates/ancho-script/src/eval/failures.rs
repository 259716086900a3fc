//! Makes sure that no failure is lost: reports those that a script discards, and refuses one as a
//! condition.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use super::Interpreter;
use crate::fault::{Fault, Result, say};
use crate::object::lock;
use crate::value::{Cause, Discarded, Failure, Severity, Value, take_discarded};

/// The failures of one run, on all of its threads.
#[derive(Default)]
pub struct Failures {
    /// Those that something may still hold when the script ends.
    live: Vec<Weak<Failure>>,
    /// What has been printed, so that a loop says it once.
    reported: HashSet<String>,
    /// Whether the script must not exit with 0.
    has_failed: bool,
}

impl Failures {
    fn watch(&mut self, failure: &Arc<Failure>) {
        if self.live.len() == self.live.capacity() {
            self.live.retain(|failure| failure.strong_count() > 0);
            self.live.reserve(self.live.len());
        }
        self.live.push(Arc::downgrade(failure));
    }
}

impl Interpreter {
    /// A failure of the call in progress.
    pub fn failure(&self, cause: Cause, origin: String, severity: Severity) -> Arc<Failure> {
        let failure = Arc::new(Failure::new(cause, origin, self.site, severity));
        lock(&self.failures).watch(&failure);
        failure
    }

    /// A function that returns a failure leaves it to its caller, even if it has examined it.
    pub(super) fn hand_to_caller(&self, result: &Value) {
        let (Value::SysError(failure) | Value::Status(_, failure)) = result else {
            return;
        };
        if self.is_ambient && self.depth == 1 {
            failure.renew(Severity::Fails);
        } else {
            failure.renew(Severity::Silent);
        }
    }

    /// Reports what this thread has discarded. Fails if that stops the script.
    pub fn report_discarded(&self) -> Result<()> {
        for discarded in take_discarded() {
            let report = report(&discarded);
            let text = match discarded.severity {
                Severity::Stops => {
                    let errno = match discarded.cause {
                        Cause::Errno(errno) => Some(errno),
                        Cause::Status(_) => None,
                    };
                    return Err(Fault::Discarded(errno, Box::new(report)));
                }
                Severity::Fails => {
                    lock(&self.failures).has_failed = true;
                    report.render()
                }
                Severity::Warns | Severity::Silent => report.warning().render(),
            };
            if lock(&self.failures).reported.insert(text.clone()) {
                say(&format!("{text}\n"));
            }
        }
        Ok(())
    }

    /// Reports the failures that are still unexamined at the end. Tells whether the script has failed.
    pub(super) fn report_remaining(&self) -> Result<bool> {
        let live = std::mem::take(&mut lock(&self.failures).live);
        for failure in live.iter().filter_map(Weak::upgrade) {
            failure.discard();
        }
        self.report_discarded()?;
        Ok(lock(&self.failures).has_failed)
    }
}

fn report(discarded: &Discarded) -> Fault {
    let mut report = Fault::new(&discarded.message);
    if let Some(site) = discarded.site {
        report = report.at(site);
    }
    let test = match (discarded.cause, discarded.severity) {
        (Cause::Status(_), Severity::Fails) => "compare the status with 0",
        _ => "test the result with `sys-error?`",
    };
    report.help(format!(
        "nothing handles this failure: {test}, or pass it to `ignore`"
    ))
}

/// Whether `value` counts as true. A sys-error or an exit status would always, so it is refused.
pub fn truth(value: &Value) -> Result<bool> {
    match value {
        Value::SysError(_) => Err(not_a_condition(value.summary())
            .help("write `sys-error?(result)` to test for a failure, or `not sys-error?(result)`")),
        Value::Status(..) => Err(not_a_condition("an exit status".to_owned())
            .help("write `status == 0` to test for success, or `status != 0`")),
        _ => Ok(value.is_true()),
    }
}

/// Whether the test of an `if` or a `while` holds. Every number is refused too, since 0 is not false.
pub(super) fn condition(value: &Value) -> Result<bool> {
    if matches!(value, Value::Integer(_) | Value::Float(_)) {
        return Err(not_a_condition(format!("the number {}", value.summary()))
            .help("write `n == 0` or `n != 0`, or `number?(n)` if it may be false"));
    }
    truth(value)
}

fn not_a_condition(what: String) -> Fault {
    Fault::new(format!("{what} cannot be a condition"))
}
