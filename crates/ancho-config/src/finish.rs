//! What can be settled only once every layer of a policy has been read.

use std::collections::BTreeSet;
use std::path::Path;

use ancho_policy::internal::near_miss;
use ancho_policy::{Authority, Grant, Policy, Rights};

use crate::layers::{Conditional, Draft, real};
use crate::{LoadError, Loaded};

impl Draft {
    pub(crate) fn finish(mut self) -> Result<Loaded, LoadError> {
        self.distrust_tools();
        self.meet_conditions();
        self.check_paths()?;
        Ok(self.loaded)
    }

    /// Drops each grant of `[tools]` that is missing, or that goes through a link which the
    /// sandbox can change: an earlier run may have aimed it anywhere.
    fn distrust_tools(&mut self) {
        let policy = &mut self.loaded.policy;
        let is_tool = |grant: &Grant| grant.optional && grant.additive;
        policy
            .grants
            .retain(|grant| !is_tool(grant) || grant.path.exists());
        let authority = authority(policy);
        let is_writable = |folder: &Path| {
            let rights = authority.at(&real(folder)).rights();
            rights.contains(Rights::ADD_SYMLINK)
        };
        let is_exposed = |grant: &Grant| {
            let path = std::path::absolute(&grant.path).unwrap_or_default();
            let mut links = path.ancestors().filter(|name| name.is_symlink());
            links.any(|link| link.parent().is_some_and(is_writable))
        };
        policy
            .grants
            .retain(|grant| !is_tool(grant) || !is_exposed(grant));
    }

    fn meet_conditions(&mut self) {
        if self.conditionals.is_empty() {
            return;
        }
        let policy = &mut self.loaded.policy;
        let authority = authority(policy);
        for Conditional { path, right, then } in self.conditionals.drain(..) {
            if authority.at(&real(&path)).rights().contains(right) {
                let added = then.loaded.policy;
                policy.grants.extend(added.grants);
                policy.denials.extend(added.denials);
                self.required.extend(then.required);
            }
        }
    }

    /// The launcher would refuse these paths too, but could not name the line.
    fn check_paths(&self) -> Result<(), LoadError> {
        let maps = &self.loaded.policy.maps;
        let mapped: BTreeSet<_> = maps.iter().map(|map| real(&map.inside)).collect();
        for (grant, location) in &self.required {
            let Err(error) = grant.path.metadata() else {
                continue;
            };
            let path = real(&grant.path);
            let may_create = !grant.additive
                && grant.privileges.rights().contains(Rights::APPEND)
                && !grant.path.as_os_str().as_encoded_bytes().ends_with(b"/")
                && path.parent().is_some_and(Path::is_dir);
            if may_create || path.ancestors().any(|inside| mapped.contains(inside)) {
                continue;
            }
            let cause = match error.kind() {
                std::io::ErrorKind::NotFound => "no such file or directory".to_owned(),
                kind => kind.to_string(),
            };
            let help = near_miss(&grant.path).unwrap_or_else(|| match grant.additive {
                true => "check the path, or create it first".to_owned(),
                false => "check the path, or list it under [optional]".to_owned(),
            });
            let message = format!("cannot grant {}: {cause}", grant.path.display());
            return Err(LoadError::new(message).with_help(help).at(location));
        }
        Ok(())
    }
}

fn authority(policy: &Policy) -> Authority {
    let mut authority = Authority::default();
    for grant in &policy.grants {
        let mut grant = grant.clone();
        grant.path = real(&grant.path);
        authority.grant(&grant);
    }
    for pattern in &policy.denials {
        authority.deny(&pattern.with_prefix(real(pattern.prefix())));
    }
    authority
}
