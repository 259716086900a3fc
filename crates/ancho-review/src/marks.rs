//! Which changes could make something run later, outside the sandbox.
//!
//! A mark draws the eye, and its absence promises nothing: any source file may be run too.

use std::path::{Component, Path};

use rustix::fs::FileType;

use crate::files::{self, Info};
use crate::{Change, Review};

/// Why a change could make something run later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Mark {
    /// git, or a manager of its hooks, runs it.
    Hook,
    /// It tells git what to run, or where its hooks are.
    GitConfiguration,
    /// A build tool, a package manager or a CI service runs what it says.
    Build,
    /// An editor or a coding agent runs what it says.
    Editor,
    /// A shell, an interpreter or a session runs it on starting.
    Startup,
    /// It can be executed.
    Executable,
    /// It is a symbolic link that may lead out of its grant.
    LinkOut,
}

impl Mark {
    /// Its name in listings and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Mark::Hook => "hook",
            Mark::GitConfiguration => "git configuration",
            Mark::Build => "build file",
            Mark::Editor => "editor task",
            Mark::Startup => "startup file",
            Mark::Executable => "executable",
            Mark::LinkOut => "link leads out",
        }
    }
}

/// In lower case: `name` is a file, `*.end` any whose name ends so, and `name/` all in a directory.
#[rustfmt::skip]
const NAMES: [(Mark, &[&str]); 5] = [
    (Mark::Hook, &[
        ".githooks/", ".husky/", ".pre-commit-config.yaml", ".lefthook.yml", "lefthook.yml", "hgrc",
    ]),
    (Mark::GitConfiguration, &[".gitattributes", ".gitconfig", ".gitmodules", ".lfsconfig"]),
    (Mark::Build, &[
        "makefile", "gnumakefile", "makefile.am", "makefile.in", "*.mk", "configure", "configure.ac",
        "cmakelists.txt", "*.cmake", "meson.build", "build.ninja", "justfile", "taskfile.yml",
        "build.bazel", "*.bzl", ".bazelrc", "cargo.toml", "build.rs", ".cargo/", "rust-toolchain.toml",
        "package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "binding.gyp",
        "setup.py", "setup.cfg", "pyproject.toml", "tox.ini", "noxfile.py", "conftest.py",
        "pom.xml", ".mvn/", "*.gradle", "*.gradle.kts", "gradle-wrapper.properties", "go.mod",
        "gemfile", "rakefile", "composer.json", "*.csproj", "flake.nix", "shell.nix",
        "dockerfile", "compose.yaml", "docker-compose.yml", "vagrantfile",
        ".github/", ".gitlab-ci.yml", ".circleci/", "jenkinsfile",
    ]),
    (Mark::Editor, &[
        ".vscode/", "*.code-workspace", ".idea/", ".zed/", ".devcontainer/", ".devcontainer.json",
        ".exrc", ".vimrc", ".nvim.lua", ".dir-locals.el",
        ".claude/", ".codex/", ".cursor/", ".gemini/", ".mcp.json", "opencode.json",
    ]),
    (Mark::Startup, &[
        ".envrc", "mise.toml", ".mise.toml", ".profile", ".bashrc", ".bash_profile", ".bash_login",
        ".zshrc", ".zshenv", ".zprofile", "config.fish", ".ssh/", "autostart/", ".gdbinit",
        "*.pth", "sitecustomize.py", "usercustomize.py",
    ]),
];

/// In a git directory, the files that hold settings or commands, or say where those are.
const GIT_SETTINGS: [&str; 7] = [
    "attributes",
    "commondir",
    "config",
    "config.worktree",
    "git-rebase-todo",
    "gitdir",
    "alternates",
];

/// The marks of `change`. A directory runs nothing, and nor does a file that keeps its content,
/// unless it becomes executable.
pub(crate) fn of(review: &Review, change: &Change) -> Vec<Mark> {
    let Some(held) = change.held.filter(|held| !held.is_dir()) else {
        return Vec::new();
    };
    let is_executable = |info: Info| info.kind().is_file() && info.mode & 0o111 != 0;
    if change.keeps_content && (!is_executable(held) || change.real.is_some_and(is_executable)) {
        return Vec::new();
    }
    let mut roots = review.record.roots.iter();
    let root = roots.find(|root| change.path.starts_with(&root.path));
    let root = root.map_or(Path::new("/"), |root| &root.path);
    let mut marks = by_name(&change.path, root);
    // git takes any directory with a `HEAD` and a few other names for a repository.
    let head = review.record.locate(&change.path.with_file_name("HEAD"));
    if change.path.ends_with("config")
        && !marks.contains(&Mark::GitConfiguration)
        && head.is_some_and(|(_, head)| Info::beneath(&review.directory, &head).is_some())
    {
        marks.push(Mark::GitConfiguration);
    }
    if is_executable(held) {
        marks.push(Mark::Executable);
    }
    if held.kind() == FileType::Symlink {
        let link = review.open_held(&change.path, &held);
        let text = link.and_then(|(link, _)| files::link_text(&link.file));
        if !text.is_ok_and(|text| stays_within(&change.path, &text, root)) {
            marks.push(Mark::LinkOut);
        }
    }
    marks
}

fn by_name(path: &Path, root: &Path) -> Vec<Mark> {
    let names = path.iter().map(|it| it.to_string_lossy().to_lowercase());
    let names: Vec<String> = names.collect();
    let Some((name, above)) = names.split_last() else {
        return Vec::new();
    };
    // A project may well lie beneath a folder such as `.claude`.
    let within = &above[(root.iter().count() - 1).min(above.len())..];
    let matches = |pattern: &&str| match (pattern.strip_prefix('*'), pattern.strip_suffix('/')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(directory)) => name == directory || within.iter().any(|it| it == directory),
        _ => name == pattern,
    };
    let named = NAMES.iter().filter(|(_, all)| all.iter().any(matches));
    let mut marks: Vec<Mark> = named.map(|(mark, _)| *mark).collect();
    let is_in_git = above.iter().any(|it| it.ends_with(".git"));
    if is_in_git && (name == "hooks" || above.last().is_some_and(|it| it == "hooks")) {
        if !name.ends_with(".sample") {
            marks.push(Mark::Hook);
        }
    } else if name == ".git" || is_in_git && GIT_SETTINGS.contains(&name.as_str()) {
        marks.push(Mark::GitConfiguration);
    }
    marks
}

/// Whether a link at `path` with this `text` is sure to lead to somewhere beneath `root`, as long as
/// every other new link does.
fn stays_within(path: &Path, text: &Path, root: &Path) -> bool {
    let mut target = files::split(path).0.to_owned();
    let mut has_descended = false;
    for part in text.components() {
        match part {
            // The name before it may be a link.
            Component::ParentDir if has_descended => return false,
            Component::ParentDir => _ = target.pop(),
            Component::CurDir => {}
            _ => {
                has_descended = true;
                target.push(part);
            }
        }
    }
    // A link that was there before may lead on.
    let real = target.ancestors().find_map(|it| it.canonicalize().ok());
    target.starts_with(root) && real.is_none_or(|it| it.starts_with(root))
}
