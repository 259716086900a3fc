//! From a policy to a plan: how this host will enforce it.

mod blueprint;
mod draft;
mod exact;
mod floor;
mod layout;
mod namespace;
mod nested;
mod network;
mod scratch;
mod survey;
mod system;
mod terms;
mod traps;
mod view;

use std::ffi::{CString, OsStr};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ancho_agent::Setup;
use ancho_policy::Engine;
use ancho_sys::landlock::Ruleset;

pub(crate) use self::blueprint::Blueprint;
pub(crate) use self::nested::{Nested, Outer};
pub(crate) use self::scratch::Scratch;
use self::survey::Survey;
pub(crate) use self::terms::Terms;
use crate::chain::Resolver;
use crate::descriptors::Descriptors;
use crate::environment::Environment;
use crate::error::shown;
use crate::host::Host;
use crate::keeper::Orders;
use crate::needs::Finder;
use crate::nest::Nesting;
use crate::relay::Relay;
use crate::{Command, Error};

/// All that a launch needs.
pub(crate) struct Plan {
    pub(crate) engine: Engine,
    pub(crate) orders: Orders,
    /// The program's Landlock ruleset.
    pub(crate) ruleset: Ruleset,
    /// The program's only descriptors.
    pub(crate) descriptors: Vec<(RawFd, OwnedFd)>,
    pub(crate) agent: Setup,
    /// What confines the agent and the keeper, where there is no view.
    pub(crate) agent_ruleset: Option<Ruleset>,
    pub(crate) nesting: Nesting,
    pub(crate) relays: Vec<Relay>,
    pub(crate) scratch: Option<Scratch>,
}

/// A command that has been checked and resolved, and can be planned for any engine.
pub(crate) struct Planner<'a> {
    command: &'a Command,
    host: Host,
    chain: ancho_rules::Chain,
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
    pub(crate) fn new(
        command: &'a Command,
        descriptors: Descriptors,
    ) -> Result<Planner<'a>, Error> {
        let policy = &command.policy;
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
                    .follow_existing(path)
                    .map_err(|errno| Error::cannot(format_args!("enter {}", shown(path)), errno))?
                    .path
            }
            None => resolver.directory().to_owned(),
        };
        let mut environment = Environment::new(policy)?;
        let mut survey = Survey::of_maps(policy, resolver)?;
        let mut finder = Finder::new(resolver, &mut environment, &survey.maps);
        // An exact command gets only the system's libraries, and unless it is bare, all of those.
        finder.wants_libraries = !command.is_exact || policy.bare;
        let program = finder.add_command(&command.program, &directory);
        let mut needs = finder.found;
        let narrowed = command
            .is_exact
            .then(|| exact::narrow(policy, &mut needs, resolver));
        let policy = narrowed.as_ref().unwrap_or(policy);
        survey.complete(policy, &needs, resolver)?;
        if command.is_exact && descriptors.terminal().is_none() {
            exact::hide_terminal(&mut survey);
        }
        Ok((survey, environment, directory, program?))
    }
}
