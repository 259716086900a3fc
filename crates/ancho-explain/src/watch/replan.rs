//! Laying a running sandbox out again with one more grant, as an answer to `--ask` needs.

use std::path::PathBuf;

use ancho_plan::host::Disk;
use ancho_plan::layout::{EnforcedBy, Layout, Setting};
use ancho_plan::requests::{Requests, Source};
use ancho_plan::{Error, Plan, Resolver, Tree};
use ancho_policy::{Grant, Map};

/// All that a sandbox's tree was made from.
#[derive(Clone, Debug)]
pub(crate) struct Replanner {
    requests: Requests,
    setting: Setting,
    scratch: Option<PathBuf>,
}

impl Replanner {
    pub(crate) fn new(requests: &Requests, plan: &Plan) -> Replanner {
        Replanner {
            requests: requests.clone(),
            setting: plan.setting.clone(),
            scratch: plan.scratch.clone(),
        }
    }

    /// The same, as if the policy had held `grant` too.
    pub(crate) fn with(&self, grant: &Grant, resolver: &mut Resolver) -> Result<Replanner, Error> {
        let mut wider = self.clone();
        wider.requests.add_answer(grant, resolver)?;
        Ok(wider)
    }

    /// The sandbox's maps.
    pub(crate) fn maps(&self) -> &[Map] {
        &self.requests.maps
    }

    /// The tree for the agent to decide by.
    pub(crate) fn tree(&self) -> Tree {
        let mut resolver = Resolver::new(Disk, PathBuf::from("/"));
        let mut layout = Layout::new(&self.requests, &self.setting, &mut resolver);
        // A view's mounts are made once, so the agent goes past them to the host's files.
        for item in &mut layout.items {
            if matches!(item.source, Source::Host(_)) {
                item.enforced_by = EnforcedBy::Agent;
            }
        }
        Tree::new(&layout, &self.requests, self.scratch.as_deref())
    }
}
