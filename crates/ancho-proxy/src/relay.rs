//! Passing bytes between a sandbox's connection and the server's, with a thread for each direction.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long the end of a run waits for a server that takes nothing more.
const STALLED: Duration = Duration::from_secs(30);
const MOST_THREADS: usize = 1024;
const STACK_SIZE: usize = 64 * 1024;

/// The relays of one sandbox. Each thread holds a reference.
#[derive(Debug, Default)]
pub(crate) struct Relays {
    /// The connections on which the sandbox may have written what the server has not taken.
    uploads: Mutex<usize>,
    /// Told whenever an upload makes progress or ends.
    changed: Condvar,
}

/// Counts as an upload while it lives.
struct Upload(Arc<Relays>);

impl Drop for Upload {
    fn drop(&mut self) {
        *self.0.uploads() -= 1;
        self.0.changed.notify_all();
    }
}

impl Relays {
    fn uploads(&self) -> MutexGuard<'_, usize> {
        self.uploads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there is no room for more threads. One can outlive the sandbox's socket.
    pub(crate) fn is_full(self: &Arc<Relays>) -> bool {
        Arc::strong_count(self) > MOST_THREADS
    }

    pub(crate) fn start(
        self: &Arc<Relays>,
        client: TcpStream,
        server: TcpStream,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let streams = Arc::new((client, server));
        let thread = || std::thread::Builder::new().stack_size(STACK_SIZE);
        *self.uploads() += 1;
        let (upload, up) = (Upload(Arc::clone(self)), Arc::clone(&streams));
        thread().spawn(move || upload.run(&up.0, &up.1))?;
        let counted = Arc::clone(self);
        thread().spawn(move || {
            download(&streams.1, &streams.0);
            drop(counted);
        })?;
        Ok(())
    }

    /// Waits until every upload has ended, or has stalled, which is said on standard error.
    pub(crate) fn flush(&self) {
        let mut uploads = self.uploads();
        while *uploads > 0 {
            let waited = self.changed.wait_timeout(uploads, STALLED);
            let (left, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() {
                let warning = "warning: the SOCKS server did not take all that the program sent";
                let _ = writeln!(io::stderr(), "{warning}");
                return;
            }
            uploads = left;
        }
    }
}

impl Upload {
    fn run(self, mut client: &TcpStream, mut server: &TcpStream) {
        let mut buffer = vec![0; 16 * 1024];
        let ended = loop {
            match client.read(&mut buffer) {
                Ok(0) => break Shutdown::Write,
                Ok(length) if server.write_all(&buffer[..length]).is_ok() => {
                    self.0.changed.notify_all();
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break Shutdown::Both,
            }
        };
        let _ = server.shutdown(ended);
    }
}

fn download(mut server: &TcpStream, mut client: &TcpStream) {
    let ended = match io::copy(&mut server, &mut client) {
        Ok(_) => Shutdown::Write,
        Err(_) => Shutdown::Both,
    };
    let _ = client.shutdown(ended);
}
