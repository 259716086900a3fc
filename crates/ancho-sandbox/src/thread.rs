//! The threads that serve a sandbox.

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

/// Starts the name server, if the sandbox has one.
pub(crate) fn serve_names(agent: &Agent) -> Result<(), Error> {
    agent.setup().network.name_server().map_or(Ok(()), spawn)
}
