//! A command with its paths resolved, which can be planned for any engine.

use std::path::{Path, PathBuf};

use ancho_config::accounts::Accounts;
use ancho_config::dependencies::Finder;
use ancho_plan::host::{self, HostFacts, Kernel};
use ancho_plan::requests::{Requests, resolve_maps};
use ancho_plan::text::shown;
use ancho_plan::{Environment, Plan, Resolver, Run, Traps};
use ancho_policy::{Authority, Engine, Grant};
use ancho_sys::Errno;

use crate::descriptors::Descriptors;
use crate::{Command, Error};

/// The cause of the traps that only show calls to observers.
pub(crate) const WATCHING: &str = "watching";

/// All that a command comes to on this host, whatever the engine.
pub(crate) struct Program {
    pub(crate) resolver: Resolver,
    pub(crate) requests: Requests,
    pub(crate) accounts: Accounts,
    pub(crate) environment: Environment,
    pub(crate) descriptors: Descriptors,
    pub(crate) directory: PathBuf,
    /// The file to execute.
    pub(crate) path: PathBuf,
    /// Whether it may start sandboxes of its own.
    pub(crate) nests: bool,
    /// The bytes of memory that it can use, if less than the machine has.
    pub(crate) memory: Option<u64>,
    /// What keeps it from the fast path, whatever the plan.
    pub(crate) obstacle: Option<&'static str>,
}

impl Program {
    pub(crate) fn resolve(command: &Command) -> Result<Program, Error> {
        // First, while no descriptor of ancho's own can be mistaken for one to keep.
        let descriptors = Descriptors::gather(command)?;
        let (policy, mut resolver) = (&command.policy, Resolver::here()?);
        resolver.copies.clone_from(&policy.copies);
        let memory = ancho_limits::available_memory(&policy.limits);
        if let Some(nested) = &command.nested {
            return Ok(Program {
                resolver,
                requests: nested.requests.clone(),
                accounts: Accounts::default(),
                environment: nested.environment.clone(),
                descriptors,
                directory: nested.directory.clone(),
                path: command.program.clone().into(),
                nests: policy.nest,
                memory,
                obstacle: None,
            });
        }
        let maps = resolve_maps(policy, &mut resolver)?;
        let mut directory = resolver.directory().to_owned();
        if let Some(path) = command.directory.as_ref().or(policy.directory.as_ref()) {
            let cannot = |errno| Error::cannot(format_args!("enter {}", shown(path)), errno);
            let found = resolver.follow_through(&maps, path).map_err(cannot)?;
            if !found.kind.ok_or(Errno::NOENT).map_err(cannot)?.is_dir() {
                return Err(cannot(Errno::NOTDIR));
            }
            directory = found.path;
        }
        let mut environment = Environment::new(policy)?;
        for (name, value) in ancho_limits::runtime_variables(&policy.limits) {
            environment.suggest(name, value);
        }
        // An exact command gets only the system's libraries, and unless it is bare, all of those.
        let checked = if command.is_exact { None } else { Some(policy) };
        let mut finder = Finder::new(checked, &mut resolver, &mut environment, &maps);
        finder.wants_libraries = !command.is_exact || policy.bare;
        // A wrong grant is reported before a missing program.
        let path = finder.add_command(&command.program, &directory);
        let dependencies = finder.found;
        let requests = if command.is_exact {
            let has_terminal = descriptors.has_terminal();
            ancho_config::exact::resolve(policy, &dependencies, has_terminal, &mut resolver)?
        } else {
            Requests::resolve(policy, &dependencies, &mut resolver)?
        };
        let path = path?;
        let found = resolver.resolve(&directory.join(&path));
        let is_ancho = path.ends_with("ancho") || found.is_ok_and(|it| it.path.ends_with("ancho"));
        // A script has no flags. It asks for nesting by handing ancho to the program.
        let is_handed = |grant: &Grant| grant.path.ends_with("ancho") && grant.path.is_file();
        let has_ancho = command.is_exact && policy.grants.iter().any(is_handed);
        Ok(Program {
            resolver,
            accounts: Accounts::missing_from(&requests),
            requests,
            environment,
            descriptors,
            directory,
            path,
            nests: policy.nest || (is_ancho && command.resident.is_none()) || has_ancho,
            memory,
            obstacle: None,
        })
    }

    /// Plans the run, with `scratch` as the path of its scratch directory should it need one.
    pub(crate) fn plan(
        &mut self,
        command: &Command,
        kernel: Kernel,
        engine: Engine,
        scratch: &Path,
    ) -> Result<Plan, Error> {
        let has_accounts = self.accounts.show(&mut self.requests, scratch);
        let run = Run {
            policy: &command.policy,
            requests: &self.requests,
            directory: &self.directory,
            is_asked: command.audience.asks(),
        };
        let mut facts = HostFacts {
            kernel,
            descriptors: self.descriptors.facts(),
            other_groups: host::other_groups(),
            scratch: scratch.to_owned(),
        };
        if command.resident.is_some() {
            // Its input is a socket that brings only new pipes and sockets, and no file of the host's.
            facts.descriptors.remove(&0);
        }
        let mut plan = Plan::new(&run, engine, &facts, &mut self.resolver)?;
        if command.resident.is_some() {
            plan.trap(Traps::UNIX_NAMES, "sockets of the host's network namespace");
        }
        if has_accounts {
            plan.scratch = Some(scratch.to_owned());
        }
        let of_grants = plan.traps();
        plan.trap(command.audience.traps(&command.policy.network), WATCHING);
        if command.audience.overlays.is_some() {
            plan.trap(
                Traps::OPEN_WRITE | Traps::CHANGE | Traps::METADATA,
                "overlays",
            );
        }
        let obstacle = || {
            // The agent hides any `/proc` within a grant.
            let kind = rustix::fs::statfs(&self.directory).map(|it| it.f_type);
            let in_proc = (kind == Ok(rustix::fs::PROC_SUPER_MAGIC))
                .then_some("the program starts in a /proc");
            (self.obstacle.or(in_proc).or(command.audience.obstacle()))
                .or_else(ancho_emulate::obstacle)
        };
        plan.fast_path = plan.open_fast_path(&run, &facts, of_grants, &self.path, obstacle);
        if let Ok(fast_path) = &mut plan.fast_path {
            fast_path.writes &= command.audience.overlays.is_none();
        }
        if self.nests {
            plan.trap(Traps::NESTING, "nesting");
        }
        if command.policy.limits.memory.is_some() {
            // The keeper cannot see the memfds of a process that is not dumpable.
            plan.trap(Traps::DUMPABLE, "the memory limit");
        }
        if self.memory.is_some() {
            plan.trap(Traps::MEMORY, "a limit on memory");
        }
        Ok(plan)
    }
}

impl Command {
    /// How `engine` would enforce the policy on this host, but for its rules. Nothing is started.
    #[doc(hidden)]
    pub fn plan(&self, engine: Engine) -> Result<Plan, Error> {
        let scratch = std::env::temp_dir().join("ancho-XXXXXXXXXXXX");
        Program::resolve(self)?.plan(self, Kernel::probe()?, engine, &scratch)
    }

    /// The rights that the program would have on files, with what it gets unasked.
    pub fn authority(&self) -> Result<Authority, Error> {
        Ok(self.plan(Engine::Agent)?.tree.authority)
    }
}
