//! What a sandbox has written and its servers have not yet taken. The run's end waits for that.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a connection of an ended sandbox has to reach its server, or to end.
const SETTLING: Duration = Duration::from_secs(1);
/// How long the end of a run waits for a server that takes nothing more.
const STALLED: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Counts {
    /// Connections that may have bytes of the sandbox's left to read.
    open: usize,
    /// Streams and request bodies that are being passed on.
    sending: usize,
}

/// One sandbox's counts.
#[derive(Clone, Default)]
pub(crate) struct Uploads(watch::Sender<Counts>);

/// Counts as an open connection while it lives.
pub(crate) struct Open(pub(crate) Uploads);

/// Counts as an upload while it lives.
pub(crate) struct Sending(Uploads);

impl Uploads {
    pub(crate) fn open(&self) -> Open {
        self.0.send_modify(|counts| counts.open += 1);
        Open(self.clone())
    }

    pub(crate) fn sending(&self) -> Sending {
        self.0.send_modify(|counts| counts.sending += 1);
        Sending(self.clone())
    }

    /// Waits for every upload, and says whether none has stalled.
    pub(crate) async fn finish(&self) -> bool {
        let mut counts = self.0.subscribe();
        loop {
            let is_settled = |counts: &Counts| counts.open == 0 || counts.sending > 0;
            drop(timeout(SETTLING, counts.wait_for(is_settled)).await);
            if counts.borrow_and_update().sending == 0 {
                return true;
            }
            if timeout(STALLED, counts.changed()).await.is_err() {
                return false;
            }
        }
    }
}

impl Sending {
    pub(crate) fn note_progress(&self) {
        self.0.0.send_modify(|_| ());
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.0.send_modify(|counts| counts.open -= 1);
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.0.send_modify(|counts| counts.sending -= 1);
    }
}
