//! The threads that serve a sandbox.

use std::sync::Arc;

use ancho_agent::Agent;
use ancho_sys::signal::SignalSet;

use crate::Error;

const STACK_SIZE: usize = 256 * 1024;

/// Starts a thread that takes none of the process's signals.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let mask = SignalSet::ALL.set_mask();
    let spawned = std::thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(work);
    mask.set_mask();
    spawned
        .map(drop)
        .map_err(|cause| Error::cannot("start a thread", cause))
}

/// Starts the first thread of a view's agent.
pub(crate) fn serve(agent: &Arc<Agent>) -> Result<(), Error> {
    let agent = Arc::clone(agent);
    spawn(move || {
        // A privileged agent must never serve.
        if ancho_sys::privilege::drop_capabilities().is_ok() {
            agent.serve();
        }
    })
}

/// Starts the name server, if the sandbox has one. It has one thread until its first query.
pub(crate) fn serve_names(agent: &Arc<Agent>) -> Result<(), Error> {
    let Some(first_query) = agent.first_query() else {
        return Ok(());
    };
    let mut servers = agent.name_servers().into_iter();
    spawn(move || {
        if let Some(own) = servers.next().filter(|_| first_query()) {
            // One thread answers every datagram, should no more be had.
            let _ = servers.rev().try_for_each(spawn);
            own();
        }
    })
}
