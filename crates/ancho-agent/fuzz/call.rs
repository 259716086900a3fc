//! The entry point of the `call` fuzz target. The caller is a thread of this process, and its
//! arguments are decoded and never acted on.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, mpsc};

use ancho_policy::Authority;
use ancho_sys::confined::Confined;
use ancho_sys::notify::{Listener, Notification};
use ancho_sys::seccomp::{Action, Filter, Rule, Threads};
use ancho_sys::{Errno, Sysno};

use super::address::Address;
use super::send::{Header, Message};
use crate::call::Call;
use crate::handlers::{exec, open};
use crate::intercept::Link;
use crate::{Agent, Family, Namespace, Setup, Supervisor, Table, Traps};

/// A word of the input whose upper bytes are these points into the input.
const POINTER: &[u8] = b"at----";

/// An agent that grants nothing, and a call that waits for it for ever.
static WAITING: LazyLock<(Arc<Agent>, Notification)> = LazyLock::new(|| {
    let listener = listen_to_new_thread();
    let notification = listener.receive().unwrap();
    let setup = Setup {
        table: Table::new(Traps::empty()),
        authority: Authority::default().into(),
        namespace: Namespace::default().into(),
        watch: None,
        network: Default::default(),
        supervisor: Supervisor::new(|_| Err(Errno::PERM)),
        outer_view: None,
        entries: Default::default(),
        inherited: Vec::new(),
    };
    let confined = Confined {
        listener,
        is_beneath_listener: false,
        root: None,
    };
    let family = Family::of(rustix::process::getpid());
    (Agent::new(setup, family, confined), notification)
});

fn listen_to_new_thread() -> Listener {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let rule = Rule {
            call: Sysno::getppid,
            conditions: &[],
            action: Action::Notify,
        };
        let filter = Filter::compile(&[rule], Action::Allow);
        sender
            .send(filter.install_with_listener(Threads::Calling))
            .unwrap();
        rustix::process::getppid()
    });
    receiver.recv().unwrap().unwrap().into()
}

/// The first byte of `input` chooses a structure, the next two give its size, and the rest is the
/// caller's memory.
pub fn fuzz(input: &[u8]) {
    let [kind, low, high, given @ ..] = input else {
        return;
    };
    let memory = relocated(given);
    let start = memory.as_ptr().addr() as u64;
    let size = u16::from_le_bytes([*low, *high]).into();
    let (agent, notification) = &*WAITING;
    let call = Call {
        agent,
        thread: notification.thread,
        number: Sysno::openat2,
        // The null path stops `openat2` once it has decoded the rest.
        args: [0, 0, start, size, 0, 0],
        ruling: Default::default(),
        trail: Default::default(),
        link: RefCell::new(Link::Notified(notification.id)),
    };
    match kind {
        b'a' => drop(call.read_address(start, size).map(check_address)),
        b'm' => drop(read_message(&call, start, size as usize)),
        b'o' => assert!(open::openat2(&call).is_err()),
        b'p' => drop(call.path(2)),
        b'v' => drop(exec::read_pointers(&call, start)),
        // With no name server in its setup, the agent looks nothing up.
        b'q' => drop(agent.answer(given)),
        _ => {}
    }
}

/// `given` with its pointers made real, and zeros after it.
fn relocated(given: &[u8]) -> Vec<u8> {
    let mut memory = [given, &[0; 1 << 16]].concat();
    let start = memory.as_ptr().addr();
    for word in memory[..given.len()].as_chunks_mut::<8>().0 {
        if word.ends_with(POINTER) {
            *word = (start + usize::from(u16::from_le_bytes([word[0], word[1]]))).to_ne_bytes();
        }
    }
    memory
}

/// The kernel must be handed the very address that was decided on.
fn check_address(address: Address) {
    let mut bytes = address.bytes();
    // A path that fills `sun_path` is never handed over as it stands.
    bytes.truncate(size_of::<libc::sockaddr_un>());
    assert_eq!(Address::parse(&bytes), Ok(address));
}

fn read_message(call: &Call, start: u64, skip: usize) -> crate::Result<()> {
    const LIMIT: usize = 4096;
    let message = Message::read(call, &Header::read(call, start)?)?;
    assert!(message.data(call, skip, LIMIT)?.len() <= LIMIT);
    Ok(())
}
