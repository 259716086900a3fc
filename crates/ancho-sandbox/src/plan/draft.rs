//! From a survey to the plan for one engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::{Inherited, Needs, Setup, Table};
use ancho_policy::{Engine, Limits};
use ancho_sys::landlock::Ruleset;
use ancho_sys::launch::{self, Bounds, Failure, Site, View};
use ancho_sys::signal::SignalSet;

use super::layout::{Fit, Layout, Surroundings};
use super::namespace::{namespace, unaided};
use super::survey::Source;
use super::{
    Outer, Plan, Planner, Scratch, blueprint, c_string, floor, nested, network, traps, view,
};
use crate::Error;
use crate::error::shown;
use crate::limits::{self, Enforcement};
use crate::maps::rebased;
use crate::nest::{Nest, Nesting};

/// An engine, with its namespaces if it is the view's.
pub(crate) struct Ground {
    engine: Engine,
    site: Option<Site>,
}

impl Ground {
    /// The sooner this is done the better, since a view's keeper works beside the planner.
    pub(crate) fn prepare(engine: Engine, limits: &Limits) -> Result<Ground, Failure> {
        let open = || Site::open(view::identity(), limits.cpu.is_some());
        let site = (engine == Engine::View).then(open).transpose()?;
        Ok(Ground { engine, site })
    }

    pub(super) fn of_view(site: Site) -> Ground {
        let (engine, site) = (Engine::View, Some(site));
        Ground { engine, site }
    }
}

/// The sandbox's tree under one engine.
pub(super) struct Draft {
    engine: Engine,
    layout: Layout,
    terminal: Option<PathBuf>,
    scratch: Option<Scratch>,
    /// The `lean` engine's `TMPDIR`.
    temporary: Option<PathBuf>,
}

impl Draft {
    fn scratch_path(&self) -> Option<&Path> {
        self.scratch.as_ref().map(Scratch::path)
    }

    pub(super) fn serves_files(&self) -> bool {
        self.layout.items.iter().any(|item| item.fit == Fit::Served)
    }
}

