//! The variables of polymorphic contracts.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Attached, Blame, Mismatch};
use crate::capability::PrivilegeSet;
use crate::source::Span;
use crate::value::{Shared, Value};

static NEXT_SEAL: AtomicU64 = AtomicU64::new(0);

/// One variable of one call of a polymorphic function.
pub struct Seal {
    number: u64,
    span: Span,
    bound: Shared<PrivilegeSet>,
    /// On the side of the polymorphic function.
    function: Blame,
}

impl Seal {
    pub(super) fn new(span: Span, bound: &Shared<PrivilegeSet>, function: Blame) -> Seal {
        Seal {
            number: NEXT_SEAL.fetch_add(1, Ordering::Relaxed),
            span,
            bound: bound.clone(),
            function,
        }
    }

    /// Seals a capability that enters the function, and unseals one that leaves it.
    pub(super) fn cross(&self, value: &Value, sender: Blame) -> Option<Attached> {
        let Value::Capability(capability) = value else {
            return None;
        };
        // Only the caller's own side of this very boundary may put the seal on.
        if sender.is(&self.function.swap()) {
            return Some(Ok(capability
                .seal(self.number, &self.bound, self.function.within(self.span))
                .into()));
        }
        let unsealed = capability
            .unseal(self.number)
            .filter(|_| sender.is(&self.function));
        Some(unsealed.map(Value::from).ok_or_else(|| {
            Mismatch::Explained(format!(
                "{} leaves through `{}`, but did not come in through it",
                value.summary(),
                self.span.condensed()
            ))
        }))
    }
}
