//! The plan, and the function that makes it.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Policy};

use crate::host::HostFacts;
use crate::layout::{EnforcedBy, Item, Layout, Setting};
use crate::maps::{map_over, on_host, rebased};
use crate::requests::{Requests, Source};
use crate::{Error, FastPath, Resolver, Rule, Traps, Tree, View, landlock, trapping};

/// What is to be planned.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The policy, for all but its files.
    pub policy: &'a Policy,
    /// Its files.
    pub requests: &'a Requests,
    /// The program's working directory, without links.
    pub directory: &'a Path,
    /// Whether someone is asked about each refusal, and may grant more.
    pub is_asked: bool,
}

/// How one engine will enforce a policy on one host.
#[derive(Debug)]
pub struct Plan {
    /// The engine.
    pub engine: Engine,
    /// The mounts, under [`Engine::View`].
    pub view: Option<View>,
    /// The Landlock rules.
    pub rules: Vec<Rule>,
    /// Each group of traps, and what causes it.
    pub causes: Vec<(Traps, String)>,
    /// What the agent decides by.
    pub tree: Tree,
    /// Every path of the tree, parents first.
    pub items: Vec<Item>,
    /// The directory to enter, as the kernel names it, unless the program is in it already.
    pub directory: Option<PathBuf>,
    /// The same, if a map shows it. The program enters it once it is confined, since only a `chdir`
    /// that the agent sees keeps the name by which the directory was reached.
    pub mapped_directory: Option<PathBuf>,
    /// A directory to make before the run and to remove after it, for what no mount holds.
    pub scratch: Option<PathBuf>,
    /// Directories to make in that before the launch, and their modes.
    pub directories: Vec<(PathBuf, u32)>,
    /// Whether the hard limit on core dumps must be zero.
    pub forbids_core_dumps: bool,
    /// What the kernel may do in the agent's place, or why nothing.
    pub fast_path: Result<FastPath, &'static str>,
    /// What the layout was made from, besides the requests.
    pub setting: Setting,
}

impl Plan {
    /// Plans `run` for `engine`. If that is a view, which cannot hold this policy and was not asked
    /// for by name, the plan is for the agent.
    pub fn new(
        run: &Run<'_>,
        engine: Engine,
        facts: &HostFacts,
        resolver: &mut Resolver,
    ) -> Result<Plan, Error> {
        let in_view = engine == Engine::View;
        let setting = Setting {
            engine,
            directory: run.directory.to_owned(),
            terminal: facts.terminal().map(Path::to_owned),
            temporary: (engine == Engine::Lean).then(|| facts.scratch.join("tmp")),
            is_bare: run.policy.bare,
            unmapped_groups: if in_view {
                facts.other_groups.clone()
            } else {
                Vec::new()
            },
        };
        let layout = Layout::new(run.requests, &setting, resolver);
        let is_agents = |path: &Path| {
            let holder = layout.holder_of(path);
            holder.is_some_and(|item| item.enforced_by == EnforcedBy::Agent)
        };
        // The kernel must find the system's loader without the agent.
        if in_view && is_agents(Path::new("/usr/lib")) {
            if run.policy.engine.is_none() {
                return Plan::new(run, Engine::Agent, facts, resolver);
            }
            let message =
                "a view cannot show the system beneath a grant that is neither read nor write";
            return Err(Error::refused(message)
                .with_help("leave out --engine, and the agent engine keeps the same promise"));
        }

        let mapped_directory = Some(run.directory.to_owned()).filter(|it| {
            it != resolver.directory() && map_over(&run.requests.aliases, it).is_some()
        });
        let (view, directory) = if !in_view {
            (None, directory_on_host(run, &layout, resolver))
        } else if is_agents(run.directory) && mapped_directory.is_none() {
            let outside = on_host(&resolver.copies, run.directory);
            (
                Some(View::new(&layout, facts, Some(&outside), resolver)?),
                None,
            )
        } else {
            (
                Some(View::new(&layout, facts, None, resolver)?),
                Some(run.directory.to_owned()),
            )
        };
        let needs_scratch = !in_view
            || run.is_asked
            || (layout.items.iter()).any(|item| item.enforced_by == EnforcedBy::Agent);
        let scratch = needs_scratch.then_some(facts.scratch.as_path());
        Ok(Plan {
            engine,
            rules: landlock::rules(&layout, facts, scratch, run.is_asked),
            causes: trapping::causes(run, &layout, facts, view.as_ref()),
            tree: Tree::new(&layout, run.requests, scratch),
            forbids_core_dumps: trapping::misses_core_dumps(run, &layout),
            view,
            directory: directory.filter(|_| mapped_directory.is_none()),
            mapped_directory,
            scratch: scratch.map(Path::to_owned),
            directories: Vec::from_iter(setting.temporary.clone().map(|path| (path, 0o700))),
            fast_path: Err("it was not asked for"),
            setting,
            items: layout.items,
        })
    }

    /// Every trap of the plan.
    pub fn traps(&self) -> Traps {
        self.causes.iter().map(|(traps, _)| *traps).collect()
    }

    /// The traps that the plan would have without `cause`.
    pub fn traps_without(&self, cause: &str) -> Traps {
        let others = self.causes.iter().filter(|(_, own)| own != cause);
        others.map(|(traps, _)| *traps).collect()
    }

    /// Adds traps that are needed for something other than the grants.
    pub fn trap(&mut self, traps: Traps, cause: &str) {
        if !traps.is_empty() {
            self.causes.push((traps, cause.to_owned()));
        }
    }

    /// Where a view has a private tmpfs.
    pub fn private_mounts(&self) -> impl Iterator<Item = &Path> {
        let private = self.items.iter().filter(|item| {
            self.view.is_some()
                && item.source == Source::Private
                && item.enforced_by == EnforcedBy::Kernel
        });
        private.map(|item| item.path.as_path())
    }
}

/// The directory that a program without a view must enter.
fn directory_on_host(run: &Run<'_>, layout: &Layout, resolver: &mut Resolver) -> Option<PathBuf> {
    if !run.requests.is_nested {
        let directory = on_host(&resolver.copies, run.directory);
        return (directory != resolver.directory()).then_some(directory);
    }
    // A nested sandbox's directory is named as the outer sandbox sees it, and may be a scaffold.
    let holder = layout.holder_of(run.directory)?;
    let directory = match &holder.source {
        Source::Host(source) => rebased(run.directory, &holder.path, source),
        _ => run.directory.to_owned(),
    };
    resolver.kind(&directory).filter(|kind| kind.is_dir())?;
    Some(directory)
}
