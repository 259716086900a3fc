//! The user's own account, which may be in a directory such as LDAP, sssd or systemd-homed.

use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::process::{getegid, geteuid, getgroups};

use crate::switch::{ask_host, keep_modules_out};

/// `$HOME`, or else the home folder of the user's account.
pub fn home() -> Option<PathBuf> {
    static OF_ACCOUNT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let Some(account) = ask_host("passwd", "passwd", &[geteuid().as_raw().to_string()]) else {
            keep_modules_out();
            return std::env::home_dir();
        };
        account.split(':').nth(5).map(PathBuf::from)
    });
    let named = std::env::var_os("HOME").filter(|home| !home.is_empty());
    named.map(PathBuf::from).or_else(|| OF_ACCOUNT.clone())
}

/// The path and the content of `/etc/passwd` and of `/etc/group`, with the user's own entries
/// added, if the user is not in the first. A sandbox can reach no directory service.
pub fn account_files() -> Vec<(PathBuf, Vec<u8>)> {
    let Some(users) = completed("passwd", &[geteuid().as_raw()]) else {
        return Vec::new();
    };
    let mut groups = getgroups().unwrap_or_default();
    groups.retain(|group| *group != getegid());
    groups.insert(0, getegid());
    let groups: Vec<u32> = groups.iter().map(|group| group.as_raw()).collect();
    [users]
        .into_iter()
        .chain(completed("group", &groups))
        .collect()
}

/// The file of `database`, with an entry for each of `ids` that only the host's services know.
fn completed(database: &str, ids: &[u32]) -> Option<(PathBuf, Vec<u8>)> {
    let path = PathBuf::from("/etc").join(database);
    let mut content = std::fs::read(&path).ok()?;
    let text = String::from_utf8_lossy(&content);
    let mut missing: Vec<String> = ids.iter().map(u32::to_string).collect();
    missing.retain(|id| !text.lines().any(|line| line.split(':').nth(2) == Some(id)));
    if missing.is_empty() {
        return None;
    }
    let found = ask_host(database, database, &missing).filter(|it| !it.is_empty())?;
    if content.last().is_some_and(|last| *last != b'\n') {
        content.push(b'\n');
    }
    for line in found.lines() {
        // NIS gives out hashes of passwords, and a group's members are other people.
        let entry = match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, group, _] => format!("{name}:x:{group}:\n"),
            [name, _, ref rest @ ..] => format!("{name}:x:{}\n", rest.join(":")),
            _ => continue,
        };
        content.extend(entry.bytes());
    }
    Some((path, content))
}
