//! Plans a run in two parts: what every run of its program shares, and what its grants add.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ancho_agent::{Needs, Setup, Table};
use ancho_policy::{Engine, Grant, Intercept, Rights};
use ancho_sys::landlock::Ruleset;
use ancho_sys::launch::Step;
use ancho_sys::launch::reuse::{Frame, Run};
use rustix::process::Resource;

use super::layout::{Fit, Item, Layout, Surroundings};
use super::stamp::{Stamp, have_mounts_changed, stamp, watch_mounts};
use super::survey::{Source, Survey};
use super::{Planner, Terms, c_string, floor, traps, view, working_directory};
use crate::chain::Resolver;
use crate::descriptors::Descriptors;
use crate::environment::Environment;
use crate::host::Host;
use crate::limits::{self, Enforcement};
use crate::nest::Nesting;
use crate::relay::Relay;
use crate::{Command, Error};

/// How long a view may go on showing a file of the system that has been replaced.
const LIFETIME: Duration = Duration::from_secs(1);
/// The needs that trap no call which the starter makes. Where Landlock does not scope signals,
/// a program could leave some queued for the starter, so `GROUP_SIGNALS` is not among them.
const POSSIBLE: Needs = Needs::OPEN_WRITE
    .union(Needs::REOPEN)
    .union(Needs::CHANGE)
    .union(Needs::METADATA)
    .union(Needs::ATTRIBUTES)
    .union(Needs::INSPECT)
    .union(Needs::APPEND)
    .union(Needs::SOCKETS)
    .union(Needs::DUMPABLE)
    .union(Needs::DEVICES);

/// What commands must agree in, to have one [`Base`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    program: OsString,
    bare: bool,
    env: Vec<(OsString, Option<OsString>)>,
}

impl Kind {
    /// The kind of a command that asks for nothing but grants, descriptors and limits.
    pub(crate) fn of(command: &Command) -> Option<Kind> {
        let policy = &command.policy;
        let is_simple = command.is_exact
            && !command.is_measured
            && command.nested.is_none()
            && command.audience.is_empty()
            && Path::new(&command.program).is_absolute()
            && policy.denials.is_empty()
            && policy.maps.is_empty()
            && policy.rules.is_empty()
            && policy.network == Default::default()
            && policy.engine.is_none_or(|engine| engine == Engine::View)
            && policy.intercept != Some(Intercept::Ptrace);
        is_simple.then(|| Kind {
            program: command.program.clone(),
            bare: policy.bare,
            env: policy.env.clone(),
        })
    }
}

/// The sandbox of a command without any grant.
#[derive(Debug)]
pub(crate) struct Base {
    host: Host,
    survey: Survey,
    layout: Layout,
    /// The index of each item of the layout.
    paths: BTreeMap<PathBuf, usize>,
    needs: Needs,
    environment: Environment,
    entries: Arc<[CString]>,
    made: Instant,
    mounts: OwnedFd,
    /// The program, and what is mounted for its sake.
    stamps: Vec<(PathBuf, Stamp)>,
}

pub(super) fn lay_out(survey: &Survey, directory: &Path, bare: bool) -> Layout {
    let surroundings = Surroundings {
        engine: Engine::View,
        directory,
        terminal: None,
        temporary: None,
        bare,
    };
    Layout::new(survey, &surroundings)
}

