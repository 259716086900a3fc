//! The path of a URL, in the one spelling in which it is compared with a rule.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// What stays escaped within a segment. That includes `/`, and all that is special in a glob.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'@')
    .remove(b':')
    .remove(b'+')
    .remove(b',')
    .remove(b'=')
    .remove(b'!')
    .remove(b';');

/// What a rule's path may hold besides text.
const WILDCARDS: [char; 5] = ['*', '{', '}', '[', ']'];

/// A server behind another may decode a path again.
const MOST_DECODINGS: usize = 3;

/// `path` with each byte spelled in one way: `%7e` as `~`, and `%2f` as `%2F`.
pub(crate) fn canonical(path: &str) -> String {
    let segment = |segment: &str| {
        let bytes: Vec<u8> = percent_decode(segment.as_bytes()).collect();
        percent_encode(&bytes, ESCAPED).to_string()
    };
    path.split('/').map(segment).collect::<Vec<_>>().join("/")
}

/// A rule's path as [`canonical`] spells it, but for its wildcards.
pub(crate) fn canonical_glob(glob: &str) -> String {
    let piece = |piece: &str| {
        let text = piece.strip_suffix(WILDCARDS).unwrap_or(piece);
        canonical(text) + &piece[text.len()..]
    };
    glob.split_inclusive(WILDCARDS).map(piece).collect()
}

/// `path` as Java's servers read it, which drop what follows a `;` in each segment.
pub(crate) fn without_parameters(path: &str) -> String {
    let bare = |segment| str::split(segment, ';').next().unwrap_or(segment);
    path.split('/').map(bare).collect::<Vec<_>>().join("/")
}

/// Whether some server would take `path` to mean a place that it does not spell out.
pub(crate) fn is_ambiguous(path: &str) -> bool {
    if !path.starts_with('/') || path.contains("//") {
        return true;
    }
    let mut bytes = path.as_bytes().to_vec();
    for _ in 0..MOST_DECODINGS {
        bytes = percent_decode(&bytes).collect();
    }
    let is_dots = |segment: &[u8]| {
        let name = segment.split(|byte| b";?#".contains(byte)).next();
        matches!(name.unwrap_or(segment).trim_ascii(), b"." | b"..")
    };
    bytes.iter().any(u8::is_ascii_control)
        || bytes.split(|byte| b"/\\".contains(byte)).any(is_dots)
        || percent_decode(&bytes).count() < bytes.len()
}
