//! From capabilities to a sandbox's policy.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Grant, Policy, Privileges, Rights};

use crate::capability::{Capability, Object};
use crate::fault::{Fault, Result};

pub struct Sandbox {
    pub policy: Policy,
}

impl Sandbox {
    pub fn new(engine: Option<Engine>) -> Sandbox {
        let mut policy = Policy::default();
        policy.bare = true;
        policy.engine = engine;
        Sandbox { policy }
    }

    /// Grants the program, and returns its path. Linux executes only what may be read.
    pub fn grant_program(&mut self, program: &Capability) -> Result<PathBuf> {
        self.grant_object(
            program,
            ((program.privileges().rights() | Rights::READ) & Rights::FILE).into(),
        )?;
        program.descriptor()?.path()
    }

    pub fn grant(&mut self, capability: &Capability) -> Result<()> {
        let privileges = capability.privileges();
        match capability.object() {
            Object::File(_) => {
                self.grant_object(capability, (privileges.rights() & Rights::FILE).into())?
            }
            Object::Directory(_) => self.grant_object(
                capability,
                privileges.intersection(&Rights::DIRECTORY.into()),
            )?,
            Object::System if capability.is_unrestricted() => self.policy.bare = false,
            Object::SocketFactory => {
                return Err(Fault::new("this build cannot give a program the network"));
            }
            // The rest have no name by which a program could reach them.
            _ => {}
        }
        Ok(())
    }

    fn grant_object(&mut self, capability: &Capability, privileges: Privileges) -> Result<()> {
        let descriptor = capability.descriptor()?;
        let grant = Grant::new(descriptor.path()?, privileges)
            .additive()
            .optional();
        // Once an object is removed, its last path may be another object's.
        if !self.policy.grants.contains(&grant) && descriptor.is_at(&grant.path)? {
            self.policy.grants.push(grant);
        }
        Ok(())
    }

    /// The sandbox, as `--explain` shows it.
    pub fn describe(&self, program: &Path) -> String {
        let shown = |path: &Path| path.to_string_lossy().escape_debug().to_string();
        let system = (!self.policy.bare).then(|| "  the system, read-only\n".to_owned());
        let grants = self
            .policy
            .grants
            .iter()
            .map(|grant| format!("  {}: {}\n", shown(&grant.path), grant.privileges));
        format!(
            "note: running {} with\n{}",
            shown(program),
            system.into_iter().chain(grants).collect::<String>()
        )
    }
}