impl Planner<'_> {
    pub(crate) fn plan(
        &mut self,
        Ground { engine, site }: Ground,
        is_traced: bool,
        signal_mask: SignalSet,
    ) -> Result<Plan, Error> {
        let mut draft = self.draft(engine)?;
        if engine == Engine::View && !view::holds_loader(&draft.layout) {
            drop(site);
            let (engine, site) = (Engine::Agent, None);
            return match self.command.policy.engine {
                None => self.plan(Ground { engine, site }, is_traced, signal_mask),
                Some(_) => Err(view::without_loader()),
            };
        }
        let ruleset = Arc::new(floor::create(&self.host.landlock)?);
        let build = |site| self.build(site, &draft.layout, &ruleset);
        let view = site.map(build).transpose()?;
        let asks = self.command.audience.asks();
        if draft.scratch.is_none() && (asks || draft.serves_files()) {
            draft.scratch = Some(self.scratch()?);
        }
        let sealed_input = self.seal_input(&draft);
        let (layout, scratch) = (&draft.layout, draft.scratch_path());
        let agent_ruleset = floor::lay(
            &ruleset,
            &self.host,
            engine,
            layout,
            &self.descriptors,
            scratch,
        )?;
        if asks {
            blueprint::make_room(&ruleset, agent_ruleset.as_ref())?;
        }
        let table = self.table(&draft, is_traced);
        let handed = self
            .descriptors
            .hand_over(!table.needs().contains(Needs::OPEN))?;
        let enforcement = Enforcement::new(&self.command.policy.limits, engine)?;
        let arguments = self.command.arguments.iter().map(c_string);
        let launch = launch::Plan {
            ruleset,
            filter: table.filter(),
            is_traced,
            pass: self.chain.pass(),
            descriptors: handed.descriptors,
            sealed_input: sealed_input.map(c_string).transpose()?,
            directory: self.starting_directory(&draft).map(c_string).transpose()?,
            program: c_string(&self.program)?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: self.environment.entries(draft.temporary.as_deref())?,
            signal_mask,
            forbids_core_dumps: traps::misses_core_dumps(engine, &self.survey, layout),
            timeout: self.command.policy.limits.timeout,
            bounds: self.bounds(&draft, &enforcement)?,
            scratch: scratch.map(c_string).transpose()?,
        };
        let (agent, nesting, scratch) = self.agent(draft, table, handed.inherited)?;
        Ok(Plan {
            engine,
            view,
            launch,
            agent,
            agent_ruleset,
            nesting,
            relays: handed.relays,
            enforcement,
            scratch,
        })
    }

    /// Has the view built at `site`, or at another if what was begun there is no part of it.
    fn build(&self, site: Site, layout: &Layout, ruleset: &Arc<Ruleset>) -> Result<View, Error> {
        let steps = view::steps(layout, self.served_directory(layout))?;
        match view::remaining(steps, site.begun()) {
            Some(steps) => Ok(site.build(steps, Arc::clone(ruleset))),
            None => {
                drop(site);
                let site = Site::open(view::identity(), false)
                    .map_err(|it| Error::cannot("start the program's process", it.errno))?;
                self.build(site, layout, ruleset)
            }
        }
    }

    /// The path of standard input, if a view is to open it on a read-only mount. A file within a
    /// grant may have more rights than reading, and could not be removed while it has a mount.
    fn seal_input(&mut self, draft: &Draft) -> Option<PathBuf> {
        if !self.command.has_own_input {
            return None;
        }
        let may_seal = self.may_seal_input && draft.engine == Engine::View;
        let is_granted = |path: &Path| {
            let mut sources = draft.layout.items.iter().map(|item| &item.source);
            sources.any(|source| matches!(source, Source::Host(top) if path.starts_with(top)))
        };
        (self.descriptors).seal_input(|path| may_seal && !is_granted(path))
    }

    fn scratch(&mut self) -> Result<Scratch, Error> {
        let nested = self.command.nested.as_ref();
        Scratch::make(
            &mut self.resolver,
            nested.and_then(|it| it.scratch.as_deref()),
        )
    }

    pub(super) fn draft(&mut self, engine: Engine) -> Result<Draft, Error> {
        let scratch = (engine != Engine::View)
            .then(|| self.scratch())
            .transpose()?;
        let temporary = scratch.as_ref().filter(|_| engine == Engine::Lean);
        let temporary = temporary.map(|scratch| scratch.path().join("tmp"));
        if let Some(temporary) = &temporary {
            std::fs::create_dir(temporary)
                .map_err(|cause| Error::cannot(format_args!("make {}", shown(temporary)), cause))?;
        }
        let terminal = self.descriptors.terminal();
        let surroundings = self.surroundings(engine, terminal.as_deref(), temporary.as_deref());
        Ok(Draft {
            engine,
            layout: Layout::new(&self.survey, &surroundings),
            terminal,
            scratch,
            temporary,
        })
    }

    pub(super) fn surroundings<'a>(
        &'a self,
        engine: Engine,
        terminal: Option<&'a Path>,
        temporary: Option<&'a Path>,
    ) -> Surroundings<'a> {
        Surroundings {
            engine,
            directory: &self.directory,
            terminal,
            temporary,
            bare: self.command.policy.bare,
        }
    }

    pub(super) fn table(&self, draft: &Draft, is_traced: bool) -> Table {
        let mut needs = traps::needed(draft.engine, &self.host, &self.survey, &draft.layout)
            | traps::of_descriptors(&self.descriptors, &draft.layout)
            | network::needs(&self.command.policy.network)
            | self.chain.needs()
            | limits::needs(&self.command.policy.limits)
            | blueprint::needs(self.command);
        needs.set(Needs::TRACED, is_traced);
        Table::with_rules(needs, self.chain.clone())
    }

    fn bounds(&self, draft: &Draft, enforcement: &Enforcement) -> Result<Option<Bounds>, Error> {
        let mounted = draft.layout.items.iter().filter(|item| {
            draft.engine == Engine::View && item.source == Source::Private && item.fit == Fit::Exact
        });
        let mounted = mounted.map(|item| item.path.as_path());
        enforcement.bounds(self.command.is_measured, mounted, draft.scratch_path())
    }

    /// What the agent is handed, the nest that it admits to, and the folder that it works in.
    pub(super) fn agent(
        &self,
        draft: Draft,
        table: Table,
        inherited: Vec<Inherited>,
    ) -> Result<(Setup, Nesting, Option<Scratch>), Error> {
        let (engine, layout) = (draft.engine, draft.layout);
        let scratch = draft.scratch.as_ref().map(Scratch::path);
        let surroundings = self.surroundings(
            engine,
            draft.terminal.as_deref(),
            draft.temporary.as_deref(),
        );
        let namespace = namespace(engine, &layout, scratch);
        let unaided = unaided(&layout, table.needs());
        let reads_only_granted = floor::bounds_reading(engine, &self.survey, &layout);
        let outer = Outer {
            items: layout.items,
            has_view: engine == Engine::View,
            denials: self.survey.denials.clone(),
            aliases: self.survey.aliases.clone(),
            scratch: scratch.map(Path::to_owned),
        };
        let (nesting, supervisor) = Nest::open(self.command, outer, table.needs());
        let agent = Setup {
            supervisor,
            outer_view: self.command.nested.as_ref().and_then(|it| it.view.clone()),
            table,
            authority: blueprint::completed(layout.authority, &self.survey, scratch).into(),
            namespace: namespace.into(),
            unaided,
            watch: self.watch(&surroundings, scratch),
            network: network::setup(&self.command.policy.network, &self.host, &self.survey)?,
            inherited,
            receive_ends: self.host.scopes_signals(),
            reads_only_granted,
        };
        Ok((agent, nesting, draft.scratch))
    }

    /// The directory that the program must enter, as the kernel names it.
    fn starting_directory(&self, Draft { engine, layout, .. }: &Draft) -> Option<PathBuf> {
        if self.command.nested.is_some() {
            let holder = layout
                .items
                .iter()
                .rfind(|item| self.directory.starts_with(&item.path))?;
            if let Source::Host(source) = &holder.source {
                let directory = rebased(&self.directory, &holder.path, source);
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
