//! All that the agent knows of one sandbox.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ancho_policy::Authority;
use ancho_sys::confined::Confined;
use ancho_sys::notify::Listener;

use crate::files::{EntryLock, FileState};
use crate::intercept::{Tracer, Workers};
use crate::{Family, Hooks, Inherited, Namespace, Network, Table, lock};

/// The files that a sandbox has, and its rights on them.
#[derive(Debug, Default)]
pub struct Tree {
    /// The rights at each path.
    pub authority: Authority,
    /// What is at each path.
    pub namespace: Namespace,
}

/// What the planner hands to the agent.
#[derive(Debug)]
pub struct Setup {
    /// Which calls are trapped, and their handlers.
    pub table: Table,
    /// The files that the sandbox starts with.
    pub tree: Arc<Tree>,
    /// Who has a say on calls, or learns of them.
    pub hooks: Vec<Arc<dyn Hooks>>,
    /// What decides on sockets.
    pub network: Arc<Network>,
    /// Who takes the sandbox's requests to nest another, if it may make them.
    pub supervisor: Option<crate::Supervisor>,
    /// The root of an outer sandbox's view, if this one has files from there.
    pub outer_view: Option<Arc<OwnedFd>>,
    /// The outer sandbox's lock if this one is nested, and else a new one.
    pub entries: EntryLock,
    /// The descriptors that the program starts with.
    pub inherited: Vec<Inherited>,
}

/// The agent of one sandbox.
#[derive(Debug)]
pub struct Agent {
    pub(crate) setup: Setup,
    /// The tree for calls that start now. A hook may replace it.
    pub(crate) tree: Mutex<Arc<Tree>>,
    pub(crate) family: Family,
    pub(crate) listener: Listener,
    pub(crate) view: Option<Arc<OwnedFd>>,
    /// Whether `view` is the sandbox's own root. If not, Landlock confines the agent.
    pub(crate) is_in_view: bool,
    pub(crate) files: FileState,
    pub(crate) tracer: Tracer,
    pub(crate) workers: Workers,
}

impl Agent {
    /// Makes the agent of the sandbox that is `family`.
    pub fn new(setup: Setup, family: Family, confined: Confined) -> Arc<Agent> {
        Arc::new(Agent {
            is_in_view: confined.root.is_some(),
            view: confined.root.map(Arc::new).or(setup.outer_view.clone()),
            tree: Mutex::new(Arc::clone(&setup.tree)),
            setup,
            family,
            listener: confined.listener,
            files: FileState::default(),
            tracer: Tracer::default(),
            workers: Workers::default(),
        })
    }

    /// What the agent was handed.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub(crate) fn tree(&self) -> Arc<Tree> {
        Arc::clone(&lock(&self.tree))
    }

    /// The sandbox's processes.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Keeps each temporary file that was made beside a granted file, and neither renamed onto it
    /// nor removed, by copying it to a new folder in `TMPDIR`. Returns the paths of the copies. If
    /// one cannot be made, the path is the one that the sandbox knew, at which there is no file.
    pub fn unsaved(&self) -> Vec<PathBuf> {
        self.files.temporaries.keep_leftovers()
    }
}
