//! The process that checks a sandbox's names and requests, and holds its secrets.
//!
//! A policy needs it if it grants a name on port 443 or 80, has `http` rules, secrets or a SOCKS
//! server, or grants a name while `https_proxy` or `http_proxy` is set. It is the launcher's own
//! program, executed again, so a program that uses `ancho-sandbox` starts like this:
//!
//! ```
//! ancho_proxy::serve_if_asked();
//! ```
//!
//! Without that call, such a policy is refused.

// Read `connection.rs` first, then `exchange.rs`.
mod authority;
mod confine;
mod connection;
mod dial;
mod exchange;
#[cfg(fuzzing)]
pub mod fuzzing;
mod opening;
mod proxy;
mod refusal;
mod relay;
mod request;
mod response;
mod scrub;
mod secrets;
mod stores;
mod stream;
mod tunnel;
mod uploads;
mod verify;
mod websocket;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_proxy_link::{IS_BUILT_IN, PROCESS_NAME};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// If this process was started to be a sandbox's proxy, does that job and exits. Otherwise lets
/// this program's sandboxes have one. Call it first in `main`.
pub fn serve_if_asked() {
    if std::env::args_os()
        .next()
        .is_none_or(|name| name != PROCESS_NAME)
    {
        IS_BUILT_IN.store(true, SeqCst);
        return;
    }
    // The name alone must not turn a program against its user.
    let peer = rustix::net::sockopt::socket_peercred(rustix::stdio::stdin());
    let is_from_parent = peer.is_ok_and(|peer| Some(peer.pid) == rustix::process::getppid());
    if !is_from_parent || ancho_sys::process::is_privileged_image() {
        eprintln!("error: only ancho starts {PROCESS_NAME}\n  help: use ancho run --connect");
        ancho_sys::process::exit(125);
    }
    ancho_sys::process::exit(proxy::main().is_err().into())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
