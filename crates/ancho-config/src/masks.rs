//! `unmask`: names that the masks of the same file, and those of the profiles, leave alone.

use ancho_policy::Pattern;

use crate::LoadError;
use crate::entry::Entry;
use crate::layers::Draft;
use crate::source::Source;
use crate::values::{Applied, push};

pub(crate) fn unmask(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let name = entry.text()?;
    check(name)?;
    let glob = Pattern::parse(name, "".as_ref()).map_err(LoadError::new)?;
    entry.source.count(&glob)?;
    push(&mut draft.options.unmask, name.to_owned())
}

/// Fails unless `name` is a name, or a glob for one.
pub(crate) fn check(name: &str) -> Result<(), LoadError> {
    let cause = if name.contains('/') || matches!(name, "" | "." | "..") {
        "it is not one name".to_owned()
    } else if let Err(error) = Pattern::literal("").spare(name.as_ref()) {
        error.to_string()
    } else {
        return Ok(());
    };
    Err(
        LoadError::new(format_args!("cannot unmask `{name}`: {cause}")).with_help(
            "write the name of a file or a directory, such as .env.test, tests or '*.pem'",
        ),
    )
}

impl Draft {
    /// Applies the names of `source` to its own masks. It has added the denials, the names and the
    /// conditionals from these indices on.
    pub(crate) fn unmask_file(
        &mut self,
        source: &Source,
        [denial, name, conditional]: [usize; 3],
    ) -> Result<(), LoadError> {
        let (denials, names) = (
            &mut self.loaded.policy.denials,
            &self.options.unmask[name..],
        );
        let count = (denials.len() - denial).saturating_mul(names.len());
        source.budget.values.spend(count)?;
        spare(&mut denials[denial..], names)?;
        for conditional in &mut self.conditionals[conditional..] {
            spare(&mut conditional.then.loaded.policy.denials, names)?;
        }
        if source.profile.is_some() {
            self.denials_of_profiles.push(denial..denials.len());
            self.options.unmask.truncate(name);
        }
        Ok(())
    }

    /// Applies the names of the flags and of the user's files to the profiles' masks.
    pub(crate) fn unmask_profiles(&mut self) -> Result<(), LoadError> {
        for range in self.denials_of_profiles.drain(..) {
            spare(&mut self.loaded.policy.denials[range], &self.options.unmask)?;
        }
        Ok(())
    }
}

/// Has each mask among `denials` spare `names`.
pub(crate) fn spare(denials: &mut [Pattern], names: &[String]) -> Result<(), LoadError> {
    for mask in denials.iter_mut().filter(|pattern| pattern.is_mask()) {
        for name in names {
            mask.spare(name.as_ref()).map_err(LoadError::new)?;
        }
    }
    Ok(())
}