impl Base {
    pub(crate) fn new(kind: &Kind, descriptors: &Descriptors) -> Option<Base> {
        let mounts = watch_mounts()?;
        let program = (PathBuf::from(&kind.program), stamp(kind.program.as_ref()));
        let mut command = Command::new(Default::default(), &kind.program).exact();
        command.policy.bare = kind.bare;
        command.policy.env.clone_from(&kind.env);
        let mut resolver = Resolver::new(working_directory().ok()?);
        let (survey, environment, ..) =
            Planner::survey(&command, descriptors, None, &mut resolver).ok()?;
        let (host, layout) = (
            Host::probe().ok()?,
            lay_out(&survey, "/".as_ref(), kind.bare),
        );
        let items = layout.items.iter();
        let is_lasting = |item: &Item| {
            let parent = item.parent.map(|parent| &layout.items[parent].source);
            item.fit == Fit::Exact && parent != Some(&Source::Private)
        };
        let needed = items.clone().filter(|item| !item.is_system);
        let stamps = needed.map(|item| (item.path.clone(), stamp(&item.path)));
        items.clone().all(is_lasting).then_some(())?;
        Some(Base {
            stamps: stamps.chain([program]).collect(),
            paths: items.map(|item| item.path.clone()).zip(0..).collect(),
            needs: traps::needed(Engine::View, &host, &survey, &layout),
            entries: environment.entries(None).ok()?.into(),
            made: Instant::now(),
            host,
            survey,
            layout,
            environment,
            mounts,
        })
    }

    /// Whether the host is still as it was. It says no only once for a change of mounts.
    pub(crate) fn is_current(&self) -> bool {
        self.made.elapsed() < LIFETIME
            && !have_mounts_changed(&self.mounts)
            && self.stamps.iter().all(|(path, then)| stamp(path) == *then)
    }

    /// What to build for runs that have these needs.
    pub(crate) fn frame(&self, needs: Needs) -> Option<Frame> {
        let mut frame = Frame {
            view: view::identity(),
            entry: Vec::new(),
            private: Vec::new(),
            rules: Vec::new(),
            spare_ruleset: Ruleset::new(&self.host.landlock).ok()?,
            filter: Table::new(needs).filter(),
            traps_metadata: needs.contains(Needs::METADATA),
        };
        for mut step in view::steps(&self.layout, None).ok()? {
            if let Step::Create { target, access, .. } = &mut step {
                let (target, access) = (target.clone(), std::mem::take(access));
                let is_wider = !floor::access(Rights::READ_ONLY).contains(access);
                frame
                    .rules
                    .extend(is_wider.then_some(Step::Allow { target, access }));
            }
            match &step {
                Step::Create { kind, .. } if *kind == c"proc" => frame.entry.push(step),
                Step::Create { .. } => frame.private.push(step),
                Step::Allow { .. } => frame.rules.push(step),
                Step::Enter { .. } => frame.entry.push(step),
                _ => frame.view.push(step),
            }
        }
        for item in &self.layout.items {
            // The rule on the root allows the rest. That on `/usr` shortens Landlock's walk.
            if matches!(item.source, Source::Host(_))
                && (item.is_writable() || item.path.as_os_str() == "/usr")
            {
                frame.rules.push(Step::Allow {
                    target: c_string(item.path.strip_prefix("/").ok()?).ok()?,
                    access: floor::access(item.reach),
                });
            }
        }
        Some(frame)
    }

    /// Whether `path` is a directory of the view's own making, or could be put in one.
    fn has_room_for(&self, path: &Path) -> bool {
        let holder = path.ancestors().find_map(|above| self.paths.get(above));
        holder.is_some_and(|index| {
            matches!(
                self.layout.items[*index].source,
                Source::Scaffold | Source::Private
            )
        })
    }

    /// The grants that add to the base, unless one would change it.
    fn survey(&self, grants: &[Grant], resolver: &mut Resolver) -> Option<Survey> {
        let mut survey = Survey::default();
        for grant in grants {
            let Some(path) = super::exact::direct_path(grant, resolver) else {
                continue;
            };
            if self.has_room_for(&path) && !self.paths.contains_key(&path) {
                survey.add_grant(grant, resolver).ok()?;
            } else if !grant.additive || !self.layout.authority.at(&path).covers(&grant.privileges)
            {
                return None;
            } else if path.starts_with("/dev") || self.has_room_for(&path) {
                // The host's, and not the one that the view has made.
                return None;
            }
        }
        Some(survey)
    }

