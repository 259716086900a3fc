//! Carries the message of a compartment's panic to its host.

use std::any::Any;

use super::Channel;

/// The first byte of an answer that holds the function's reply.
pub(super) const REPLY: u8 = 0;
/// The first byte of an answer that holds the text of a panic.
pub(super) const PANIC: u8 = 1;
/// The most bytes in such an answer.
pub(super) const LONGEST_PANIC: usize = 1024;

pub(super) fn send(host: &Channel, payload: &dyn Any) {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(payload.downcast_ref::<&str>().copied());
    let mut answer = [&[PANIC], text.unwrap_or("with no message").as_bytes()].concat();
    answer.truncate(LONGEST_PANIC);
    let _ = host.send(&answer, &[]);
}

/// Where panics abort, nothing can catch one, so the panic hook sends it.
pub(super) fn send_if_aborting(host: &'static Channel) {
    if cfg!(panic = "abort") {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print(panic);
            send(host, panic.payload());
        }));
    }
}
