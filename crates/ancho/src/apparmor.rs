//! The AppArmor profile with which ancho may build a view where user namespaces are restricted, as
//! they are on Ubuntu 24.04.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ancho_sandbox::watch::text::shell_word;

use crate::failure::Failure;

pub const RESTRICTION: &str = "kernel.apparmor_restrict_unprivileged_userns";
const TEMPLATE: &str = include_str!("apparmor.profile");
const INSTALLED: &str = "/etc/apparmor.d/ancho";

/// The profile for the binary at `path`, or else for this one.
pub fn profile(path: Option<PathBuf>) -> Result<String, Failure> {
    let path = path.map_or_else(std::env::current_exe, Ok);
    let path = path.map_err(|cause| Failure::new(format!("cannot find ancho itself: {cause}")))?;
    // AppArmor would read any other character as part of a pattern.
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-+ ".contains(letter);
    match path.to_str() {
        Some(text) if path.is_absolute() && text.chars().all(is_plain) => {
            Ok(TEMPLATE.replace("@BINARY@", text))
        }
        _ => Err(Failure::new(format!("cannot write a profile for {path:?}"))
            .with_help("give a whole path of letters, digits, spaces and /._-+")),
    }
}

/// The commands that install the profile for the binary at `own`.
pub fn advice(own: &Path) -> String {
    let mut lines = vec!["To let ancho, and nothing that it runs, build a view:".to_owned()];
    // Whoever could replace the binary would get what the profile allows.
    let is_roots = |path: &Path| {
        let file = path.metadata();
        file.is_ok_and(|file| file.uid() == 0 && file.mode() & 0o022 == 0)
    };
    let mut binary = shell_word(own);
    if !own.ancestors().all(is_roots) {
        lines.push(format!(
            "  sudo install {binary} /usr/local/bin/ancho  # and run that copy"
        ));
        binary = "/usr/local/bin/ancho".to_owned();
    }
    lines.push(format!(
        "  {binary} generate apparmor | sudo tee {INSTALLED} >/dev/null"
    ));
    lines.push(format!("  sudo apparmor_parser --replace {INSTALLED}"));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_that_others_could_replace_is_copied_first() {
        assert!(advice(Path::new("/tmp")).contains("sudo install /tmp /usr/local/bin/ancho"));
        assert!(advice(Path::new("/usr/bin/env")).contains(":\n  /usr/bin/env generate apparmor"));
    }

    #[test]
    fn a_path_cannot_add_to_the_profile() {
        let of = |path: &str| profile(Some(path.into())).ok();
        assert!(
            of("/opt/my tools/ancho")
                .unwrap()
                .contains("\"/opt/my tools/ancho\" ix,")
        );
        for path in ["ancho", "/usr/**", "/a\" {", "/a\n"] {
            assert_eq!(of(path), None);
        }
    }
}
