//! The repository around the working directory, and the user's settings for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::find::{is_real, text_of};
use crate::gitconfig::Settings;

/// The value of `${git:PART}`.
pub(crate) fn find(part: &str) -> Option<OsString> {
    let repository = Repository::here();
    if part == "excludes" {
        // Never from the repository's own settings, which could name any file.
        let settings = Settings::of_user(repository.as_ref().map(|found| &*found.own));
        return settings.path("core.excludesfile").map(Into::into);
    }
    let Repository {
        checkout,
        own,
        common,
    } = repository?;
    let is_apart = !own.starts_with(&checkout);
    if let Some((side @ ("inner" | "outer"), name)) = part.split_once('/') {
        // A link that leads out may have been planted, so it must not earn its target a grant.
        let real = own.join(name).canonicalize();
        let is_inner = real.is_ok_and(|real| real.starts_with(&own) || real.starts_with(&checkout));
        return (is_inner == (side == "inner")).then(|| own.join(name).into());
    }
    let path = match part {
        "checkout" => checkout,
        "outside-dir" if is_apart => own,
        "outside-common" if is_apart => common,
        "link" if is_apart => checkout.join(".git"),
        _ => return None,
    };
    Some(path.into())
}

/// The value of `${gitconfig:NAME NAME=VALUE...}`: those settings, as git hands `-c` to its
/// children. A name without a value gets the one that git would find outside, if any.
pub(crate) fn parameters(names: &str) -> OsString {
    let repository = Repository::here();
    let mut settings = Settings::of_user(repository.as_ref().map(|found| &*found.own));
    if let Some(repository) = &repository {
        settings.add_alone(&repository.common.join("config"));
        settings.add_alone(&repository.own.join("config.worktree"));
    }
    let quoted = names.split_whitespace().filter_map(|name| {
        let setting = match name.contains('=') {
            true => name.to_owned(),
            false => format!("{name}={}", settings.get(&name.to_lowercase())?),
        };
        Some(format!("'{}'", setting.replace('\'', r"'\''")))
    });
    quoted.collect::<Vec<_>>().join(" ").into()
}

struct Repository {
    checkout: PathBuf,
    /// The folder with this checkout's `HEAD` and index.
    own: PathBuf,
    /// The folder with the objects, hooks and configuration.
    common: PathBuf,
}

impl Repository {
    fn here() -> Option<Repository> {
        let folder = std::env::current_dir().ok()?;
        let checkout = folder.ancestors().find(|up| is_real(&up.join(".git")))?;
        let entry = checkout.join(".git");
        let (own, common) = match entry.is_dir() {
            true => (entry.clone(), entry),
            false => linked(checkout, &entry)?,
        };
        Some(Repository {
            checkout: checkout.to_owned(),
            own,
            common,
        })
    }
}

/// Follows the `.git` file of a worktree or a submodule. Whoever wrote the checkout wrote that
/// file, so it counts only if it names a repository elsewhere that points back.
fn linked(checkout: &Path, entry: &Path) -> Option<(PathBuf, PathBuf)> {
    let follow = |from: &Path, text: &str| from.join(text.trim()).canonicalize().ok();
    let own = follow(checkout, text_of(entry)?.strip_prefix("gitdir:")?)?;
    if own.starts_with(checkout) {
        return None;
    }
    if let Some(back) = text_of(&own.join("gitdir")) {
        let worktrees = own.parent().filter(|up| up.ends_with("worktrees"))?;
        let common = worktrees.parent()?.to_owned();
        let is_repository = common.join("HEAD").is_file() && common.join("objects").is_dir();
        return (is_repository && follow(&own, &back)? == entry).then_some((own, common));
    }
    let mut settings = Settings::default();
    settings.add_alone(&own.join("config"));
    (follow(&own, settings.get("core.worktree")?)? == checkout).then(|| (own.clone(), own))
}
