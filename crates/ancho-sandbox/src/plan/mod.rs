//! From a policy to a plan: how this host will enforce it.

mod blueprint;
mod exact;
mod floor;
mod layout;
mod nested;
mod network;
mod reuse;
mod scratch;
mod survey;
mod system;
mod terms;
mod traps;
mod view;

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_agent::{Mount, MountKind, Namespace, Needs, Node, Root, Setup, Table};
use ancho_policy::Engine;
use ancho_sys::landlock::Ruleset;
use ancho_sys::launch;
use ancho_sys::signal::SignalSet;

pub(crate) use self::blueprint::Blueprint;
use self::layout::{Fit, Holder, Layout, Surroundings};
pub(crate) use self::nested::{Nested, Outer};
pub(crate) use self::reuse::{Base, Kind, Visit};
pub(crate) use self::scratch::Scratch;
use self::survey::{Source, Survey};
pub(crate) use self::terms::Terms;
use crate::chain::Resolver;
use crate::descriptors::Descriptors;
use crate::environment::Environment;
use crate::error::shown;
use crate::host::Host;
use crate::limits::{self, Enforcement};
use crate::needs::Finder;
use crate::nest::{Nest, Nesting};
use crate::relay::Relay;
use crate::{Command, Error};

/// All that a launch needs.
pub(crate) struct Plan {
    pub(crate) engine: Engine,
    pub(crate) launch: launch::Plan,
    pub(crate) agent: Setup,
    /// What confines the agent and the keeper, where there is no view.
    pub(crate) agent_ruleset: Option<Ruleset>,
    pub(crate) nesting: Nesting,
    pub(crate) relays: Vec<Relay>,
    pub(crate) enforcement: Enforcement,
    pub(crate) scratch: Option<Scratch>,
}

/// A command that has been checked and resolved, and can be planned for any engine.
pub(crate) struct Planner<'a> {
    command: &'a Command,
    host: Host,
    chain: ancho_agent::Chain,
    resolver: Resolver,
    survey: Survey,
    descriptors: Descriptors,
    environment: Environment,
    directory: PathBuf,
    program: PathBuf,
}

pub(crate) fn working_directory() -> Result<PathBuf, Error> {
    std::env::current_dir().map_err(|cause| {
        Error::cannot("find the working directory", cause)
            .with_help("change to a folder that exists")
    })
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Error> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| Error::refused(format!("`{}` holds a NUL byte", shown(text))))
}

