//! The text of one policy, and where it came from.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ancho_plan::host::Disk;
use ancho_plan::text::{near_miss, nearest};
use ancho_policy::{LONGEST_PATH, Pattern};
use rustix::fs::{Mode, OFlags};

use crate::budget::{Budget, Meter};
use crate::folders::{self, named_policy};
use crate::{LoadError, Profile};

/// The most bytes that a policy file may hold.
const LARGEST_FILE: u64 = 1 << 20;
/// The most bytes of wildcards in one file.
const MOST_WILDCARDS: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Source {
    /// What errors call it.
    pub(crate) name: String,
    pub(crate) text: String,
    /// Where its relative paths start.
    pub(crate) folder: PathBuf,
    /// The same under every name of one file.
    pub(crate) identity: PathBuf,
    /// The profile that this is, unless it is a file.
    pub(crate) profile: Option<Profile>,
    /// Its own file, and those that its values were read from or that it would have included.
    pub(crate) inputs: RefCell<Vec<PathBuf>>,
    /// The offset of each line feed.
    line_ends: Vec<usize>,
    wildcards: Meter,
    /// Shared with the policy's other files.
    pub(crate) budget: Rc<Budget>,
}

impl Source {
    /// The profile called `name`, or the user's policy of that name, or else that file in `folder`.
    /// A file never stands in for the others, since the working directory may be the very thing that
    /// is not trusted.
    pub(crate) fn open(name: &Path, folder: &Path) -> Result<Source, LoadError> {
        if let Some(profile) = name.to_str().and_then(Profile::named) {
            let title = format!("profile {}", profile.name());
            let mut source = Source::new(title, profile.text(), "".into(), name.into());
            source.profile = Some(profile);
            return Ok(source);
        }
        let named = named_policy(name);
        let path = match &named {
            Some(named) if named.symlink_metadata().is_ok() => named.clone(),
            _ => folder.join(name),
        };
        let text = File::open(&path).and_then(read_text);
        let text = text.map_err(|error| unreadable(name, &path, &error))?;
        // A pipe has no folder.
        let folder = path.parent().filter(|_| path.is_file());
        let folder = folder.filter(|folder| *folder != Path::new("/dev"));
        let source = Source::new(
            path.display().to_string(),
            &text,
            folder.map(Path::to_owned).unwrap_or_default(),
            path.canonicalize().unwrap_or(path.clone()),
        );
        // Whoever made that file would decide the next run.
        if let Some(named) = named.filter(|named| *named != path) {
            source.add_input(named);
        }
        let descriptors = ["/dev/stdin", "/dev/fd", "/proc"];
        if !descriptors.iter().any(|start| path.starts_with(start)) {
            source.add_input(path);
        } else if path.is_file() {
            source.add_input(source.identity.clone());
        }
        Ok(source)
    }

    /// Notes that `file` has a say in what the policy grants.
    pub(crate) fn add_input(&self, file: PathBuf) {
        self.inputs.borrow_mut().push(file);
    }

    pub(crate) fn new(name: String, text: &str, folder: PathBuf, identity: PathBuf) -> Source {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Source {
            name,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            text,
            folder,
            identity,
            profile: None,
            inputs: RefCell::default(),
            wildcards: Meter::new(
                MOST_WILDCARDS,
                "this file has more than 16 KiB of wildcards",
                "write fewer and wider patterns",
            ),
            budget: Rc::default(),
        }
    }

    /// The same, as one more file of the policy that has `budget`.
    pub(crate) fn sharing(self, budget: &Rc<Budget>) -> Source {
        Source {
            budget: Rc::clone(budget),
            ..self
        }
    }

    /// Fails if `pattern` is more than this file has room for.
    pub(crate) fn count(&self, pattern: &Pattern) -> Result<(), LoadError> {
        let length = pattern.wildcards().as_os_str().len();
        self.wildcards.spend(length)?;
        self.budget.wildcards.spend(length)
    }

    /// `path` from `start`, unless that is too long to name anything or the policy has no room.
    pub(crate) fn admit_path(&self, start: &Path, path: &Path) -> Result<PathBuf, LoadError> {
        let whole = start.join(path);
        if whole.as_os_str().len() > LONGEST_PATH {
            let message = format!("the path is longer than {LONGEST_PATH} bytes");
            return Err(LoadError::new(message).with_help("grant a directory above it"));
        }
        self.budget.names.spend(path.iter().count())?;
        Ok(whole)
    }

    /// `FILE:LINE` for a byte of the text.
    pub(crate) fn locate(&self, offset: usize) -> String {
        let line = 1 + self.line_ends.partition_point(|end| *end < offset);
        format!("{}:{line}", self.name)
    }
}

/// Opens `path` if it is a regular file. Reading a FIFO or a terminal could wait for ever.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // It may have been replaced since.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// The text of `file`, which may hold 1 MiB of UTF-8.
pub(crate) fn read_text(file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut bounded = file.take(LARGEST_FILE + 1);
    if bounded.read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    String::from_utf8(bytes).map_err(|_| io::ErrorKind::InvalidData.into())
}

fn unreadable(name: &Path, path: &Path, error: &io::Error) -> LoadError {
    let mut profiles: Vec<String> = Profile::ALL.iter().map(|it| it.name().into()).collect();
    let own = folders::policies().into_iter().flat_map(|it| it.read_dir());
    for entry in own.flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        profiles.extend(name.strip_suffix(".toml").map(String::from));
    }
    let kind = error.kind();
    let (cause, help) = match kind {
        io::ErrorKind::FileTooLarge => (
            "it is larger than 1 MiB".to_owned(),
            "grant directories rather than each file in them".to_owned(),
        ),
        io::ErrorKind::InvalidData => (
            "it is not UTF-8 text".to_owned(),
            "save it as UTF-8".to_owned(),
        ),
        io::ErrorKind::NotFound => (
            "there is no such file or profile".to_owned(),
            nearest(&name.to_string_lossy(), profiles.iter())
                .map(|near| format!("did you mean the profile `{near}`?"))
                .or_else(|| near_miss(&Disk, path))
                .unwrap_or(format!("the profiles are {}", profiles.join(", "))),
        ),
        _ => (kind.to_string(), "name a file that you can read".to_owned()),
    };
    LoadError::new(format_args!(
        "cannot read the policy {}: {cause}",
        path.display()
    ))
    .with_help(help)
}
