//! Keeping quiet about the files that a profile leaves out on purpose.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ancho_policy::{Authority, Pattern, Rights};

use super::{Access, Act, Answer, Approver, Denial, Flag, Observer, Obstacle};

/// Files that tools look for on every run, and that are not meant to be granted.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Hidden(Arc<Authority>);

/// An observer or an approver that is spared what is hidden.
struct Spared<T: ?Sized> {
    hidden: Hidden,
    inner: Arc<T>,
}

impl Hidden {
    /// What `patterns` match.
    pub fn new(patterns: &[Pattern]) -> Hidden {
        let mut authority = Authority::default();
        for pattern in patterns {
            authority.deny(pattern);
        }
        Hidden(Arc::new(authority))
    }

    /// `inner`, to which a denied read of a hidden file comes with [`Obstacle::Hidden`].
    pub fn observer(&self, inner: Arc<dyn Observer>) -> Arc<dyn Observer> {
        let hidden = self.clone();
        Arc::new(Spared { hidden, inner })
    }

    /// `inner`, which is not asked about reading a hidden file.
    pub fn approver(&self, inner: Arc<dyn Approver>) -> Arc<dyn Approver> {
        let hidden = self.clone();
        Arc::new(Spared { hidden, inner })
    }

    /// A program that tries to change such a file may well need to, so that is not kept quiet.
    fn covers(&self, access: &Access) -> bool {
        matches!(&access.act, Act::File { path, rights }
            if Rights::READ_ONLY.contains(*rights) && self.0.at(path).is_denied())
    }
}

impl Observer for Spared<dyn Observer> {
    fn denied(&self, denial: &Denial) {
        if self.hidden.covers(&denial.access) {
            let access = denial.access.clone();
            self.inner
                .denied(&Denial::new(access, Err(Obstacle::Hidden)));
        } else {
            self.inner.denied(denial);
        }
    }

    fn wants_allowed(&self) -> bool {
        self.inner.wants_allowed()
    }

    fn allowed(&self, access: &Access) {
        self.inner.allowed(access);
    }
}

impl Approver for Spared<dyn Approver> {
    fn approve(&self, access: &Access, flag: &Flag) -> Answer {
        if self.hidden.covers(access) {
            return Answer::No;
        }
        self.inner.approve(access, flag)
    }

    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.inner.terminal()
    }
}
