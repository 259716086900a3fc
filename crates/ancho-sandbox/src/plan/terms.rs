//! What a policy came to on this host, kept for whoever inspects the sandbox.

use std::path::Path;

use ancho_policy::{Map, Pattern};

use super::Planner;
use super::survey::Survey;

#[derive(Debug)]
pub(crate) struct Terms(Survey);

impl Planner<'_> {
    pub(crate) fn into_terms(self) -> Terms {
        Terms(self.survey)
    }
}

impl Terms {
    /// Whether `path` is granted by ancho alone, and neither by the policy nor for the program.
    pub(crate) fn is_default(&self, path: &Path) -> bool {
        // The loader's cache is among the needs of every program that is not static.
        path == Path::new(crate::needs::cache::PATH)
            || self.0.requests.get(path).is_none_or(|it| it.is_system)
    }

    pub(crate) fn denials(&self) -> &[Pattern] {
        &self.0.denials
    }

    pub(crate) fn maps(&self) -> &[Map] {
        &self.0.maps
    }
}
