//! What the standard modules need and the language cannot say. Other scripts do not see these names.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use ancho_policy::Rights;
use rustix::io::Errno;

use super::Audience::Standard;
use super::ambient::{expand_home, open_directory};
use super::files::NAMED;
use super::{Builtin, Call, constant, function};
use crate::capability::{Capability, Entry, Kind};
use crate::contract::Wallet;
use crate::fault::{Fault, Result};
use crate::value::Value;

/// Where the programs of the system capability really are, once links are followed.
const SYSTEM_TREES: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];

pub const BUILTINS: &[Builtin] = &[
    constant("multiarch", |_| {
        Ok(Value::string(format!(
            "{}-linux-gnu",
            std::env::consts::ARCH
        )))
    })
    .audience(Standard),
    function("expand-home", 1, 1, |call| {
        expand_home(&call.text(0)?).map(Value::string)
    })
    .audience(Standard),
    function("new-wallet", 0, 0, |_| Ok(Value::Wallet(Wallet::new()))).audience(Standard),
    function("not-a-directory", 1, 1, |_| Err(Errno::NOTDIR.into())).audience(Standard),
    function("too-many-links", 1, 1, |_| Err(Errno::LOOP.into())).audience(Standard),
    function("mark-of", 1, 1, mark_of).audience(Standard),
    function("follow-link", 3, 3, follow_link).audience(Standard),
    function("libraries-of", 2, 2, libraries_of).audience(Standard),
];

/// A string that stands for a file's real path, and tells nothing of it.
fn mark_of(call: &mut Call) -> Result<Value> {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let file = call.capability(0, NAMED, Rights::empty())?;
    let mark = SECRET.hash_one(file.descriptor()?.path()?);
    Ok(Value::string(format!("#{mark:016x}")))
}

/// The file that a link in a directory leads to, as a capability derived from one of the holders.
fn follow_link(call: &mut Call) -> Result<Value> {
    let directory = call.capability(0, &[Kind::Directory], Rights::empty())?;
    if !directory
        .privileges()
        .rights()
        .contains(Rights::READ_SYMLINK)
    {
        return Ok(Value::FALSE);
    }
    let target = directory
        .descriptor()?
        .path()?
        .join(OsStr::from_bytes(&call.text(1)?))
        .canonicalize()?;
    let outside = || {
        Fault::new(format!(
            "{} is a link to {}, which the wallet does not reach",
            call.get(1).summary(),
            target.display()
        ))
        .help("add that directory to the wallet's path")
    };
    reach(call, 2, &target)?
        .map(Value::from)
        .ok_or_else(outside)
}

/// The interpreter and the libraries of a program, as far as the holders reach them.
fn libraries_of(call: &mut Call) -> Result<Value> {
    let program = call
        .capability(0, &[Kind::File], Rights::READ)?
        .descriptor()?
        .path()?;
    let mut found = Vec::new();
    // A program that cannot run needs nothing, and `exec` says what is wrong with it.
    for needed in ancho_sandbox::needs::of(&program)
        .unwrap_or_default()
        .iter()
        .skip(1)
        .flat_map(|path| path.canonicalize())
    {
        found.extend(
            reach(call, 1, &needed)?
                .filter(|found| found.kind() == Kind::File)
                .map(Value::from),
        );
    }
    Ok(found.into_iter().collect())
}

/// Looks up the real path `target` from the first capability of a list that it lies beneath. This
/// makes no authority: each step is a `lookup` that the holder of the list could make.
fn reach(call: &Call, holders: usize, target: &Path) -> Result<Option<Capability>> {
    for holder in call.list(holders)?.iter() {
        let found = match holder {
            Value::Capability(holder) if holder.kind() == Kind::Directory => {
                descend(holder, target)
            }
            Value::Capability(holder)
                if holder.kind() == Kind::System && holder.is_unrestricted() =>
            {
                in_system(target)
            }
            _ => None,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

fn descend(directory: &Capability, target: &Path) -> Option<Capability> {
    let beneath = target
        .strip_prefix(directory.descriptor().ok()?.path().ok()?)
        .ok()?;
    beneath.iter().try_fold(directory.clone(), |here, name| {
        here.require_plain("lookup", Rights::LOOKUP).ok()?;
        Entry::new(here, name.as_bytes().into(), Rights::LOOKUP)
            .and_then(|entry| entry.open())
            .ok()
    })
}

fn in_system(target: &Path) -> Option<Capability> {
    SYSTEM_TREES.iter().find_map(|tree| {
        descend(
            &Capability::limited(open_directory(tree.as_bytes()).ok()?, Rights::READ_ONLY),
            target,
        )
    })
}
