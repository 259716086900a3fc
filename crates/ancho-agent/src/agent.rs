//! All that the agent knows of one sandbox.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use ancho_policy::Authority;
use ancho_sys::launch::Confined;
use ancho_sys::notify::Listener;

use crate::files::{Created, Ptys, Staging};
use crate::transport::{Injections, Pool};
use crate::{Family, Inherited, Namespace, Table};

/// One for all sandboxes of this process, since a nested one shares its folders with the outer.
static ENTRIES: RwLock<()> = RwLock::new(());

/// What the planner hands to the agent.
#[derive(Debug)]
pub struct Setup {
    /// Which calls are trapped, and their handlers.
    pub table: Table,
    /// The rights at each path of the namespace.
    pub authority: crate::Revisable<Authority>,
    /// What is at each path.
    pub namespace: crate::Revisable<Namespace>,
    /// Who is told what is allowed and refused.
    pub watch: Option<crate::Watch>,
    /// What may be done with sockets.
    pub network: crate::NetworkSetup,
    /// Who takes the sandbox's requests to nest another.
    pub supervisor: crate::Supervisor,
    /// The root of an outer sandbox's view, if this one has files from there.
    pub outer_view: Option<Arc<OwnedFd>>,
    /// The descriptors that the program starts with.
    pub inherited: Vec<Inherited>,
    /// Whether a thread that waits for a call is woken when the last process has gone.
    pub receive_ends: bool,
}

/// The agent of one sandbox.
#[derive(Debug)]
pub struct Agent {
    pub(crate) setup: Setup,
    pub(crate) family: Family,
    pub(crate) listener: Listener,
    pub(crate) view: Option<Arc<OwnedFd>>,
    /// Whether `view` is the sandbox's own root. If not, Landlock confines the agent.
    pub(crate) is_in_view: bool,
    pub(crate) created: Created,
    pub(crate) staging: Staging,
    pub(crate) ptys: Ptys,
    pub(crate) sockets: crate::net::Sockets,
    /// The private directories that have been made.
    pub(crate) private: Mutex<Vec<PathBuf>>,
    pub(crate) umask: OnceLock<rustix::fs::Mode>,
    /// Held for writing across a rename or link, and for reading across any other change of a
    /// directory, so that an entry is still of the type that was decided on.
    pub(crate) entries: &'static RwLock<()>,
    pub(crate) injections: Injections,
    pub(crate) pool: Pool,
}

impl Agent {
    /// Makes the agent of the sandbox that is `family`.
    pub fn new(mut setup: Setup, family: Family, confined: Confined) -> Arc<Agent> {
        if setup.watch.is_some() && setup.network.resolver.is_none() {
            // It refuses every name, and so shows the watcher which were wanted.
            setup.network.resolver = crate::Resolver::open().ok();
        }
        Arc::new(Agent {
            is_in_view: confined.root.is_some(),
            view: confined.root.map(Arc::new).or(setup.outer_view.clone()),
            setup,
            family,
            listener: confined.listener,
            created: Created::default(),
            staging: Staging::default(),
            ptys: Ptys::default(),
            sockets: Default::default(),
            private: Mutex::default(),
            umask: OnceLock::new(),
            entries: &ENTRIES,
            injections: Injections::default(),
            pool: Pool::default(),
        })
    }

    /// What the agent was handed.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The sandbox's processes.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Temporary files, made beside a granted file, that were neither renamed onto it nor removed.
    pub fn unsaved(&self) -> Vec<PathBuf> {
        self.staging.paths()
    }
}
