//! The flags that say where a program starts, and what it keeps between runs.

use std::ffi::OsString;
use std::path::PathBuf;

use ancho_config::{Home, LoadOptions};
use ancho_policy::Policy;
use clap::Args;

use crate::failure::Failure;

#[derive(Args, Default)]
pub struct HomeOptions {
    /// Start the program in DIR, as the sandbox names it. That grants nothing there
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Give the program a private, writable home that is kept between runs: one of this name, or
    /// this directory if there is a slash
    #[arg(long, value_name = "NAME|DIR")]
    home: Option<OsString>,
    /// Give the profiles empty caches that are thrown away, in place of the project's
    #[arg(long)]
    no_cache: bool,
    /// Keep --mask and the profiles' masks off files and directories of this name, which may be a glob
    #[arg(long, value_name = "NAME")]
    unmask: Vec<String>,
    /// Whether the policy is only looked at, so that nothing may be made for it.
    #[arg(skip)]
    pub is_dry: bool,
    /// Whether a flag holds the run's changes back.
    #[arg(skip)]
    pub is_reviewed: bool,
}

impl HomeOptions {
    /// Adds to `policy` what it can hold, and gives the rest.
    pub fn add_to(self, policy: &mut Policy) -> Result<LoadOptions, Failure> {
        policy.directory = self.cwd;
        let mut options = LoadOptions::default();
        options.home = self.home.map(Home::parse).transpose()?;
        options.no_cache = self.no_cache;
        options.unmask = self.unmask;
        options.is_dry = self.is_dry;
        options.is_reviewed = self.is_reviewed;
        Ok(options)
    }
}
