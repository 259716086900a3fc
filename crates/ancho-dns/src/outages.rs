//! Keeping a name server's failure from looking as if the name did not exist.
//!
//! After `SERVFAIL` a resolver tries the name in each search domain, and reports the last answer.
//! Those longer names are not granted, so that would be `NXDOMAIN`.

use std::sync::{Mutex, PoisonError};

use ancho_agent::BoundedMap;
use ancho_nss::LookupError;

/// For each name that has been looked up, whether its name server failed the last time.
#[derive(Debug, Default)]
pub struct Outages(Mutex<BoundedMap<Vec<u8>, bool>>);

impl Outages {
    /// `result`, unless the name was not found and starts with one whose server has failed.
    pub(crate) fn amend<T>(
        &self,
        labels: &[&[u8]],
        result: Result<T, LookupError>,
    ) -> Result<T, LookupError> {
        let name = |length: usize| labels[..length].join(&b'.').to_ascii_lowercase();
        let mut failed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let error = result.as_ref().err();
        failed.insert(name(labels.len()), error == Some(&LookupError::Unavailable));
        let has_failed = |length| failed.get(&name(length)) == Some(&true);
        if error.is_some() && (1..labels.len()).any(has_failed) {
            return Err(LookupError::Unavailable);
        }
        result
    }
}
