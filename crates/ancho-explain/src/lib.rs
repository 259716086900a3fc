//! Tells people what a sandbox was allowed and denied, and what it holds.
//!
//! Nothing here enforces anything. Only an [`Approver`](watch::Approver) can change a decision.
//!
//! Use these modules through `ancho-sandbox`, whose `Command` takes observers and an approver.

pub mod inspect;
mod plan;
pub mod watch;

pub use plan::PlanText;

/// Locks a mutex whose content is sound even after a panic, such as one in an observer.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
