//! `/etc/nsswitch.conf`, and `getent`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;

/// The services that glibc needs no module for.
const BUILT_IN: [&str; 2] = ["files", "dns"];
/// The last is NixOS's. `PATH` is not searched, since a sandbox may be able to write a folder of it.
const GETENT: [&str; 3] = [
    "/usr/bin/getent",
    "/bin/getent",
    "/run/current-system/sw/bin/getent",
];

/// What follows the name of `database` in the configuration `text`.
fn line_of<'a>(text: &'a str, database: &str) -> Option<&'a str> {
    text.lines().rev().find_map(|line| {
        let (name, services) = line.split('#').next()?.split_once(':')?;
        (name.trim() == database).then_some(services)
    })
}

/// Whether a line names a service that takes a module. Brackets hold actions, not services.
fn names_module(line: &str) -> bool {
    let outside_brackets = line.split(['[', ']']).step_by(2);
    let mut services = outside_brackets.flat_map(str::split_whitespace);
    services.any(|service| !BUILT_IN.contains(&service))
}

fn configuration() -> String {
    let text = std::fs::read("/etc/nsswitch.conf").unwrap_or_default();
    String::from_utf8_lossy(&text).into_owned()
}

/// What `getent` prints for `keys` in `table`, which is one of `database`. `None` means that the C
/// library can answer without a module, or that there is no `getent` to ask.
pub(crate) fn ask_host(database: &str, table: &str, keys: &[String]) -> Option<String> {
    line_of(&configuration(), database).filter(|line| names_module(line))?;
    let program = GETENT.into_iter().find(|path| Path::new(path).exists())?;
    let mut getent = Command::new(program);
    getent.arg(table).args(keys).current_dir("/");
    let output = getent.stdin(Stdio::null()).stderr(Stdio::null()).output();
    Some(String::from_utf8_lossy(&output.ok()?.stdout).into_owned())
}

/// Has the C library of a static program use only its built-in services from now on. A dynamic
/// program's modules are those of its own glibc, and it is left as it is.
pub fn keep_modules_out() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let text = configuration();
        let hosts = line_of(&text, "hosts").filter(|line| !names_module(line));
        configure("hosts", hosts.unwrap_or("files dns"));
        configure("passwd", "files");
    });
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn configure(database: &str, services: &str) {
    use std::ffi::{CString, c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: the function only reads the auxiliary vector.
    let has_loader = unsafe { libc::getauxval(libc::AT_BASE) } != 0;
    if !has_loader && let [Ok(database), Ok(services)] = [database, services].map(CString::new) {
        // SAFETY: the function reads two strings, and keeps neither.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

#[cfg(not(target_env = "gnu"))]
fn configure(_database: &str, _services: &str) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_that_is_not_built_in_is_a_module() {
        let has_module = |text| line_of(text, "hosts").is_some_and(names_module);
        assert!(has_module(
            "hosts: files mdns4_minimal [NOTFOUND=return] dns"
        ));
        assert!(has_module(
            "passwd: files\n hosts :\tresolve[!UNAVAIL=return]dns\r\n"
        ));
        assert!(!has_module(
            "hosts: dns [ !UNAVAIL = return ] files # myhostname\r\n"
        ));
        assert!(!has_module("#hosts: resolve\npasswd: sss"));
    }
}
