//! What it takes to lay out a running sandbox again, with one more grant.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_agent::{Hooks, Traps, Tree};
use ancho_policy::{Authority, Engine, Grant, Map, Pattern, Rights};
use ancho_sys::landlock::Ruleset;
use rustix::fs::{Mode, OFlags};

use super::layout::{Fit, Layout, Surroundings};
use super::namespace::namespace;
use super::survey::{Source, Survey};
use super::{Planner, floor};
use crate::chain::Resolver;
use crate::descriptors::Descriptors;
use crate::watch::Watcher;
use crate::{Command, Error};

#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    survey: Survey,
    engine: Engine,
    directory: PathBuf,
    terminal: Option<PathBuf>,
    temporary: Option<PathBuf>,
    bare: bool,
    scratch: Option<PathBuf>,
}

impl Blueprint {
    /// The same, as if the policy had held `grant` too.
    pub(crate) fn with(&self, grant: &Grant, resolver: &mut Resolver) -> Result<Blueprint, Error> {
        let mut wider = self.clone();
        wider.survey.add_grant(grant, resolver)?;
        Ok(wider)
    }

    pub(crate) fn maps(&self) -> &[Map] {
        &self.survey.maps
    }

    pub(crate) fn tree(&self) -> Tree {
        let surroundings = Surroundings {
            engine: self.engine,
            directory: &self.directory,
            terminal: self.terminal.as_deref(),
            temporary: self.temporary.as_deref(),
            bare: self.bare,
        };
        let mut layout = Layout::new(&self.survey, &surroundings);
        // A view's mounts are made once, so the agent goes past them to the host's files.
        for item in &mut layout.items {
            if matches!(item.source, Source::Host(_)) {
                item.fit = Fit::Served;
            }
        }
        let scratch = self.scratch.as_deref();
        let namespace = namespace(self.engine, &layout, scratch);
        let authority = completed(layout.authority, &self.survey, scratch);
        Tree {
            authority,
            namespace,
        }
    }
}

/// A layout's authority as the agent needs it.
pub(super) fn completed(
    mut authority: Authority,
    survey: &Survey,
    scratch: Option<&Path>,
) -> Authority {
    // A grant may reach the scratch folder, whose stand-ins are the agent's alone to change.
    if let Some(scratch) = scratch {
        authority.deny(&Pattern::literal(scratch.join("root")));
    }
    for map in &survey.aliases {
        authority.alias(&map.inside, &map.outside);
    }
    authority
}

/// The calls that must be trapped for `command` to be watched.
pub(super) fn needs(command: &Command) -> Traps {
    let (audience, network) = (&command.audience, &command.policy.network);
    // Sockets can be made whatever is granted, so that their addresses come to light.
    let sockets = Traps::INTERNET | Traps::NAMES;
    let asking =
        Traps::PATHS | Traps::IMAGE | Traps::APPEND | Traps::INTERFACES | Traps::ABSTRACT | sockets;
    match network.filter {
        _ if audience.is_empty() => Traps::empty(),
        Some(_) if audience.asks() => asking | Traps::SOCKET_FILTER,
        None if audience.asks() => asking,
        _ if network.uses_internet() => Traps::PATHS | sockets,
        // The agent's own filter then keeps a socket from receiving. The policy's might not.
        None => Traps::PATHS | sockets | Traps::SOCKET_FILTER,
        Some(_) => Traps::PATHS,
    }
}

/// Lets Landlock allow what an answer may come to: for the program to execute any file, whose
/// image is then checked, and for the agent to reach any.
pub(super) fn make_room(program: &Ruleset, agent: Option<&Ruleset>) -> Result<(), Error> {
    use std::os::fd::AsFd;
    let widen = || {
        let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        program.allow_beneath(root.as_fd(), floor::access(Rights::EXEC))?;
        agent.map_or(Ok(()), |agent| {
            agent.allow_beneath(root.as_fd(), floor::access(Rights::READ_WRITE))
        })
    };
    widen().map_err(|errno| Error::cannot("prepare for grants that are asked for", errno))
}

impl Planner<'_> {
    pub(super) fn watch(
        &self,
        surroundings: &Surroundings<'_>,
        scratch: Option<&Path>,
    ) -> Option<Arc<dyn Hooks>> {
        let audience = &self.command.audience;
        (!audience.is_empty()).then(|| {
            let blueprint = Blueprint {
                survey: self.survey.clone(),
                engine: surroundings.engine,
                directory: surroundings.directory.to_owned(),
                terminal: surroundings.terminal.map(Path::to_owned),
                temporary: surroundings.temporary.map(Path::to_owned),
                bare: surroundings.bare,
                scratch: scratch.map(Path::to_owned),
            };
            Arc::new(Watcher::new(audience.clone(), blueprint)) as _
        })
    }
}

impl Command {
    /// The rights that the program would have on files, with what it gets unasked.
    pub fn authority(&self) -> Result<Authority, Error> {
        let planner = Planner::new(self, Descriptors::gather(self)?)?;
        let surroundings = planner.surroundings(Engine::Agent, None, None);
        let layout = Layout::new(&planner.survey, &surroundings);
        Ok(completed(layout.authority, &planner.survey, None))
    }
}
