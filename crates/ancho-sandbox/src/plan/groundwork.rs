//! The system's part of a view, built before there is a command for it.
//!
//! It serves only a plan that would have taken every one of the same steps on the same host, so the
//! view comes out as it would have without it.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_policy::Engine;
use ancho_sys::launch::Site;

use super::draft::Ground;
use super::reuse::lay_out;
use super::stamp::{Stamp, have_mounts_changed, stamp, watch_mounts};
use super::survey::Survey;
use super::{exact, view};
use crate::Command;
use crate::chain::Resolver;

#[derive(Debug)]
pub(crate) struct Groundwork {
    site: Site,
    system: Survey,
    mounts: OwnedFd,
    /// The directories that hold what is mounted.
    stamps: Vec<(PathBuf, Stamp)>,
}

/// The system's files, as a plan is to take them.
#[derive(Debug)]
pub(crate) struct System(pub(super) Survey);

impl Groundwork {
    /// Also returns what sets the keeper to work, on the calling thread's processor.
    pub(crate) fn lay() -> Option<(Groundwork, impl FnOnce())> {
        let mounts = watch_mounts()?;
        let site = Site::open_here(view::identity()).ok()?;
        let stamped = |path: &Path| (path.to_owned(), stamp(path));
        // Before it is listed.
        let mut stamps = vec![stamped("/etc".as_ref())];
        let mut system = Survey::default();
        system.add_system(false, &mut Resolver::new("/".into()));
        let holders: BTreeSet<_> = system.requests.keys().flat_map(|it| it.parent()).collect();
        stamps.extend(holders.into_iter().map(stamped));
        let mut common = system.clone();
        exact::hide_terminal(&mut common);
        let rouse = site.begin(view::first_steps(&lay_out(&common, "/".as_ref(), false)).ok()?);
        let groundwork = Groundwork {
            site,
            system,
            mounts,
            stamps,
        };
        Some((groundwork, rouse))
    }

    /// Whether `command` has the system in a view, and needs no keeper of another kind.
    pub(crate) fn suits(command: &Command) -> bool {
        let policy = &command.policy;
        !policy.bare
            && policy.maps.is_empty()
            && policy.limits.cpu.is_none()
            && policy.engine.is_none_or(|engine| engine == Engine::View)
    }

    /// Gives nothing if the host has changed meanwhile.
    pub(crate) fn take_up(self) -> Option<(Ground, System)> {
        let is_current = !have_mounts_changed(&self.mounts)
            && self.stamps.iter().all(|(path, then)| stamp(path) == *then);
        is_current.then(|| (Ground::of_view(self.site), System(self.system)))
    }
}
