//! From a survey to the plan for one engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::{Hooks, Inherited, Setup, Table, Traps, Tree};
use ancho_policy::Engine;

use super::layout::{Fit, Layout, Surroundings};
use super::namespace::namespace;
use super::survey::Source;
use super::{
    Outer, Plan, Planner, Scratch, blueprint, c_string, floor, nested, network, traps, view,
};
use crate::Error;
use crate::error::shown;
use crate::keeper::{Orders, View};
use crate::maps::rebased;
use crate::nest::{Nest, Nesting};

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
    pub(crate) fn plan(&mut self, engine: Engine, is_traced: bool) -> Result<Plan, Error> {
        let mut draft = self.draft(engine)?;
        let mut view = None;
        if engine == Engine::View {
            if !view::holds_loader(&draft.layout) {
                return match self.command.policy.engine {
                    None => self.plan(Engine::Agent, is_traced),
                    Some(_) => Err(view::without_loader()),
                };
            }
            view = Some(View {
                steps: view::steps(&draft.layout, self.served_directory(&draft.layout))?,
                ..View::default()
            });
        }
        let ruleset = floor::create(&self.host.landlock)?;
        let asks = self.command.audience.asks();
        if draft.scratch.is_none() && (asks || draft.serves_files()) {
            draft.scratch = Some(self.scratch()?);
        }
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
            .hand_over(!table.needs().contains(Traps::OPEN))?;
        let filter = table.filter();
        let filter = filter.instructions().iter();
        let arguments = self.command.arguments.iter().map(c_string);
        let orders = Orders {
            view,
            filter: filter.map(|it| (it.code, it.jt, it.jf, it.k)).collect(),
            is_traced,
            pass: self.chain.pass(),
            directory: self.starting_directory(&draft).map(c_string).transpose()?,
            program: c_string(&self.program)?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: self.environment.entries(draft.temporary.as_deref())?,
            forbids_core_dumps: traps::misses_core_dumps(engine, &self.survey, layout),
            timeout: self.command.policy.limits.timeout,
        };
        let (agent, nesting, scratch) = self.agent(draft, table, handed.inherited)?;
        Ok(Plan {
            engine,
            orders,
            ruleset,
            descriptors: handed.descriptors,
            agent,
            agent_ruleset,
            nesting,
            relays: handed.relays,
            scratch,
        })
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
            | self.chain.traps()
            | blueprint::needs(self.command);
        if self.command.policy.limits.memory.is_some() {
            // The keeper cannot see the memory files of a process that is not dumpable.
            needs |= Traps::DUMPABLE;
        }
        needs.set(Traps::TRACED, is_traced);
        Table::with_rules(needs, self.chain.cases())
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
        let outer = Outer {
            items: layout.items,
            has_view: engine == Engine::View,
            denials: self.survey.denials.clone(),
            aliases: self.survey.aliases.clone(),
            scratch: scratch.map(Path::to_owned),
        };
        let (nesting, supervisor) = Nest::open(self.command, outer, table.needs());
        let mut hooks: Vec<Arc<dyn Hooks>> = Vec::new();
        if !self.command.policy.rules.is_empty() {
            hooks.push(Arc::new(self.chain.clone()));
        }
        hooks.extend(self.watch(&surroundings, scratch));
        let policy = &self.command.policy.network;
        let network = network::setup(policy, &self.host, &self.survey, table.needs(), &hooks)?;
        let authority = blueprint::completed(layout.authority, &self.survey, scratch);
        let agent = Setup {
            supervisor,
            outer_view: self.command.nested.as_ref().and_then(|it| it.view.clone()),
            table,
            tree: Arc::new(Tree {
                authority,
                namespace,
            }),
            hooks,
            network,
            inherited,
            receive_ends: self.host.scopes_signals(),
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
