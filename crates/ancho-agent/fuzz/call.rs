//! The entry point of the `call` fuzz target. The caller is a thread of this process, and its
//! arguments are decoded and never acted on.

use std::sync::{Arc, LazyLock, mpsc};

use ancho_sys::Sysno;
use ancho_sys::notify::{Listener, Notification};
use ancho_sys::seccomp::{Action, Filter, Rule, Threads};

use super::address::Address;
use super::send::{Message, MessageHeader};
use crate::files::open;
use crate::fs::{FileSystem, Files};
use crate::intercept::{Interceptor, Wait};
use crate::syscalls::{Ruled, Trapped, Treatment};
use crate::{Audit, Caller, Family, Table, Traps, Tree};

/// A word of the input whose upper bytes are these points into the input.
const POINTER: &[u8] = b"at----";

/// A call that waits for ever.
static WAITING: LazyLock<(Arc<Interceptor>, Notification)> = LazyLock::new(|| {
    let listener = listen_to_new_thread();
    let notification = listener.receive().unwrap();
    let family = Family::of(rustix::process::getpid());
    (
        Interceptor::new(Table::new(Traps::empty()), listener, None, family, None),
        notification,
    )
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
    let (interceptor, notification) = &*WAITING;
    let caller = Caller {
        interceptor: Arc::clone(interceptor),
        thread: notification.thread,
        trapped: Trapped {
            call: Sysno::openat2,
            treatment: Treatment::Allow,
            ruled: Ruled::No,
        },
        // The null path stops `openat2` once it has decoded the rest.
        args: [0, 0, start, size, 0, 0],
        instruction: 0,
        number: Sysno::openat2,
        is_debugged: false.into(),
        wait: Wait::Notified(notification.id).into(),
    };
    let (tree, system) = (Tree::default(), FileSystem::default());
    let audit = Audit::new(&caller, &[], false);
    let files = Files::new(&audit, &tree, &system);
    match kind {
        b'a' => drop(Address::read(&caller, start, size).map(|read| read.map(check_address))),
        b'm' => drop(read_message(&caller, start, size as usize)),
        b'o' => assert!(open::openat2(&files).is_err()),
        b'p' => drop(files.path(2)),
        b'v' => drop(caller.read_pointers(start)),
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

fn read_message(caller: &Caller, start: u64, skip: usize) -> crate::Result<()> {
    const LIMIT: usize = 4096;
    let message = Message::read(caller, &MessageHeader::read(caller, start)?)?;
    assert!(message.data(caller, skip, LIMIT)?.len() <= LIMIT);
    Ok(())
}
