//! Stacks flags, files and what they include into one policy.
//!
//! The stack is read from the top: flags, then the last `-p`, then what that includes. So the
//! first to set a value decides it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ancho_policy::{Grant, Pattern, Policy, Rights};

use crate::kept::{Home, Kept, Wanted};
use crate::paths::{AskOnce, real};
use crate::reach::{Reach, allow_change};
use crate::source::Source;
use crate::{LoadError, Profile, Repositories, entry, home, host, masks, shill};

/// How deep includes may nest.
const DEEPEST_INCLUDE: usize = 16;
/// How many files and profiles one policy may be made of.
const MOST_SOURCES: usize = 64;

/// A policy together with its files.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Loaded {
    /// What the sandbox is handed.
    pub policy: Policy,
    /// The files and profiles that were read.
    pub sources: Vec<String>,
    /// Where a file asks for the log to go.
    pub log: Option<PathBuf>,
    /// Whether a file asks for a log of denials alone.
    pub denials_only: bool,
    /// What is left out on purpose, so that a denied read of it needs no explaining.
    pub hidden: Vec<Pattern>,
    /// Where a file asks for the report to go.
    pub report: Option<PathBuf>,
    /// Whether a file asks for denials to be explained.
    pub explain: bool,
    /// Whether a file asks for the user to decide denials.
    pub ask: bool,
    /// Whether a file asks for changes to be held back.
    pub review: bool,
    /// Whether a file asks for changes to be listed and dropped.
    pub dry_run: bool,
    /// The review that a file asks to continue: its ID, or `newest`.
    pub resume: Option<String>,
    /// The git repositories that the sandbox can write. Ask it for new commands after the run.
    pub repositories: Repositories,
    /// The home and the cache that are kept between runs. Hold this until the run has ended.
    pub kept: Kept,
}

/// What a command line says besides a [`Policy`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The home that the sandbox gets in place of the user's.
    pub home: Option<Home>,
    /// Whether the profiles' caches are thrown away.
    pub no_cache: bool,
    /// The names that the profiles' masks leave alone, and those of the policy that is loaded.
    pub unmask: Vec<String>,
    /// Whether the policy is only to be looked at, so that no home or cache is made for it.
    pub is_dry: bool,
    /// Whether the run's changes are held back, so that it needs another cache than other runs.
    pub is_reviewed: bool,
}

/// A policy that is being put together.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) loaded: Loaded,
    pub(crate) options: LoadOptions,
    pub(crate) wanted: Wanted,
    /// Which of the denials are the profiles'.
    pub(crate) denials_of_profiles: Vec<Range<usize>>,
    /// The profiles that have been added, each with the paths that were granted above it.
    profiles: Vec<(Profile, BTreeSet<PathBuf>)>,
    /// The rule that a `[[rules]]` table is filling in.
    pub(crate) rule: ancho_rules::Declared,
    /// The secret that a `[[secrets]]` table is filling in.
    pub(crate) secret: crate::http::Declared,
    /// The keys of one value that a file has set.
    pub(crate) settled: BTreeSet<&'static str>,
    /// What the file being read includes, each with the line that says so.
    pub(crate) includes: Vec<(PathBuf, String)>,
    /// What waits until every other grant is known.
    pub(crate) conditionals: Vec<Conditional>,
    /// The grants whose paths must exist, each with the line that made it.
    pub(crate) required: Vec<(Grant, String)>,
    /// The grants and maps of `[optional]`, each with its line.
    pub(crate) optional: Vec<(Grant, String)>,
    /// The grants and maps whose paths are not spelled out in full, each with its line.
    pub(crate) relative: Vec<(Grant, String)>,
    /// The files that the policy was read from, or would have been if they existed.
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) has_git_profile: bool,
    /// The paths at which a map shows something already.
    pub(crate) mapped: BTreeSet<PathBuf>,
    /// The files that include the one being read.
    chain: Vec<PathBuf>,
}

/// A `[[when]]` table: what to add if the rest of the policy gives `right` at `path`.
pub(crate) struct Conditional {
    pub(crate) path: PathBuf,
    pub(crate) right: Rights,
    pub(crate) then: Draft,
}

/// Puts `policy` on top of `names`, each a built-in profile or a file, as `-p` takes them.
///
/// Lists add up. For a single value, a variable, or the grant of one very path, a policy
/// overrides what it includes.
///
/// With or without `names`, this protects the policy's own files and what git would run in a
/// writable checkout, and refuses a relative path that comes to the home folder.
pub fn load(policy: Policy, names: &[impl AsRef<Path>]) -> Result<Loaded, LoadError> {
    load_with(policy, names, LoadOptions::default())
}

/// [`load`], with a home and the other `options`.
pub fn load_with(
    mut policy: Policy,
    names: &[impl AsRef<Path>],
    options: LoadOptions,
) -> Result<Loaded, LoadError> {
    let _asking = AskOnce::begin();
    options.unmask.iter().try_for_each(|it| masks::check(it))?;
    masks::spare(&mut policy.denials, &options.unmask)?;
    let mapped = policy.maps.iter().map(|map| Grant::read(&map.outside));
    for grant in policy.grants.iter().cloned().chain(mapped) {
        if !home::is_spelled_out(&grant.path) {
            home::check_relative(&grant)?;
        }
    }
    if names.is_empty() {
        return Draft::new(policy, options).finish();
    }
    // Only the whole policy says where a sandbox can write. Each round rejects more, or is the last.
    loop {
        let mut draft = Draft::new(policy.clone(), options.clone());
        draft.add_all(names)?;
        if !host::reject_planted_installations(&draft.writable()) {
            return draft.finish();
        }
    }
}

