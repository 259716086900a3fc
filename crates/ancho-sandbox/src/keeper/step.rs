//! The steps that build a view, as data.

use std::ffi::CString;

/// One step in building a view. `attributes` are `MOUNT_ATTR_*` bits, `flags` are `MS_*` bits, and
/// `access` is Landlock's rights on files.
///
/// The new root is mounted on top of the old one and becomes the working directory. Until
/// [`Step::Enter`], absolute paths therefore name the host's files, and relative ones the view's.
#[derive(Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Step {
    /// Writes `content` to a file, creating it if need be.
    Write { path: CString, content: Vec<u8> },
    /// Makes an empty file system the new root.
    EmptyRoot,
    /// Makes a copy of the host's whole tree the new root.
    HostRoot { attributes: u32 },
    /// Makes a directory.
    Directory(CString),
    /// Makes an empty file, to mount on.
    File(CString),
    /// Makes a symbolic link.
    Link { path: CString, text: CString },
    /// Shows a part of the system, whose path no sandbox can change.
    Bind { source: CString, target: CString },
    /// Shows any file, directory or link. A symbolic link within either path is an error.
    Attach {
        source: CString,
        target: CString,
        attributes: u32,
    },
    /// Mounts a new file system, and allows `access` beneath it.
    Create {
        kind: CString,
        options: CString,
        flags: u32,
        target: CString,
        access: u64,
    },
    /// Makes one mount read-only, or with `recursive` also all that is mounted beneath it.
    Seal { target: CString, recursive: bool },
    /// Allows `access` beneath a directory of the view.
    Allow { target: CString, access: u64 },
    /// Makes the new root the only one that can be reached. The working directory becomes that
    /// root, or the host's directory `outside`, for a program whose every lookup is delegated.
    Enter { outside: Option<CString> },
}
