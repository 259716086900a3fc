//! The values of `--http` and `--secret` that the core passes on. `ancho-http` reads them.

use std::path::PathBuf;

/// An HTTP request, as it is reported.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// Without its query.
    pub url: String,
    /// The narrowest value of `--http` that allows it.
    pub rule: String,
}

/// A secret, without its value. `ancho_http::Usage` makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// The variable that gets its placeholder, and the hosts that get its value: `NAME@HOST[,HOST]`.
    pub usage: String,
    /// Where the launcher gets its value.
    pub source: SecretSource,
}

/// Where a secret's value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    /// The launcher's own variable of that name.
    Variable,
    /// This file.
    File(PathBuf),
    /// What this line prints, when `/bin/sh` runs it in `/` with no sandbox.
    Command(String),
}