impl Profile {
    /// `policy` with what this profile gives on this host, from the working directory. That can
    /// depend on `policy`: `git` opens a repository only as far as its checkout is granted.
    pub fn beneath(self, policy: Policy) -> Result<Policy, LoadError> {
        Ok(load(policy, &[self.name()])?.policy)
    }
}

impl Draft {
    fn new(policy: Policy, options: LoadOptions) -> Draft {
        let mut draft = Draft {
            options,
            ..Draft::default()
        };
        draft.loaded.policy = policy;
        draft
    }

    /// Adds the profiles and files `names` beneath the flags.
    fn add_all(&mut self, names: &[impl AsRef<Path>]) -> Result<(), LoadError> {
        let policy = &self.loaded.policy;
        let (above, budget) = (granted(&policy.grants), Rc::default());
        self.mapped = policy.maps.iter().map(|map| map.inside.clone()).collect();
        self.reverse_ordered_lists();
        for name in names.iter().rev() {
            let source = Source::open(name.as_ref(), Path::new(""))?;
            self.add(&source.sharing(&budget), &above)?;
        }
        self.reverse_ordered_lists();
        Ok(())
    }

    /// The host's paths that the sandbox may change, if every condition is met.
    fn writable(&self) -> BTreeSet<PathBuf> {
        let drafts = self.conditionals.iter().map(|it| &it.then).chain([self]);
        let grants = drafts.flat_map(|draft| &draft.loaded.policy.grants);
        let changing = grants.filter(|grant| allow_change(grant.privileges.reach()));
        let mut policy = Policy::default();
        policy.grants.extend(changing.cloned());
        policy.maps.clone_from(&self.loaded.policy.maps);
        if let Some(Home::Folder(home)) = &self.options.home {
            policy.grants.push(Grant::write(home));
        }
        Reach::of(&policy).writable
    }

    /// Adds a grant whose path must exist.
    pub(crate) fn require(&mut self, grant: Grant, location: String) {
        self.loaded.policy.grants.push(grant.clone());
        self.required.push((grant, location));
    }

    /// The lists whose order means something are last first while the stack is read.
    fn reverse_ordered_lists(&mut self) {
        let policy = &mut self.loaded.policy;
        policy.env.reverse();
        policy.network.connect.reverse();
        policy.network.listen.reverse();
        policy.network.http.reverse();
        policy.rules.declared.reverse();
        policy.rules.plugins.reverse();
    }

    /// Adds `source`, except for its grants of the paths that a higher layer grants, `above`.
    fn add(&mut self, source: &Source, above: &BTreeSet<PathBuf>) -> Result<(), LoadError> {
        if let Some(profile) = source.profile {
            // A second reading, from lower down, would add nothing.
            let reading = (profile, above.clone());
            if self.profiles.contains(&reading) {
                return Ok(());
            }
            self.profiles.push(reading);
        }
        self.admit(source)?;
        self.wanted.overriding = self.loaded.policy.env.len();
        let (first_denial, first_unmasked) =
            (self.loaded.policy.denials.len(), self.options.unmask.len());
        let start = self.loaded.policy.grants.len();
        let first_conditional = self.conditionals.len();
        let (first_optional, first_relative) = (self.optional.len(), self.relative.len());
        if shill::recognizes(source) {
            shill::read(source, self)?;
        } else {
            entry::read(source, self)?;
        }
        self.inputs.extend(source.inputs.take());
        self.unmask_file(source, [first_denial, first_unmasked, first_conditional])?;
        self.has_git_profile |= source.profile.is_some_and(|it| it.name() == "git");

        let is_free = |grant: &Grant| above.is_empty() || !above.contains(&real(&grant.path));
        let keep_free = |list: &mut Vec<(Grant, String)>, first| {
            let added = list.split_off(first);
            list.extend(added.into_iter().filter(|(grant, _)| is_free(grant)));
        };
        let mut own = self.loaded.policy.grants.split_off(start);
        own.retain(is_free);
        keep_free(&mut self.optional, first_optional);
        keep_free(&mut self.relative, first_relative);
        for Conditional { then, .. } in &mut self.conditionals[first_conditional..] {
            then.loaded.policy.grants.retain(is_free);
            keep_free(&mut then.relative, 0);
        }
        let includes = std::mem::take(&mut self.includes);
        let mut above = above.clone();
        if !includes.is_empty() {
            above.extend(granted(&own));
        }
        self.loaded.policy.grants.extend(own);
        self.chain.push(source.identity.clone());
        for (name, location) in includes {
            Source::open(&name, &source.folder)
                .and_then(|included| self.add(&included.sharing(&source.budget), &above))
                .map_err(|error| error.at(location))?;
        }
        self.chain.pop();
        Ok(())
    }

    fn admit(&mut self, source: &Source) -> Result<(), LoadError> {
        let fault = if self.chain.contains(&source.identity) {
            format!("{} includes itself", source.name)
        } else if self.chain.len() > DEEPEST_INCLUDE {
            format!("includes nest more than {DEEPEST_INCLUDE} deep")
        } else if self.loaded.sources.len() == MOST_SOURCES {
            format!("the policy is made of more than {MOST_SOURCES} files")
        } else {
            self.loaded.sources.push(source.name.clone());
            return Ok(());
        };
        Err(LoadError::new(fault).with_help("remove an include"))
    }
}

/// The paths at which `grants` override those of a lower layer.
fn granted(grants: &[Grant]) -> BTreeSet<PathBuf> {
    let replacing = grants.iter().filter(|grant| !grant.additive);
    replacing.map(|grant| real(&grant.path)).collect()
}