    /// Plans `command`, which is of this base's kind, unless it needs a sandbox of its own.
    pub(crate) fn visit<'a>(
        self: &Arc<Base>,
        command: &'a Command,
        descriptors: Descriptors,
    ) -> Option<(Visit<'a>, Run, Vec<Relay>)> {
        let limits = &command.policy.limits;
        let mut resolver = Resolver::new(working_directory().ok()?);
        let directory = match &command.directory {
            Some(path) => resolver.follow_existing(path).ok()?.path,
            None => resolver.directory().to_owned(),
        };
        let survey = self.survey(&command.policy.grants, &mut resolver)?;
        let to_make = Some(&*directory).filter(|it| self.has_room_for(it));
        let layout = lay_out(&survey, to_make.unwrap_or("/".as_ref()), true);
        let needs = self.needs
            | traps::needed(Engine::View, &self.host, &survey, &layout)
            | traps::of_descriptors(&descriptors, &layout)
            | limits::needs(limits);
        (POSSIBLE.contains(needs) && floor::reads_everything(&layout)).then_some(())?;
        let is_new = |item: &Item| !self.paths.contains_key(&item.path);
        let (points, mounts) = view::additions(&layout, is_new).ok()?;
        let enforcement = Enforcement::new(limits, Engine::View).ok()?;
        let private = layout
            .items
            .iter()
            .filter(|it| it.source == Source::Private);
        let private = private.map(|item| item.path.as_path());
        let mut bounds = enforcement.bounds(false, private, None).ok()?;
        for (resource, most) in bounds.iter_mut().flat_map(|it| &mut it.resources) {
            // The kernel counts the starter too.
            *most = most.saturating_add((*resource == Resource::Nproc).into());
        }
        let handed = descriptors.hand_over(true).ok()?;
        let arguments = command.arguments.iter().map(c_string);
        let ruleset = floor::create(&self.host.landlock).ok()?;
        floor::lay(
            &ruleset,
            &self.host,
            Engine::View,
            &layout,
            &descriptors,
            None,
        )
        .ok()?;
        let run = Run {
            points: points.into(),
            mounts,
            ruleset,
            descriptors: handed.descriptors,
            directory: c_string(&directory).ok()?,
            program: c_string(&command.program).ok()?,
            arguments: arguments.collect::<Result<_, _>>().ok()?,
            environment: Arc::clone(&self.entries),
            timeout: limits.timeout,
            bounds,
        };
        let visit = Visit {
            base: Arc::clone(self),
            command,
            needs,
            enforcement,
            rest: Some((resolver, survey, descriptors, directory)),
        };
        Some((visit, run, handed.relays))
    }
}

/// One run on a [`Base`].
pub(crate) struct Visit<'a> {
    base: Arc<Base>,
    pub(crate) command: &'a Command,
    pub(crate) needs: Needs,
    pub(crate) enforcement: Enforcement,
    rest: Option<(Resolver, Survey, Descriptors, PathBuf)>,
}

impl Visit<'_> {
    /// The same sandbox as a whole, for its agent and for whoever inspects it.
    pub(crate) fn whole(&mut self) -> Result<(Setup, Nesting, Terms), Error> {
        let changed = || Error::refused("the run was ended: its grants changed as it started");
        let (resolver, added, descriptors, directory) = self.rest.take().ok_or_else(changed)?;
        let mut survey = self.base.survey.clone();
        survey.requests.extend(added.requests);
        let mut planner = Planner {
            command: self.command,
            host: self.base.host,
            chain: Default::default(),
            resolver,
            survey,
            descriptors,
            environment: self.base.environment.clone(),
            directory,
            program: self.command.program.clone().into(),
            may_seal_input: false,
        };
        let draft = planner.draft(Engine::View)?;
        let table = planner.table(&draft, false);
        if draft.serves_files() || table.needs() != self.needs {
            return Err(changed());
        }
        let inherited = planner.descriptors.hand_over(false)?.inherited;
        let (agent, nesting, _) = planner.agent(draft, table, inherited)?;
        Ok((agent, nesting, planner.into_terms()))
    }
}