impl<'a> Planner<'a> {
    pub(crate) fn new(command: &'a Command) -> Result<Planner<'a>, Error> {
        let policy = &command.policy;
        // First, while no descriptor of ancho's own can be mistaken for one to keep.
        let descriptors = Descriptors::gather(command)?;
        let host = Host::probe()?;
        let mut resolver = Resolver::new(working_directory()?);
        let (survey, environment, directory, program) = match command.nested.clone() {
            Some(nested) => (
                nested.survey,
                nested.environment,
                nested.directory,
                command.program.clone().into(),
            ),
            None => Planner::survey(command, &descriptors, &mut resolver)?,
        };
        Ok(Planner {
            command,
            host,
            chain: crate::plugin::chain(&policy.rules)?,
            resolver,
            survey,
            descriptors,
            environment,
            directory,
            program,
        })
    }

    /// Resolves the command's files, environment, directory and program.
    fn survey(
        command: &Command,
        descriptors: &Descriptors,
        resolver: &mut Resolver,
    ) -> Result<(Survey, Environment, PathBuf, PathBuf), Error> {
        let policy = &command.policy;
        let directory = match &command.directory {
            Some(path) => {
                resolver
                    .existing(path)
                    .map_err(|errno| Error::cannot(format_args!("enter {}", shown(path)), errno))?
                    .path
            }
            None => resolver.directory().to_owned(),
        };
        let mut environment = Environment::new(policy)?;
        let mut survey = Survey::of_maps(policy, resolver)?;
        let mut finder = Finder::new(resolver, &mut environment, &survey.maps);
        let program = finder.add_command(&command.program, &directory);
        let mut needs = finder.found;
        let narrowed = command
            .is_exact
            .then(|| exact::narrow(policy, &mut needs, resolver));
        survey.complete(narrowed.as_ref().unwrap_or(policy), &needs, resolver)?;
        if command.is_exact && descriptors.terminal().is_none() {
            exact::hide_terminal(&mut survey);
        }
        Ok((survey, environment, directory, program?))
    }

    fn scratch(&mut self) -> Result<Scratch, Error> {
        let outer = self
            .command
            .nested
            .as_ref()
            .and_then(|nested| nested.scratch.as_deref());
        Scratch::make(&mut self.resolver, outer)
    }

    pub(crate) fn plan(
        &mut self,
        engine: Engine,
        is_traced: bool,
        signal_mask: SignalSet,
    ) -> Result<Plan, Error> {
        let mut environment = self.environment.clone();
        let mut scratch = (engine != Engine::View)
            .then(|| self.scratch())
            .transpose()?;
        let temporary = scratch
            .as_ref()
            .filter(|_| engine == Engine::Lean)
            .map(|scratch| scratch.path().join("tmp"));
        if let Some(temporary) = &temporary {
            std::fs::create_dir(temporary)
                .map_err(|cause| Error::cannot(format_args!("make {}", shown(temporary)), cause))?;
            environment.suggest("TMPDIR", temporary);
        }
        let terminal = self.descriptors.terminal();
        let (directory, bare) = (&self.directory.clone(), self.command.policy.bare);
        let surroundings = Surroundings {
            engine,
            directory,
            terminal: terminal.as_deref(),
            temporary: temporary.as_deref(),
            bare,
        };
        let layout = Layout::new(&self.survey, &surroundings);
        if engine == Engine::View && !view::holds_loader(&layout) {
            return match self.command.policy.engine {
                None => self.plan(Engine::Agent, is_traced, signal_mask),
                Some(_) => Err(view::without_loader()),
            };
        }
        let needs = traps::needed(engine, &self.host, &self.survey, &layout)
            | traps::of_descriptors(&self.descriptors, &layout)
            | network::needs(&self.command.policy.network)
            | self.chain.needs()
            | limits::needs(&self.command.policy.limits)
            | blueprint::needs(self.command);
        let asks = self.command.audience.asks();
        if scratch.is_none() && (asks || layout.items.iter().any(|item| item.fit == Fit::Served)) {
            scratch = Some(self.scratch()?);
        }
        let scratch_path = scratch.as_ref().map(Scratch::path);
        let handed = self.descriptors.hand_over(!needs.contains(Needs::OPEN))?;
        let tracing = if is_traced {
            Needs::TRACED
        } else {
            Needs::empty()
        };
        let table = Table::with_rules(needs | tracing, self.chain.clone());
        let enforcement = Enforcement::new(&self.command.policy.limits, engine)?;
        let mounted = layout.items.iter().filter(|item| {
            engine == Engine::View && item.source == Source::Private && item.fit == Fit::Exact
        });
        let mounted = mounted.map(|item| item.path.as_path());
        let launch = launch::Plan {
            view: if engine == Engine::View {
                view::steps(&layout, self.served_directory(&layout))?
            } else {
                Vec::new()
            },
            ruleset: floor::of_program(
                &self.host,
                engine,
                &layout,
                &self.descriptors,
                scratch_path,
            )?,
            filter: table.filter(),
            is_traced,
            pass: self.chain.pass(),
            descriptors: handed.descriptors,
            directory: self
                .starting_directory(engine, &layout)
                .map(c_string)
                .transpose()?,
            program: c_string(&self.program)?,
            arguments: self
                .command
                .arguments
                .iter()
                .map(c_string)
                .collect::<Result<_, _>>()?,
            environment: environment.entries()?,
            signal_mask,
            timeout: self.command.policy.limits.timeout,
            bounds: enforcement.bounds(self.command.is_measured, mounted, scratch_path)?,
            scratch: scratch_path.map(c_string).transpose()?,
        };
        let confined = scratch_path.filter(|_| engine != Engine::View);
        let agent_ruleset = confined
            .map(|scratch| floor::of_agent(&self.host, &layout, &self.descriptors, scratch))
            .transpose()?;
        let namespace = namespace(engine, &layout, scratch_path);
        let authority = blueprint::completed(layout.authority, &self.survey, scratch_path);
        if asks {
            blueprint::make_room(&launch.ruleset, agent_ruleset.as_ref())?;
        }
        let outer = Outer {
            items: layout.items,
            has_view: engine == Engine::View,
            denials: self.survey.denials.clone(),
            aliases: self.survey.aliases.clone(),
            scratch: scratch_path.map(Path::to_owned),
        };
        let (nesting, supervisor) = Nest::open(self.command, outer, needs);
        let agent = Setup {
            supervisor,
            outer_view: self
                .command
                .nested
                .as_ref()
                .and_then(|nested| nested.view.clone()),
            table,
            authority: authority.into(),
            namespace: namespace.into(),
            watch: self.watch(&surroundings, scratch_path),
            network: network::setup(&self.command.policy.network, &self.host, &self.survey)?,
            inherited: handed.inherited,
            receive_ends: self.host.scopes_signals(),
        };
        Ok(Plan {
            engine,
            launch,
            agent,
            agent_ruleset,
            nesting,
            relays: handed.relays,
            enforcement,
            scratch,
        })
    }

    /// The directory that the program must enter, as the kernel names it.
    fn starting_directory(&self, engine: Engine, layout: &Layout) -> Option<PathBuf> {
        if self.command.nested.is_some() {
            let holder = layout
                .items
                .iter()
                .rfind(|item| self.directory.starts_with(&item.path))?;
            if let Source::Host(source) = &holder.source {
                let directory = survey::rebased(&self.directory, &holder.path, source);
                return nested::open_source(&directory).ok().map(|_| directory);
            }
        }
        let must_enter = match engine {
            Engine::View => self.served_directory(layout).is_none(),
            _ => {
                self.command.directory.is_some()
                    || self.command.nested.is_some() && self.directory.is_dir()
            }
        };
        must_enter.then(|| self.directory.clone())
    }

    /// The working directory, if the agent makes every call that names it.
    fn served_directory(&self, layout: &Layout) -> Option<&Path> {
        let mut items = layout.items.iter();
        let holder = items.rfind(|item| self.directory.starts_with(&item.path))?;
        (holder.fit == Fit::Served).then_some(&self.directory)
    }
}

/// The layout as the agent sees it.
fn namespace(engine: Engine, layout: &Layout, scratch: Option<&Path>) -> Namespace {
    let mut namespace = Namespace::default();
    scratch
        .into_iter()
        .for_each(|scratch| namespace.set_skeleton(scratch.join("root")));
    let root_of = |fit| {
        if engine == Engine::View && fit == Fit::Exact {
            Root::View
        } else {
            Root::Host
        }
    };
    for item in &layout.items {
        let root = root_of(item.fit);
        let mount = |on_host: PathBuf, kind| {
            let (root, source) = match nested::in_outer_view(&on_host) {
                Some(source) => (Root::View, source),
                None if root == Root::View => (root, item.path.clone()),
                None => (root, on_host),
            };
            Node::Mount(Mount { root, source, kind })
        };
        let is_like_parent = item
            .parent
            .is_some_and(|parent| root_of(layout.items[parent].fit) == root)
            && !item.is_slot;
        let node = match &item.source {
            _ if item.holder == Holder::Same && is_like_parent => continue,
            Source::Scaffold => Node::Scaffold,
            Source::Link(text) => Node::Link(text.clone()),
            Source::Host(source) => mount(
                source.clone(),
                if item.is_slot {
                    MountKind::Slot
                } else {
                    MountKind::Plain
                },
            ),
            Source::Proc => mount(item.path.clone(), MountKind::Proc),
            Source::Ptys if root == Root::Host => mount(item.path.clone(), MountKind::Ptys),
            Source::Private if root == Root::Host => mount(
                scratch
                    .iter()
                    .copied()
                    .chain(item.path.file_name().map(Path::new))
                    .collect(),
                MountKind::Private,
            ),
            Source::Ptys | Source::Private | Source::Copy(_) => {
                mount(item.path.clone(), MountKind::Plain)
            }
        };
        namespace.insert(&item.path, node);
    }
    namespace
}
