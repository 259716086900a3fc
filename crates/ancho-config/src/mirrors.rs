//! npm's and pip's settings for mirrors, which share their files with tokens.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::folders;
use crate::host::{may_hold_credential, setting};
use crate::source::{open_regular, read_text};

/// The value of `${pipconf:NAME}`: that setting, from the last of pip's files that has it.
pub(crate) fn pip_setting(name: &str) -> Option<OsString> {
    let files = [
        Some("/etc/xdg/pip/pip.conf".into()),
        Some("/etc/pip.conf".into()),
        folders::home().map(|home| home.join(".pip/pip.conf")),
        folders::config_home().map(|config| config.join("pip/pip.conf")),
        folders::absolute("PIP_CONFIG_FILE"),
    ];
    let mut files = files.iter().flatten().rev();
    // pip takes either spelling.
    files.find_map(|file| setting(name, file).or_else(|| setting(&name.replace('-', "_"), file)))
}

/// The value of `${npmrc:NAMES}`: a file with those lines of the user's `.npmrc`, for any scope.
///
/// Variables would not do. They override a project's own `.npmrc`, and a shell drops one that has
/// a scope in its name.
pub(crate) fn npmrc_excerpt(names: &str) -> Option<PathBuf> {
    let variables = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"];
    let named = variables.into_iter().find_map(folders::absolute);
    let file = named.or_else(|| Some(folders::home()?.join(".npmrc")))?;
    let text = open_regular(&file).and_then(read_text).ok()?;
    let is_wanted = |line: &&str| {
        line.split_once('=').is_some_and(|(name, value)| {
            let scoped = name.strip_prefix('@').and_then(|it| it.split_once(':'));
            let name = scoped.map_or(name, |(_, name)| name).trim();
            names.split_whitespace().any(|wanted| wanted == name)
                && !may_hold_credential(value)
                && !value.contains("${")
        })
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines: Vec<_> = lines.filter(is_wanted).collect();
    if lines.is_empty() {
        return None;
    }
    let excerpt = lines.join("\n") + "\n";
    let name = format!("npmrc-{:08x}", crc32fast::hash(excerpt.as_bytes()));
    let path = folders::excerpts()?.join(name);
    save(&path, &excerpt).ok()?;
    Some(path)
}

/// Makes `path` hold `text`, without writing through whatever has that name now.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let present = open_regular(path).and_then(read_text);
    if present.is_ok_and(|present| present == text) && !path.is_symlink() {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let temporary = path.with_extension(std::process::id().to_string());
    let written = File::create_new(&temporary)?.write_all(text.as_bytes());
    let saved = written.and_then(|()| fs::rename(&temporary, path));
    saved.inspect_err(|_| _ = fs::remove_file(&temporary))
}
