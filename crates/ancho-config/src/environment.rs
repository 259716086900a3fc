//! Files that the user's environment points to, and without which a program would behave
//! otherwise than outside: certificates, the time zone, the locale and the terminal's description.
//!
//! Each comes along only if its name or its content shows that it is what the variable says.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy, Target};

use crate::folders;
use crate::source::{open_regular, read_text};

/// The variables from which TLS clients take a file, or a list of folders, of certificates.
#[rustfmt::skip]
const CERTIFICATES: [&str; 18] = [
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
    "PIP_CERT", "CONDA_SSL_VERIFY", "NODE_EXTRA_CA_CERTS", "npm_config_cafile", "DENO_CERT",
    "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "CARGO_HTTP_CAINFO", "BUNDLE_SSL_CA_CERT", "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CODEX_CA_CERTIFICATE",
];
/// The most files that are taken from one folder of certificates.
const MOST_CERTIFICATES: usize = 1024;

/// Passes those variables on, and grants their files as a profile's `[tools]` would.
pub(crate) fn bring_along(policy: &mut Policy) {
    if policy.bare {
        return;
    }
    let mut files = certificates(policy);
    files.extend(time_zones(policy));
    files.extend(locales(policy));
    files.extend(terminal(policy));
    let tools = files.into_iter().map(Grant::read);
    (policy.grants).extend(tools.map(|grant| grant.optional().additive()));
}

/// Gives the sandbox the variable `name`, unless the policy has its own word on it.
pub(crate) fn suggest(policy: &mut Policy, name: &str, value: Option<OsString>) {
    policy.env.insert(0, (name.into(), value));
}

/// The value that the policy gives `name`, or else the user's.
fn value(policy: &Policy, name: &str) -> Option<OsString> {
    let mut entries = policy.env.iter().filter(|(it, _)| it == name);
    let last = entries.rfind(|(_, value)| value.is_some() || std::env::var_os(name).is_some());
    let set = last.and_then(|(_, value)| value.clone());
    set.or_else(|| std::env::var_os(name))
}

/// The absolute paths in the list that `name` holds.
fn paths(policy: &Policy, name: &str) -> Vec<PathBuf> {
    let list = value(policy, name).unwrap_or_default();
    let paths = std::env::split_paths(&list);
    paths.filter(|path| path.is_absolute()).collect()
}

fn starts_with(file: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    let read = open_regular(file).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == magic
}

fn certificates(policy: &mut Policy) -> Vec<PathBuf> {
    let is_remote = |target: &Target| matches!(target, Target::Internet { .. });
    let connects = policy.network.connect.iter().any(is_remote);
    // Several variables name one file as a rule.
    let mut seen: BTreeMap<PathBuf, Option<Vec<PathBuf>>> = BTreeMap::new();
    for name in CERTIFICATES {
        if !connects && policy.env.iter().all(|(it, _)| it != name) {
            continue;
        }
        let mut is_harmless = false;
        for path in paths(policy, name) {
            let found = seen
                .entry(path)
                .or_insert_with_key(|it| certificates_at(it));
            is_harmless |= found.is_some();
        }
        if is_harmless {
            suggest(policy, name, None);
        }
    }
    seen.into_values().flatten().flatten().collect()
}

/// What must be granted for the certificates at `path` to be read, or `None` if there are none.
fn certificates_at(path: &Path) -> Option<Vec<PathBuf>> {
    let system = ["/etc/ssl/certs", "/etc/ssl/certs/ca-certificates.crt"];
    if system.iter().any(|shown| path == Path::new(shown)) {
        return Some(Vec::new());
    }
    let mut files = vec![path.to_owned()];
    if let Ok(entries) = path.read_dir() {
        let entries = entries.flatten().take(MOST_CERTIFICATES);
        files = entries.map(|entry| entry.path()).collect();
    }
    files.retain(|file| {
        let text = open_regular(file).and_then(read_text);
        text.is_ok_and(|text| text.contains("CERTIFICATE-----") && !text.contains("PRIVATE KEY"))
    });
    Some(files).filter(|files| !files.is_empty())
}

/// The file of `TZ`, if that is a path, and the database of `TZDIR`.
fn time_zones(policy: &mut Policy) -> Vec<PathBuf> {
    let is_zone = |file: &Path| starts_with(file, b"TZif");
    let mut found = paths(policy, "TZ");
    found.retain(|file| is_zone(file));
    for folder in paths(policy, "TZDIR") {
        if is_zone(&folder.join("Etc/UTC")) {
            suggest(policy, "TZDIR", None);
            found.push(folder);
        }
    }
    found
}

/// The archive of `LOCALE_ARCHIVE`, and the compiled locales in the folders of `LOCPATH`.
fn locales(policy: &mut Policy) -> Vec<PathBuf> {
    const ARCHIVE_MAGIC: u32 = 0xde02_0109;
    let mut found = paths(policy, "LOCALE_ARCHIVE");
    found.retain(|file| starts_with(file, &ARCHIVE_MAGIC.to_ne_bytes()));
    if !found.is_empty() {
        suggest(policy, "LOCALE_ARCHIVE", None);
    }
    let folders = paths(policy, "LOCPATH");
    let entries = folders.iter().flat_map(|it| it.read_dir()).flatten();
    let mut compiled: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    compiled.retain(|locale| locale.join("LC_CTYPE").is_file());
    if !compiled.is_empty() {
        suggest(policy, "LOCPATH", None);
    }
    [found, compiled].concat()
}

/// The entry for `TERM`, if ncurses would find it elsewhere than in the system's database.
fn terminal(policy: &mut Policy) -> Option<PathBuf> {
    let name = value(policy, "TERM").filter(|name| !name.as_bytes().contains(&b'/'))?;
    let entry = Path::new(OsStr::from_bytes(name.as_bytes().get(..1)?)).join(&name);
    let mut databases = paths(policy, "TERMINFO");
    databases.extend(folders::home().map(|home| home.join(".terminfo")));
    databases.extend(paths(policy, "TERMINFO_DIRS"));
    databases.push("/etc/terminfo".into());
    // The formats with 16-bit and with 32-bit numbers.
    let is_entry = |file: &Path| starts_with(file, b"\x1a\x01") || starts_with(file, b"\x1e\x02");
    let database = databases.iter().find(|it| is_entry(&it.join(&entry)))?;
    suggest(policy, "TERMINFO", Some(database.into()));
    Some(database.join(entry))
}
