//! The settings that a sandbox may change in a repository: those that make git run nothing.
//!
//! A setting that is not listed is refused, since git and its add-ons keep gaining ones that do.

use std::ffi::OsStr;
use std::path::Path;

use super::settings::is_among;

/// Any value of these is harmless.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "user.name", "user.email", "user.useConfigOnly", "author.name", "author.email",
    "committer.name", "committer.email",
    "branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.gh-merge-base",
    "branch.*.vscode-merge-base", "branch.autoSetupMerge", "branch.autoSetupRebase", "branch.sort",
    "remote.*.fetch", "remote.*.tagOpt", "remote.*.prune", "remote.*.pruneTags",
    "remote.*.skipDefaultUpdate", "remote.*.skipFetchAll", "remote.*.followRemoteHEAD",
    "remote.*.gh-resolved",
    "submodule.active", "submodule.recurse", "submodule.*.active", "submodule.*.branch",
    "submodule.*.ignore", "submodule.*.shallow", "submodule.*.fetchRecurseSubmodules",
    "core.abbrev", "core.autocrlf", "core.commentChar", "core.compression", "core.eol",
    "core.logAllRefUpdates", "core.longPaths", "core.preloadIndex", "core.quotePath",
    "core.safecrlf", "core.sparseCheckout", "core.sparseCheckoutCone", "core.untrackedCache",
    "core.whitespace", "extensions.worktreeConfig", "index.sparse", "index.version",
    "extensions.relativeWorktrees", "feature.manyFiles", "gc.auto", "gc.autoDetach", "maintenance.auto",
    "checkout.defaultRemote", "commit.cleanup", "commit.gpgSign", "commit.verbose",
    "diff.algorithm", "diff.colorMoved", "diff.context", "diff.noprefix", "diff.renameLimit",
    "diff.renames", "diff.submodule", "fetch.prune", "fetch.pruneTags", "fetch.recurseSubmodules",
    "init.defaultBranch", "log.date", "log.decorate", "log.follow", "merge.conflictStyle",
    "merge.ff", "merge.log", "merge.renameLimit", "pull.ff", "pull.rebase",
    "push.autoSetupRemote", "push.default", "push.followTags", "rebase.autoSquash",
    "rebase.autoStash", "rebase.updateRefs", "rerere.autoUpdate", "rerere.enabled",
    "tag.gpgSign", "tag.sort", "http.postBuffer",
    "advice.*", "color.*", "column.*", "grep.*", "status.*",
    "lfs.repositoryFormatVersion", "lfs.*.access", "lfs.*.locksVerify",
];
/// These are harmless as long as each word of their value is one of those listed.
#[rustfmt::skip]
const CHOICES: &[(&str, &[&str])] = &[
    ("branch.*.mergeOptions", &["--ff", "--ff-only", "--no-ff", "--no-commit", "--no-edit", "--squash"]),
    ("core.repositoryFormatVersion", &["0", "1"]),
    ("submodule.*.update", &["checkout", "merge", "none", "rebase"]),
];
/// `git init` and `git clone` set these. They run nothing, but change how a repository is read.
#[rustfmt::skip]
const INITIAL: &[&str] = &[
    "core.bare", "core.fileMode", "core.ignoreCase", "core.precomposeUnicode",
    "core.sharedRepository", "core.symlinks", "extensions.objectFormat", "extensions.refStorage",
    "receive.denyCurrentBranch", "receive.denyNonFastForwards",
    "remote.*.mirror", "remote.*.partialCloneFilter",
];
/// These hold a URL, or the name of a remote in its place.
#[rustfmt::skip]
pub(super) const URLS: &[&str] = &[
    "branch.*.pushRemote", "branch.*.remote", "remote.*.pushurl", "remote.*.url",
    "remote.pushDefault", "submodule.*.url",
];
/// The transports that are part of git. For any other it runs `git-remote-NAME`.
const SCHEMES: [&str; 5] = ["file", "git", "http", "https", "ssh"];

/// Whether a sandbox may add, or remove, this value of the setting `name`.
pub(super) fn is_harmless(name: &str, value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    if !is_plain_name(name) {
        return false;
    }
    if let Some((_, words)) = CHOICES.iter().find(|(it, _)| is_among(name, &[it])) {
        return value.split_whitespace().all(|word| words.contains(&word));
    }
    is_among(name, PLAIN) || is_among(name, URLS) && is_plain_url(&value)
}

/// Whether a sandbox may also change the setting `name` in a repository that it makes.
pub(super) fn is_set_by_init(name: &str) -> bool {
    is_plain_name(name) && is_among(name, INITIAL)
}

/// The path that `url` names, unless it names a host.
pub(super) fn local_path(url: &str) -> Option<&Path> {
    if let Some(path) = url.strip_prefix("file://") {
        return Some(Path::new(path));
    }
    let start = url.split('/').next().unwrap_or_default();
    if start.contains(':') {
        None
    } else {
        Some(Path::new(url))
    }
}

/// git hands a subsection to its own commands as an argument, and takes the name of a remote that
/// has no URL for one.
fn is_plain_name(name: &str) -> bool {
    let (section, rest) = name.split_once('.').unwrap_or_default();
    !name.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
        && !rest.starts_with('-')
        && (section != "remote" || !rest.contains(':'))
}

fn is_plain_url(url: &str) -> bool {
    let start = url.split('/').next().unwrap_or_default();
    if url.starts_with('-') || url.contains(char::is_control) {
        return false;
    }
    if local_path(url).is_some() {
        // git decodes a URL, and the path must be the one that is looked at when the run ends.
        return !url.starts_with("file://") || url.starts_with("file:///") && !url.contains('%');
    }
    let (scheme, rest) = match url.split_once("://") {
        Some(parts) => parts,
        // `NAME::ADDRESS` names a transport too.
        None if start.contains("::") => return false,
        None => ("ssh", url),
    };
    // ssh may put the host and the user into a `ProxyCommand`, which a shell runs.
    let marks = if scheme.starts_with("http") {
        "@:._-[]%~+="
    } else {
        "@:._-[]~"
    };
    let host = rest.split('/').next().unwrap_or_default();
    SCHEMES.contains(&scheme)
        && !host.starts_with('-')
        && !host.contains("@-")
        && host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_of_gits_own_transports_are_harmless() {
        let is_allowed = |url: &str| is_harmless("remote.origin.url", url.as_ref());
        #[rustfmt::skip]
        let allowed = [
            "https://example.org/a b.git", "git@example.org:me/r.git", "ssh://[::1]:22/r", "../r",
            "file:///srv/r", "origin", ".",
        ];
        #[rustfmt::skip]
        let refused = [
            "ext::sh -c id", "x::https://example.org/r", "x://example.org/r", "-u/x",
            "ssh://-oProxyCommand=x/r", "ssh://`id`/r", "ssh://%60id%60/r", "a$(id):r",
            "https://example.org/\n", "file:///%2e",
        ];
        assert_eq!(allowed.iter().find(|url| !is_allowed(url)), None);
        assert_eq!(refused.iter().find(|url| is_allowed(url)), None);
    }
}
