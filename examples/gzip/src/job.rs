//! What happens to one file. This side has the user's authority and never reads the bytes.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::codec::{Original, Request, Summary};
use crate::draft::Draft;
use crate::flags::Flags;
use crate::problem::Problem;
use crate::{compartment, names};

/// Works from standard input to standard output.
pub fn filter(flags: &Flags) -> Result<(), Problem> {
    if flags.unpacks() && !flags.force && io::stdin().is_terminal() {
        return Err(Problem::Terminal);
    }
    stream(
        Path::new("-"),
        io::stdin().as_fd(),
        Original::default(),
        flags,
    )
}

pub fn file(path: &Path, flags: &Flags) -> Result<(), Problem> {
    let path = &find(path, flags);
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(Problem::Folder);
    }
    if flags.stdout || flags.only_reads() {
        let original = describe(path, &metadata, flags);
        return stream(path, File::open(path)?.as_fd(), original, flags);
    }
    check_replaceable(path, &metadata, flags)?;
    replace(path, target(path, flags)?, flags)
}

/// When unpacking, `notes` may stand for `notes.gz`.
fn find(path: &Path, flags: &Flags) -> PathBuf {
    let packed = names::packed(path, &flags.suffix);
    if flags.unpacks() && !path.exists() && packed.exists() {
        return packed;
    }
    path.to_owned()
}

fn check_replaceable(path: &Path, metadata: &Metadata, flags: &Flags) -> Result<(), Problem> {
    if path.is_symlink() && !flags.force {
        Err(Problem::SymbolicLink)
    } else if !metadata.is_file() {
        Err(Problem::Special)
    } else if metadata.mode() & 0o6000 != 0 {
        Err(Problem::Privileged)
    } else if metadata.nlink() > 1 && !flags.force && !flags.keep {
        Err(Problem::Linked)
    } else {
        Ok(())
    }
}

fn target(path: &Path, flags: &Flags) -> Result<PathBuf, Problem> {
    match names::unpacked(path, &flags.suffix) {
        unpacked if flags.unpacks() => unpacked.ok_or(Problem::UnknownSuffix),
        Some(_) if !flags.force => Err(Problem::AlreadyPacked),
        _ => Ok(names::packed(path, &flags.suffix)),
    }
}

fn describe(path: &Path, metadata: &Metadata, flags: &Flags) -> Original {
    if flags.no_name || !metadata.is_file() {
        return Original::default();
    }
    Original {
        name: path.file_name().map(|name| name.as_bytes().to_vec()),
        modified: metadata.mtime().try_into().unwrap_or(0),
    }
}

fn request(original: Original, to_stdout: bool, flags: &Flags) -> Request {
    let (level, copy_plain) = (flags.level, to_stdout && flags.force);
    if flags.unpacks() {
        Request::Unpack { copy_plain }
    } else {
        Request::Compress { level, original }
    }
}

fn stream(
    path: &Path,
    input: BorrowedFd<'_>,
    original: Original,
    flags: &Flags,
) -> Result<(), Problem> {
    let stdout = io::stdout();
    if !flags.unpacks() && !flags.force && stdout.is_terminal() {
        return Err(Problem::Terminal);
    }
    let output = (!flags.only_reads()).then(|| stdout.as_fd());
    let summary = compartment::run(&request(original, output.is_some(), flags), input, output)?;
    let saved = saving(&summary, flags);
    if flags.list {
        let name = names::unpacked(path, &flags.suffix);
        let name = names::shown(name.as_deref().unwrap_or(path));
        let Summary { read, written, .. } = summary;
        writeln!(&stdout, "{read:>19} {written:>19} {saved:>6} {name}").map_err(
            |error| match error.kind() {
                ErrorKind::BrokenPipe => Problem::ReaderGone,
                _ => error.into(),
            },
        )?;
    } else if flags.verbose {
        let result = if flags.test { "OK" } else { &saved };
        eprintln!("{}: {result}", names::shown(path));
    }
    if summary.trailing {
        return Err(Problem::Trailing);
    }
    Ok(())
}

/// The input goes last, when the whole output is on the disk under its name.
fn replace(path: &Path, mut target: PathBuf, flags: &Flags) -> Result<(), Problem> {
    let restores = flags.unpacks() && flags.name;
    if !flags.force && !restores && target.symlink_metadata().is_ok() {
        return Err(Problem::Exists(target));
    }
    let input = File::open(path)?;
    let before = input.metadata()?;
    let draft = Draft::beside(path).map_err(|error| unwritable(&target, error))?;
    let request = request(describe(path, &before, flags), false, flags);
    let summary = compartment::run(&request, input.as_fd(), Some(draft.as_fd()))?;

    let mut modified = before.modified()?;
    if restores {
        let stored = summary.original.name.as_deref();
        target = stored
            .and_then(|name| names::restored(path, name))
            .unwrap_or(target);
        if summary.original.modified != 0 {
            modified = UNIX_EPOCH + Duration::from_secs(summary.original.modified.into());
        }
    }
    if target.file_name() == path.file_name() {
        return Err(Problem::OwnName);
    }
    draft.resemble(&before, modified)?;
    if !flags.keep {
        draft.sync().map_err(|error| unwritable(&target, error))?;
    }
    draft
        .publish(&target, flags.force)
        .map_err(|error| unwritable(&target, error))?;
    if flags.verbose {
        let (from, to) = (names::shown(path), names::shown(&target));
        eprintln!("{from}: {} -> {to}", saving(&summary, flags));
    }
    if summary.trailing {
        return Err(Problem::Trailing);
    }
    if flags.keep {
        Ok(())
    } else {
        remove_unchanged(path, &before)
    }
}

fn remove_unchanged(path: &Path, before: &Metadata) -> Result<(), Problem> {
    let version = |it: &Metadata| (it.ino(), it.len(), it.modified().ok());
    if version(&path.metadata()?) != version(before) {
        return Err(Problem::Changed);
    }
    Ok(fs::remove_file(path)?)
}

fn unwritable(target: &Path, error: io::Error) -> Problem {
    match error.kind() {
        ErrorKind::AlreadyExists => Problem::Exists(target.to_owned()),
        _ => Problem::Unwritable(target.to_owned(), error),
    }
}

/// How much smaller the compressed form is.
fn saving(summary: &Summary, flags: &Flags) -> String {
    let (read, written) = (summary.read as f64, summary.written as f64);
    let ratio = if flags.unpacks() {
        read / written
    } else {
        written / read
    };
    let saved = if ratio.is_finite() { 1.0 - ratio } else { 0.0 };
    format!("{:.1}%", 100.0 * saved)
}

/// Prints what stands above the lines of `--list`. If that fails, so will they.
pub fn print_heading() {
    let _ = writeln!(
        io::stdout(),
        "{:>19} {:>19}  ratio uncompressed_name",
        "compressed",
        "uncompressed"
    );
}
