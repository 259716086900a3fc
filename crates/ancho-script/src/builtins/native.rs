//! What the standard modules need and the language cannot say. Other scripts do not see these names.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use ancho_policy::Rights;
use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::ambient::{expand_home, open_directory};
use super::files::NAMED;
use crate::eval::{Builtin, Call, constant, function, query};
use crate::fault::{Fault, Result};
use crate::load::Audience::Standard;
use crate::object::Entry;
use crate::syntax::Kind;
use crate::value::{Capability, Value, Wallet};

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
    query("not-a-directory", 1, 1, |_| Err(Errno::NOTDIR.into())).audience(Standard),
    query("too-many-links", 1, 1, |_| Err(Errno::LOOP.into())).audience(Standard),
    function("not-supported", 1, 1, |_| Err(Errno::NOTSUP.into())).audience(Standard),
    function("make-removable", 1, 1, make_removable).audience(Standard),
    function("mark-of", 1, 1, mark_of).audience(Standard),
    query("follow-link", 3, 3, follow_link).audience(Standard),
    function("libraries-of", 2, 2, libraries_of).audience(Standard),
];

/// Lets the owner list and empty a directory, if the holder has `+chmod`. Without that, or after an
/// error, the removal reports what is in its way.
fn make_removable(call: &mut Call) -> Result<Value> {
    let directory = call.capability(0, &[Kind::Directory], Rights::empty())?;
    if directory.privileges().rights().contains(Rights::CHMOD) {
        _ = directory.descriptor()?.by_name(|link| {
            let mode = Mode::from_raw_mode(fs::stat(link)?.st_mode);
            if !mode.contains(Mode::RWXU) {
                fs::chmod(link, mode | Mode::RWXU)?;
            }
            Ok(())
        });
    }
    Ok(Value::Void)
}

/// A keyed hash of a file's real path, which identifies the file without revealing the path.
fn mark_of(call: &mut Call) -> Result<Value> {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let file = call.capability(0, NAMED, Rights::empty())?;
    let mark = SECRET.hash_one(file.descriptor()?.path()?);
    Ok(Value::string(format!("#{mark:016x}")))
}

/// The file that a link in a directory leads to, as a capability derived from one of the holders.
fn follow_link(call: &mut Call) -> Result<Value> {
    let directory = call.capability(0, &[Kind::Directory], Rights::empty())?;
    let rights = directory.privileges().rights();
    if !rights.contains(Rights::READ_SYMLINK) {
        return Ok(Value::FALSE);
    }
    let folder = directory.descriptor()?.path()?;
    let link = folder.join(OsStr::from_bytes(&call.text(1)?));
    let target = link.canonicalize()?;
    let Some(found) = reach(call, 2, &target)? else {
        let (name, target) = (call.get(1).summary(), target.display());
        let message = format!("{name} is a link to {target}, which the wallet does not reach");
        return Err(Fault::new(message).help("add that directory to the wallet's path"));
    };
    Ok(found.into())
}

/// The interpreter and the libraries of a program, as far as the holders reach them.
fn libraries_of(call: &mut Call) -> Result<Value> {
    let program = call
        .capability(0, &[Kind::File], Rights::READ)?
        .descriptor()?
        .path()?;
    let mut found = Vec::new();
    // A program that cannot run needs nothing, and `exec` says what is wrong with it.
    for needed in ancho_config::dependencies::of(&program)
        .unwrap_or_default()
        .iter()
        .skip(1)
        .flat_map(|path| path.canonicalize())
    {
        if let Some(library) = reach(call, 1, &needed)?
            && library.kind() == Kind::File
        {
            found.push(Value::from(library));
        }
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
    let mut here = directory.clone();
    for name in beneath {
        if !here.privileges().rights().contains(Rights::LOOKUP) {
            return None;
        }
        let entry = Entry {
            directory: here.descriptor().ok()?.file().ok()?,
            name: name.as_bytes().into(),
        };
        here = here.child(Rights::LOOKUP, entry.open().ok()?);
    }
    Some(here)
}

fn in_system(target: &Path) -> Option<Capability> {
    SYSTEM_TREES.iter().find_map(|tree| {
        let tree = open_directory(tree.as_bytes()).ok()?;
        descend(&Capability::limited(tree, Rights::READ_ONLY), target)
    })
}
