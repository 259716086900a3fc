//! git's settings for one repository, from every file that git would read.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::repository::{LARGEST_TEXT, Repository, read};
use super::syntax;
use crate::paths::real;

/// How deep git lets includes nest.
const DEEPEST_INCLUDE: usize = 10;
/// What each file counts for at least, since one file may include any number of small ones.
const LEAST_COST: usize = 4096;

/// The settings whose value is a program or a shell command. `*` stands for any subsection.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "browser.*.cmd", "browser.*.path", "core.alternateRefsCommand", "core.askPass", "core.editor",
    "core.fsmonitor", "core.gitProxy", "core.pager", "core.sshCommand", "credential.helper",
    "credential.*.helper", "diff.external", "diff.*.command", "diff.*.textconv", "difftool.*.cmd",
    "difftool.*.path", "filter.*.clean", "filter.*.process", "filter.*.smudge",
    "gc.recentObjectsHook", "gpg.program", "gpg.*.program", "gpg.ssh.defaultKeyCommand",
    "hook.*.command", "imap.tunnel", "interactive.diffFilter", "lfs.*.clean", "lfs.*.path",
    "lfs.*.smudge", "man.*.cmd", "man.*.path", "merge.*.driver", "mergetool.*.cmd",
    "mergetool.*.path", "pager.*", "remote.*.receivePack", "remote.*.uploadPack", "remote.*.vcs",
    "sendemail.*Cmd", "sequence.editor", "tar.*.command", "trailer.*.cmd", "trailer.*.command",
];
/// The settings that are a shell command if their value starts with `!`.
const MARKED_COMMANDS: &[&str] = &["alias.*", "submodule.*.update"];

/// Who may have written a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The user or the system's administrator.
    User,
    /// Whoever wrote the repository, which may have been a sandbox.
    Repository,
}

#[derive(Debug)]
pub(super) struct Setting {
    /// `section.subsection.key`, with the section and the key in lower case.
    pub(super) name: String,
    pub(super) value: OsString,
    pub(super) scope: Scope,
    /// The file that sets it. It is empty for a setting from the environment.
    pub(super) file: PathBuf,
    /// False within an `includeIf` whose condition does not hold now.
    pub(super) holds: bool,
    /// The conditions of the `includeIf`s that it is within, the outermost first.
    pub(super) conditions: Vec<String>,
}

/// Whether `name` matches one of `patterns`, in each of which one `*` stands for anything.
pub(super) fn is_among(name: &str, patterns: &[&str]) -> bool {
    let name = name.as_bytes();
    patterns.iter().any(|pattern| {
        let Some((start, end)) = pattern.split_once('*') else {
            return name.eq_ignore_ascii_case(pattern.as_bytes());
        };
        name.len() > start.len() + end.len()
            && name[..start.len()].eq_ignore_ascii_case(start.as_bytes())
            && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
    })
}

impl Setting {
    /// Whether the name matches `pattern`, in which one `*` stands for anything.
    pub(super) fn is(&self, pattern: &str) -> bool {
        is_among(&self.name, &[pattern])
    }

    /// Whether `git -c` or a variable sets it.
    pub(super) fn is_from_environment(&self) -> bool {
        self.file.as_os_str().is_empty()
    }

    /// The value as a path, with `~/` filled in.
    pub(super) fn path(&self) -> PathBuf {
        with_home(&self.value)
    }

    /// The file that this setting includes, if it is an include.
    pub(super) fn included(&self) -> Option<PathBuf> {
        if !self.is("include.path") && !self.is("includeIf.*.path") {
            return None;
        }
        Some(self.file.parent()?.join(self.path()))
    }

    /// The words of the command that this setting makes git run, if it is one.
    pub(super) fn command(&self) -> Option<Vec<OsString>> {
        let is_among = |patterns| is_among(&self.name, patterns);
        let text = match self.value.as_bytes() {
            b"" | b"true" | b"false" => return None,
            [b'!', rest @ ..] if is_among(COMMANDS) || is_among(MARKED_COMMANDS) => rest,
            text if is_among(COMMANDS) => text,
            // The transport that runs a command.
            text if text.starts_with(b"ext::") || self.is("url.ext::*.insteadOf") => text,
            _ => return None,
        };
        let words = shlex::bytes::Shlex::new(text);
        Some(words.map(OsString::from_vec).collect())
    }
}

