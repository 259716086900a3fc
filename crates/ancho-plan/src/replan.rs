//! Laying a running sandbox out again with one more grant, as an answer to `--ask` needs.

use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Map};

use crate::host::Disk;
use crate::layout::{EnforcedBy, Layout, Setting};
use crate::requests::Requests;
use crate::{Error, Resolver, Tree};

/// All that a sandbox's tree was made from.
#[derive(Clone, Debug)]
pub struct Replanner {
    requests: Requests,
    setting: Setting,
    scratch: Option<PathBuf>,
}

impl Replanner {
    pub(crate) fn new(requests: &Requests, setting: Setting, scratch: Option<&Path>) -> Replanner {
        Replanner {
            requests: requests.clone(),
            setting,
            scratch: scratch.map(Path::to_owned),
        }
    }

    /// The same, as if the policy had held `grant` too.
    pub fn with(&self, grant: &Grant, resolver: &mut Resolver) -> Result<Replanner, Error> {
        let mut wider = self.clone();
        wider.requests.add_answer(grant, resolver)?;
        Ok(wider)
    }

    /// The sandbox's maps.
    pub fn maps(&self) -> &[Map] {
        &self.requests.maps
    }

    /// The tree for the agent to decide by.
    pub fn tree(&self) -> Tree {
        let mut resolver = Resolver::new(Disk, PathBuf::from("/"));
        let mut layout = Layout::new(&self.requests, &self.setting, &mut resolver);
        // A view's mounts are made once, so the agent goes past them to the host's files.
        for item in &mut layout.items {
            if item.is_on_host() {
                item.enforced_by = EnforcedBy::Agent;
            }
        }
        Tree::new(&layout, &self.requests, self.scratch.as_deref())
    }
}
