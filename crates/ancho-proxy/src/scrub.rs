//! Replacing secrets in bytes that come in pieces.

use hyper::body::Bytes;
use memchr::memmem::Finder;

/// Some bytes, and what takes their place.
#[derive(Clone)]
pub(crate) struct Swap {
    from: Finder<'static>,
    to: Bytes,
}

impl Swap {
    /// `from` is not empty.
    pub(crate) fn new(from: &[u8], to: &[u8]) -> Swap {
        Swap {
            from: Finder::new(from).into_owned(),
            to: Bytes::copy_from_slice(to),
        }
    }

    /// Copies nothing if there is nothing to replace.
    pub(crate) fn apply(&self, bytes: Bytes) -> Bytes {
        let (mut swapped, mut done) = (Vec::new(), 0);
        for start in self.from.find_iter(&bytes) {
            swapped.extend_from_slice(&bytes[done..start]);
            swapped.extend_from_slice(&self.to);
            done = start + self.from.needle().len();
        }
        if done == 0 {
            return bytes;
        }
        swapped.extend_from_slice(&bytes[done..]);
        swapped.into()
    }

    /// How many bytes at the end of `bytes` could be the start of what is replaced.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let from = self.from.needle();
        let tail = &bytes[bytes.len().saturating_sub(from.len() - 1)..];
        let mut starts = memchr::memchr_iter(from[0], tail);
        let start = starts.find(|start| from.starts_with(&tail[*start..]));
        start.map_or(0, |start| tail.len() - start)
    }
}

/// Holds back only what could be the start of a secret, so a streamed event is not delayed.
pub(crate) struct Scrubber {
    /// The longest first, so that no secret is broken up by one that is part of it.
    swaps: Vec<Swap>,
    /// For each swap, what it has not passed on to the next.
    held: Vec<Bytes>,
}

impl Scrubber {
    pub(crate) fn new(mut swaps: Vec<Swap>) -> Scrubber {
        swaps.sort_by_key(|swap| std::cmp::Reverse(swap.from.needle().len()));
        let held = vec![Bytes::new(); swaps.len()];
        Scrubber { swaps, held }
    }

    pub(crate) fn keeps_length(&self) -> bool {
        let keeps = |swap: &Swap| swap.from.needle().len() == swap.to.len();
        self.swaps.iter().all(keeps)
    }

    /// Scrubs `bytes` that stand alone.
    pub(crate) fn whole(&self, bytes: Bytes) -> Bytes {
        self.swaps.iter().fold(bytes, |bytes, it| it.apply(bytes))
    }

    /// Takes the next piece, and returns what can be passed on.
    pub(crate) fn push(&mut self, mut piece: Bytes) -> Bytes {
        for (swap, held) in self.swaps.iter().zip(&mut self.held) {
            piece = joined(held, piece);
            // What is held back lies after the last whole secret.
            let last = swap.from.find_iter(&piece).last();
            let rest = last.map_or(0, |start| start + swap.from.needle().len());
            *held = piece.split_off(piece.len() - swap.unfinished(&piece[rest..]));
            if last.is_some() {
                piece = swap.apply(piece);
            }
        }
        piece
    }

    /// Returns what was held back, and starts afresh.
    pub(crate) fn finish(&mut self) -> Bytes {
        let stages = self.swaps.iter().zip(&mut self.held);
        stages.fold(Bytes::new(), |piece, (swap, held)| {
            swap.apply(joined(held, piece))
        })
    }
}

fn joined(held: &mut Bytes, piece: Bytes) -> Bytes {
    match std::mem::take(held) {
        held if held.is_empty() => piece,
        held => [held, piece].concat().into(),
    }
}
