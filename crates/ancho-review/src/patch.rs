//! The changes as a patch in git's format.
//!
//! `git apply` skips what comes before a patch. So what it would refuse, such as a change in `.git`,
//! and what the format cannot say, stands there, with `#` before each line.

use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::Duration;

use ancho_explain::watch::text::is_printable;
use rustix::fs::FileType;
use similar::TextDiff;

use crate::files::{self, Context, Info, Opened};
use crate::{Change, Result, Review};

/// A larger file is named, and not shown.
const LARGEST: u64 = 256 << 20;
/// After this long on one file, a patch that is longer than it need be will do.
const PATIENCE: Duration = Duration::from_secs(2);

/// A regular file or a symbolic link, as git would store it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    content: Vec<u8>,
}

impl Review {
    /// Writes a patch for `changes` to `output`, and returns the paths that are too large for one.
    ///
    /// No byte of it controls a terminal: a change that holds such bytes is a binary patch. If it
    /// `is_for_reading` they are spelled out instead, and git may not accept the patch.
    pub fn patch<'a>(
        &self,
        changes: &'a [Change],
        is_for_reading: bool,
        output: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<&'a Path>> {
        let top = self.top();
        if top != self.record.directory {
            output(format!("# Paths start at {}\n", self.shown(top)).as_bytes())?;
        }
        let (mut proper, mut too_large) = (Vec::new(), Vec::new());
        for change in changes {
            let sides = [change.real, change.held];
            let is_large = sides.iter().flatten().any(|it| it.size > LARGEST);
            let has_blob = sides.iter().flatten().any(|it| git_mode(it).is_some());
            let name = change
                .path
                .strip_prefix(top)
                .ok()
                .filter(|it| is_tracked(it));
            if is_large {
                too_large.push(&*change.path);
            }
            let is_said = has_blob
                && !is_large
                && (!change.keeps_content
                    || sides[0].map(|it| git_mode(&it)) != sides[1].map(|it| git_mode(&it)));
            if let Some(name) = name.filter(|_| is_said) {
                proper.push((change, name));
                continue;
            }
            let mut text = self.listing(std::slice::from_ref(change)).into_bytes();
            if is_said {
                let (old, new) = self.blobs(change).cannot("read", &change.path)?;
                text.extend(hunks(old.as_ref(), new.as_ref()).unwrap_or_default());
            }
            for line in spelled_out(&text).lines() {
                output(format!("# {line}\n").as_bytes())?;
            }
        }
        for (change, name) in proper {
            let (old, new) = self.blobs(change).cannot("read", &change.path)?;
            let is_link = |blob: &Option<Blob>| blob.as_ref().map(|it| it.mode == 0o120000);
            let mut text = Vec::new();
            let written = if is_link(&old)
                .zip(is_link(&new))
                .is_some_and(|(a, b)| a != b)
            {
                write_file(&mut text, name, old.as_ref(), None, is_for_reading)
                    .and_then(|()| write_file(&mut text, name, None, new.as_ref(), is_for_reading))
            } else {
                write_file(&mut text, name, old.as_ref(), new.as_ref(), is_for_reading)
            };
            written.cannot("compare", &change.path)?;
            output(&text)?;
        }
        Ok(too_large)
    }

    /// The directory at which the patch's paths start.
    fn top(&self) -> &Path {
        let here = &*self.record.directory;
        let roots = || self.record.roots.iter().map(|root| &*root.path);
        if let Some(root) = roots().find(|root| here.starts_with(root)) {
            return root;
        } else if roots().any(|root| root.starts_with(here)) {
            return here;
        }
        match roots().next() {
            Some(root) if root.is_dir() => root,
            Some(root) => files::split(root).0,
            None => here,
        }
    }

    fn blobs(&self, change: &Change) -> io::Result<(Option<Blob>, Option<Blob>)> {
        let path = &change.path;
        let old = blob(change.real, |info| Opened::new(&self.host, path, info))?;
        let new = blob(change.held, |info| Ok(self.open_held(path, info)?.0))?;
        Ok((old, new))
    }
}

/// Whether git accepts `name` in a patch. It refuses whatever some file system could take for `.git`.
fn is_tracked(name: &Path) -> bool {
    let name = name.as_os_str().as_bytes().to_ascii_lowercase();
    let is_git = |part: &[u8]| {
        let rest = part.strip_prefix(b".git").or(part.strip_prefix(b"git~1"));
        rest.is_some_and(|rest| {
            let mut before_stream = rest.iter().take_while(|byte| **byte != b':');
            before_stream.all(|byte| b". ".contains(byte))
        })
    };
    !name.is_empty() && !name.split(|byte| b"/\\".contains(byte)).any(is_git)
}

fn git_mode(info: &Info) -> Option<u32> {
    match info.kind() {
        FileType::Symlink => Some(0o120000),
        FileType::RegularFile if info.mode & 0o100 != 0 => Some(0o100755),
        FileType::RegularFile => Some(0o100644),
        _ => None,
    }
}

