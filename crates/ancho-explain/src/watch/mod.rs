//! Watching what a sandbox is allowed and denied.
//!
//! The agent makes every call of a watched sandbox that names a file or an address, whatever the
//! engine, so such calls are slower.

mod access;
mod calls;
mod events;
mod explanation;
mod flag;
mod hidden;
#[doc(hidden)]
pub mod json;
mod remedy;
mod replan;
mod secrets;
mod suspicion;
#[doc(hidden)]
pub mod text;
mod watcher;

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ancho_agent::Hooks;
use ancho_plan::requests::Requests;
use ancho_plan::{Plan, Traps};
use ancho_policy::Network;

pub use self::access::{Access, Act, Denial};
pub use self::explanation::Explanation;
pub use self::flag::Flag;
pub use self::hidden::Hidden;
pub use self::remedy::Obstacle;
use self::replan::Replanner;
pub use self::secrets::secret_at;
use self::watcher::Watcher;

/// What is told of a sandbox's calls, on the agent's threads, while the caller waits. Those
/// threads are confined: open beforehand what you need.
pub trait Observer: Send + Sync {
    /// The sandbox was denied something.
    fn denied(&self, denial: &Denial);

    /// Whether [`Observer::allowed`] is to be called, which costs time.
    fn wants_allowed(&self) -> bool {
        false
    }

    /// The sandbox was allowed something.
    fn allowed(&self, _access: &Access) {}
}

/// What is asked, one question at a time, before a denial that a flag would lift.
pub trait Approver: Send + Sync {
    /// Decides whether the sandbox gets `flag`, which names no symbolic link, for `access`.
    fn approve(&self, access: &Access, flag: &Flag) -> Answer;

    /// What the sandbox gets when it opens `/dev/tty`, so that it cannot reach the terminal on
    /// which the questions are put.
    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// What an [`Approver`] decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The denial stands.
    No,
    /// The flag holds for this one call.
    Once,
    /// The flag holds for the rest of the run.
    Always,
}

/// All who watch one command.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Audience {
    pub observers: Vec<Arc<dyn Observer>>,
    pub approver: Option<Arc<dyn Approver>>,
    /// What sees each change on the overlays of `--review`, also from a nested sandbox.
    pub overlays: Option<Arc<dyn Hooks>>,
}

impl Audience {
    /// Whether someone may widen the policy.
    pub fn asks(&self) -> bool {
        self.approver.is_some()
    }

    /// Whether nobody watches.
    pub fn is_empty(&self) -> bool {
        self.observers.is_empty() && !self.asks()
    }

    /// Why the agent must see even the calls that the grants allow, if it must.
    pub fn obstacle(&self) -> Option<&'static str> {
        let wants_all = self.observers.iter().any(|it| it.wants_allowed());
        wants_all.then_some("what is allowed is logged too; --denials-only would leave that out")
    }

    /// The traps that show it the calls of a sandbox with this `network`.
    pub fn traps(&self, network: &Network) -> Traps {
        if self.is_empty() {
            return Traps::empty();
        }
        // Sockets can be made whatever is granted, so that their addresses come to light.
        let mut traps = Traps::PATHS | Traps::REFUSALS | Traps::INTERNET | Traps::NAMES;
        if self.asks() {
            traps |= Traps::IMAGE | Traps::APPEND | Traps::INTERFACES | Traps::ABSTRACT;
            traps.set(Traps::SOCKET_FILTER, network.filter.is_some());
        } else if !network.uses_internet() {
            // The agent's own filter keeps such a socket from receiving. The policy's might not.
            if network.filter.is_some() {
                return Traps::PATHS | Traps::REFUSALS;
            }
            traps |= Traps::SOCKET_FILTER;
        }
        traps
    }

    /// The agent's hooks for the sandbox of `plan`, which was made from `requests`.
    pub fn hooks(&self, requests: &Requests, plan: &Plan) -> Arc<dyn Hooks> {
        Arc::new(Watcher::new(
            self.clone(),
            Replanner::new(requests, plan),
            plan.traps(),
        ))
    }
}

impl fmt::Debug for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audience").finish_non_exhaustive()
    }
}