/// `text` as a path, with a leading `~` filled in, or `~NAME` if that is the user's own name.
pub(super) fn with_home(text: &OsStr) -> PathBuf {
    let path = Path::new(text);
    let by_name = format!("~{}", std::env::var("USER").unwrap_or_default());
    let rest = path.strip_prefix("~").or(path.strip_prefix(by_name));
    match (rest, ancho_nss::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The file `name` of git's in the user's configuration folder.
pub(super) fn in_config_home(name: &str) -> PathBuf {
    let named = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
    let folder = named.map_or_else(|| with_home("~/.config".as_ref()), PathBuf::from);
    folder.join("git").join(name)
}

/// The system's and the user's configuration files, whether they exist or not.
pub(super) fn user_files() -> Vec<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from);
    let mut files = Vec::new();
    let no_system = std::env::var("GIT_CONFIG_NOSYSTEM").unwrap_or_default();
    if matches!(no_system.as_str(), "" | "0" | "false" | "no" | "off") {
        files.push(named("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into()));
    }
    match named("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push(file),
        None => files.extend([in_config_home("config"), with_home("~/.gitconfig".as_ref())]),
    }
    files.retain(|file| file.is_absolute());
    files
}

/// Every setting in the order in which git reads them, so that the last of a name decides.
pub(super) struct Settings<'a> {
    repository: Option<&'a Repository>,
    pub(super) all: Vec<Setting>,
    /// The file at which the settings became too long to read, if they did.
    pub(super) cut_short_at: Option<PathBuf>,
    bytes_read: usize,
}

impl<'a> Settings<'a> {
    pub(super) fn read(repository: Option<&'a Repository>) -> Settings<'a> {
        let mut settings = Settings {
            repository,
            all: Vec::new(),
            cut_short_at: None,
            bytes_read: 0,
        };
        for file in user_files() {
            settings.add_file(&file, Scope::User, true, &[], 0);
        }
        if let Some(repository) = repository {
            let shared = repository.common_dir.join("config");
            settings.add_file(&shared, Scope::Repository, true, &[], 0);
            if settings.get("extensions.worktreeConfig").is_some() {
                let own = repository.git_dir.join("config.worktree");
                settings.add_file(&own, Scope::Repository, true, &[], 0);
            }
        }
        settings.add_environment();
        settings
    }

    /// The settings that hold now.
    pub(super) fn holding(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.all.iter().filter(|setting| setting.holds)
    }

    /// The setting that decides `name`.
    pub(super) fn get(&self, name: &str) -> Option<&Setting> {
        self.holding().rfind(|setting| setting.is(name))
    }

    fn add_file(
        &mut self,
        file: &Path,
        scope: Scope,
        holds: bool,
        conditions: &[String],
        depth: usize,
    ) {
        if depth > DEEPEST_INCLUDE || self.cut_short_at.is_some() {
            return;
        }
        let text = read(file);
        self.bytes_read += text.len().max(LEAST_COST);
        if self.bytes_read >= LARGEST_TEXT {
            self.cut_short_at = Some(file.to_owned());
        }
        for (name, value) in syntax::parse(&text) {
            let condition = name.strip_prefix("includeif.");
            let condition = condition.and_then(|rest| rest.strip_suffix(".path"));
            let condition = condition.map(|condition| with_whole_path(condition, file));
            let holds = holds && condition.as_ref().is_none_or(|it| self.is_met(it));
            let setting = Setting {
                name,
                value,
                scope,
                file: file.to_owned(),
                holds,
                conditions: conditions.to_vec(),
            };
            let included = setting.included();
            self.all.push(setting);
            if let Some(included) = included {
                let conditions = [conditions, condition.as_slice()].concat();
                self.add_file(&included, scope, holds, &conditions, depth + 1);
            }
        }
    }

    /// Adds what `GIT_CONFIG_COUNT` and an outer `git -c` set.
    fn add_environment(&mut self) {
        let count = std::env::var("GIT_CONFIG_COUNT").unwrap_or_default();
        let numbered = (0..count.parse().unwrap_or(0)).map_while(|index: usize| {
            let name = std::env::var(format!("GIT_CONFIG_KEY_{index}")).ok()?;
            Some((name, std::env::var_os(format!("GIT_CONFIG_VALUE_{index}"))?))
        });
        let parameters = std::env::var("GIT_CONFIG_PARAMETERS").unwrap_or_default();
        let listed = shlex::Shlex::new(&parameters).map(|word| {
            let (name, value) = word.split_once('=').unwrap_or((&word, "true"));
            (name.to_owned(), value.into())
        });
        for (name, value) in numbered.chain(listed) {
            self.all.push(Setting {
                name,
                value,
                scope: Scope::User,
                file: PathBuf::new(),
                holds: true,
                conditions: Vec::new(),
            });
        }
    }

    /// Whether the `condition` of an `includeIf` holds.
    fn is_met(&self, condition: &str) -> bool {
        let (Some(repository), Some((kind, pattern))) =
            (self.repository, condition.split_once(':'))
        else {
            return false;
        };
        match kind {
            "gitdir" | "gitdir/i" => {
                let start = if pattern.starts_with('/') { "" } else { "**/" };
                let pattern = format!("{start}{pattern}");
                matches(&pattern, repository.git_dir.as_ref(), kind == "gitdir/i")
            }
            "onbranch" => {
                let head = read(&repository.git_dir.join("HEAD"));
                let branch = head.trim_ascii_end().strip_prefix(b"ref: refs/heads/");
                branch.is_some_and(|branch| matches(pattern, OsStr::from_bytes(branch), false))
            }
            "hasconfig" => {
                let Some(pattern) = pattern.strip_prefix("remote.*.url:") else {
                    return false;
                };
                let own = syntax::parse(&read(&repository.common_dir.join("config")));
                own.iter().any(|(name, url)| {
                    name.starts_with("remote.")
                        && name.ends_with(".url")
                        && matches(pattern, url, false)
                })
            }
            _ => false,
        }
    }
}

/// The `condition` of an `includeIf` in `file`, with a leading `./` or `~/` filled in.
fn with_whole_path(condition: &str, file: &Path) -> String {
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return condition.to_owned();
    };
    let (folder, rest) = match pattern.split_once('/') {
        Some((".", rest)) => (real(file).with_file_name(""), rest),
        Some(("~", rest)) => (with_home("~".as_ref()), rest),
        _ => return condition.to_owned(),
    };
    let folder = globset::escape(&real(&folder).to_string_lossy());
    format!("{kind}:{folder}/{rest}")
}

/// Whether `text` matches git's glob `pattern`. One that ends in `/` matches all beneath that.
fn matches(pattern: &str, text: &OsStr, ignores_case: bool) -> bool {
    // Braces mean nothing to git.
    let mut pattern = pattern.replace("[{]", "{").replace("[}]", "}");
    pattern = pattern.replace('{', r"\{").replace('}', r"\}");
    if pattern.ends_with('/') {
        pattern.push_str("**");
    }
    let glob = GlobBuilder::new(&pattern)
        .literal_separator(true)
        .case_insensitive(ignores_case)
        .build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(text))
}