fn blob(
    info: Option<Info>,
    open: impl FnOnce(&Info) -> io::Result<Opened>,
) -> io::Result<Option<Blob>> {
    let Some((info, mode)) = info.and_then(|info| Some((info, git_mode(&info)?))) else {
        return Ok(None);
    };
    let (opened, mut content) = (open(&info)?, Vec::new());
    if info.kind() == FileType::Symlink {
        content = files::link_text(&opened.file)?.into_os_string().into_vec();
    } else {
        (&opened.file).take(LARGEST).read_to_end(&mut content)?;
    }
    Ok(Some(Blob { mode, content }))
}

fn content(blob: Option<&Blob>) -> &[u8] {
    blob.map_or(&[], |blob| &blob.content)
}

fn write_file(
    text: &mut Vec<u8>,
    name: &Path,
    old: Option<&Blob>,
    new: Option<&Blob>,
    is_for_reading: bool,
) -> io::Result<()> {
    let (a, b) = (quoted("a/", name), quoted("b/", name));
    writeln!(text, "diff --git {a} {b}")?;
    match (old, new) {
        (None, Some(new)) => writeln!(text, "new file mode {:o}", new.mode)?,
        (Some(old), None) => writeln!(text, "deleted file mode {:o}", old.mode)?,
        (Some(old), Some(new)) if old.mode != new.mode => {
            writeln!(text, "old mode {:o}\nnew mode {:o}", old.mode, new.mode)?;
        }
        _ => {}
    }
    if content(old) == content(new) {
        return Ok(());
    }
    let label = |blob: Option<&Blob>, name: &str| match blob {
        None => "/dev/null".to_owned(),
        // `patch` ends a name at a tab, or else at its first space.
        Some(_) if name.contains(' ') => format!("{name}\t"),
        Some(_) => name.to_owned(),
    };
    let (a, b) = (label(old, &a), label(new, &b));
    match hunks(old, new) {
        Some(hunks) if is_for_reading => write!(text, "--- {a}\n+++ {b}\n{}", spelled_out(&hunks)),
        Some(hunks) if !controls_terminal(&hunks) => {
            writeln!(text, "--- {a}\n+++ {b}")?;
            text.write_all(&hunks)
        }
        _ if is_for_reading => writeln!(text, "Binary files {a} and {b} differ"),
        _ => {
            let (from, to) = (object_name(old), object_name(new));
            writeln!(text, "index {from}..{to}\nGIT binary patch")?;
            write_literal(text, content(new))
        }
    }
}

/// The lines that differ, with three around them, unless either file is binary.
fn hunks(old: Option<&Blob>, new: Option<&Blob>) -> Option<Vec<u8>> {
    let (old, new) = (content(old), content(new));
    if old.contains(&0) || new.contains(&0) {
        return None;
    }
    // Unlike `diff_lines`, git does not end a line at a carriage return.
    let [old, new] = [old, new].map(|it| Vec::from_iter(it.split_inclusive(|byte| *byte == b'\n')));
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_slices(&old, &new);
    let mut text = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text.extend(format!("{}\n", hunk.header()).bytes());
        for line in hunk.iter_changes() {
            text.extend(line.tag().to_string().bytes());
            text.extend(line.value());
            if !line.value().ends_with(b"\n") {
                text.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Some(text)
}

/// Whether `text` could move a terminal's cursor back, or start an escape sequence.
fn controls_terminal(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text).replace("\r\n", "\n");
    text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t' | '\x0c'))
}

/// `text` with an escape such as `\u{1b}` for each character that a terminal would not show as itself.
fn spelled_out(text: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in text.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_printable(c) || c == '\n' || c == '\t' {
                shown.push(c);
            } else {
                shown.extend(c.escape_debug());
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// `name` after `prefix`, in quotes and with C's escapes if it holds anything unprintable.
fn quoted(prefix: &str, name: &Path) -> String {
    let is_plain = |c| is_printable(c) && c != '"' && c != '\\';
    if let Some(name) = name.to_str().filter(|name| name.chars().all(is_plain)) {
        return format!("{prefix}{name}");
    }
    let escaped = name.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}

/// git's name for `blob`. It checks both before it applies a binary patch.
fn object_name(blob: Option<&Blob>) -> String {
    let Some(blob) = blob else {
        return "0".repeat(40);
    };
    let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", blob.content.len()));
    hash.update(&blob.content);
    hash.digest().to_string()
}

/// The whole of `content`, deflated, in lines that start with a letter for their length.
fn write_literal(text: &mut Vec<u8>, content: &[u8]) -> io::Result<()> {
    const LENGTHS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    writeln!(text, "literal {}", content.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(LENGTHS.len()) {
        let mut padded = line.to_vec();
        padded.resize(line.len().next_multiple_of(4), 0);
        text.push(LENGTHS[line.len() - 1]);
        writeln!(text, "{}", base85::encode(&padded))?;
    }
    writeln!(text)
}
