//! The threads that serve a sandbox.

use std::sync::mpsc;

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

/// Does `work` on a new thread, whose confinement ends with it.
pub(crate) fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let (sender, result) = mpsc::sync_channel(1);
    spawn(move || _ = sender.send(work()))?;
    let lost = |_| Error::refused("the agent ended before the program started");
    result.recv().map_err(lost)
}
