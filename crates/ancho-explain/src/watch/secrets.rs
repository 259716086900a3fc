//! Paths that a person should think twice about granting.

use std::path::{Path, PathBuf};

/// What gives away credentials or the account, from the home directory or the root.
#[rustfmt::skip]
const SECRETS: &[(&str, &[&str])] = &[
    ("SSH keys", &[".ssh", "/etc/ssh"]),
    ("private keys", &[".gnupg", ".pki", "/etc/ssl/private"]),
    ("cloud credentials", &[".aws", ".azure", ".config/gcloud", ".kube", ".docker"]),
    ("passwords or tokens", &[
        ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".npmrc", ".pypirc",
        ".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml", ".pgpass",
        ".gradle/gradle.properties", ".password-store", ".local/share/keyrings", "/etc/shadow",
    ]),
    ("a browser's cookies and passwords", &[".mozilla", ".config/chromium", ".config/google-chrome"]),
    ("shell history", &[".bash_history", ".zsh_history"]),
    ("what runs at your next login", &[
        ".bashrc", ".bash_profile", ".profile", ".zshrc", ".config/autostart", ".config/systemd",
    ]),
    ("control of the machine's containers", &["/run/docker.sock", "/var/run/docker.sock"]),
];

/// What a grant of `path` would expose, if it is well known to be sensitive or holds what is.
#[doc(hidden)]
pub fn secret_at(path: &Path) -> Option<&'static str> {
    let home = ancho_nss::home().and_then(|home| home.canonicalize().ok());
    if home.as_ref().is_some_and(|home| home.starts_with(path)) {
        return Some("your whole home directory");
    }
    let home = home.unwrap_or_else(|| PathBuf::from("/"));
    let touches = |secret: &&str| {
        let secret = home.join(secret);
        path.starts_with(&secret) || secret.starts_with(path) && secret.exists()
    };
    if let Some((what, _)) = SECRETS.iter().find(|(_, paths)| paths.iter().any(touches)) {
        return Some(what);
    }
    let name = path.file_name()?.to_str()?;
    if name == ".env" || name.starts_with(".env.") {
        Some("passwords or tokens")
    } else if path.iter().any(|it| it == ".git")
        && path.iter().any(|it| it == "config" || it == "hooks")
    {
        Some("what git runs outside the sandbox")
    } else if ["id_rsa", "id_ecdsa", "id_ed25519"].contains(&name) || name.ends_with(".key") {
        Some("private keys")
    } else {
        None
    }
}
