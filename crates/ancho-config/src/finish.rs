//! What can be settled only once every layer of a policy has been read.

use std::collections::BTreeSet;
use std::path::Path;

use ancho_plan::host::Disk;
use ancho_plan::text::near_miss;
use ancho_policy::{Grant, Rights};

use crate::folders::is_kept;
use crate::layers::{Conditional, Draft};
use crate::paths::{Resolved, real};
use crate::protect::{plugin_files, protect};
use crate::reach::{Reach, allow_change};
use crate::{LoadError, Loaded, environment, git, home};

impl Draft {
    pub(crate) fn finish(mut self) -> Result<Loaded, LoadError> {
        self.unmask_profiles()?;
        self.grant_home_folder()?;
        environment::bring_along(&mut self.loaded.policy);
        self.drop_redirected_tools();
        self.meet_conditions();
        for (grant, location) in &self.relative {
            home::check_relative(grant).map_err(|error| error.at(location))?;
        }
        self.check_required_paths()?;
        self.check_optional_links()?;

        let policy = &mut self.loaded.policy;
        let reach = Reach::of(policy);
        crate::http::hide_secret_files(policy, &reach);
        self.inputs.extend(plugin_files(policy));
        for input in &self.inputs {
            protect(policy, &reach, input);
        }
        crate::reviews::hide(policy, &reach);
        self.loaded.repositories = if self.has_git_profile {
            git::open(policy, &reach, self.options.home.is_some())?
        } else {
            git::close(policy, &reach)
        };
        self.keep(&reach)?;
        Ok(self.loaded)
    }

    /// Drops each grant of `[tools]` that is missing, or that goes through a link which the
    /// sandbox can change: an earlier run may have aimed it anywhere. Nor is a tool taken from
    /// another sandbox's home or cache.
    fn drop_redirected_tools(&mut self) {
        let is_tool = |grant: &Grant| grant.optional && grant.additive;
        let policy = &mut self.loaded.policy;
        if !policy.grants.iter().any(is_tool) {
            return;
        }
        let grants = &mut policy.grants;
        grants.retain(|grant| !is_tool(grant) || grant.path.exists());
        let reach = Reach::of(policy);
        let grants = &mut policy.grants;
        let is_installed = |found: Resolved| !reach.can_redirect(&found) && !is_kept(&found.path);
        grants.retain(|grant| !is_tool(grant) || is_installed(Resolved::new(&grant.path)));
    }

    fn meet_conditions(&mut self) {
        if self.conditionals.is_empty() {
            return;
        }
        let policy = &mut self.loaded.policy;
        let authority = Reach::of(policy).authority;
        for Conditional { path, right, then } in self.conditionals.drain(..) {
            if authority.at(&real(&path)).rights().contains(right) {
                let added = then.loaded.policy;
                policy.grants.extend(added.grants);
                policy.denials.extend(added.denials);
                self.required.extend(then.required);
                self.relative.extend(then.relative);
            }
        }
    }

    /// An optional path need not have existed in an earlier run, which could then make it a link
    /// to anything. So such a link may lead only to what the rest of the policy grants.
    fn check_optional_links(&self) -> Result<(), LoadError> {
        let mut linked = Vec::new();
        for (grant, location) in &self.optional {
            let resolved = Resolved::new(&grant.path);
            if !resolved.links.is_empty() && resolved.path.exists() {
                linked.push((grant, location, resolved));
            }
        }
        if linked.is_empty() {
            return Ok(());
        }
        let mut rest = self.loaded.policy.clone();
        let reach = Reach::of(&rest);
        linked.retain(|(.., resolved)| reach.can_redirect(resolved));
        let suspects: BTreeSet<_> = linked.iter().map(|(grant, ..)| &grant.path).collect();
        rest.grants.retain(|grant| !suspects.contains(&grant.path));
        rest.maps.retain(|map| !suspects.contains(&map.outside));
        let rest = Reach::of(&rest);
        for (grant, location, Resolved { path, .. }) in linked {
            let wanted = grant.privileges.reach();
            if rest.rights(&path).contains(wanted) || !allow_change(wanted) && rest.can_read(&path)
            {
                continue;
            }
            let message = format!(
                "cannot grant {}: it leads to {} by a link that a sandbox could have made",
                grant.path.display(),
                path.display()
            );
            let help = "if the link is yours, name its target, or move the entry out of [optional]";
            return Err(LoadError::new(message).with_help(help).at(location));
        }
        Ok(())
    }

    /// The planner would refuse a missing path too, but could not name the line.
    fn check_required_paths(&self) -> Result<(), LoadError> {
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
            let advice = if grant.additive {
                "check the path, or create it first"
            } else {
                "check the path, or list it under [optional]"
            };
            let help = near_miss(&Disk, &grant.path).unwrap_or(advice.to_owned());
            let message = format!("cannot grant {}: {cause}", grant.path.display());
            return Err(LoadError::new(message).with_help(help).at(location));
        }
        Ok(())
    }
}
