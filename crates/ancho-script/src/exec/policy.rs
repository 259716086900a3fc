//! From capabilities to a sandbox's policy.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Grant, Policy, Privileges, Rights, SocketFactory};
use ancho_sandbox::watch::text::plain;

use crate::fault::Result;
use crate::object::Object;
use crate::value::Capability;

/// Unix, IPv4 and IPv6.
const FAMILIES: [i32; 3] = [1, 2, 10];
/// Streams, datagrams and sequenced packets.
const SOCKET_TYPES: [i32; 3] = [1, 2, 5];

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
        let rights = (program.privileges().rights() | Rights::READ) & Rights::FILE;
        self.grant_object(program, rights.into())?;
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
                self.grant_sockets(capability, privileges.rights() & Rights::SOCKET)
            }
            // The rest have no name by which a program could reach them.
            _ => {}
        }
        Ok(())
    }

    fn grant_sockets(&mut self, factory: &Capability, rights: Rights) {
        for family in FAMILIES {
            for kind in SOCKET_TYPES {
                if !rights.is_empty()
                    && factory.satisfies(|set| set.allows_socket(family.into(), kind.into()))
                {
                    let allowed = SocketFactory::new(Some(family), Some(kind), rights);
                    self.policy.network.factories.push(allowed);
                }
            }
        }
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
        let mut text = format!("note: ran {} with\n", plain(program));
        if !self.policy.bare {
            text += "  the system, read-only\n";
        }
        for grant in &self.policy.grants {
            text += &format!("  {}: {}\n", plain(&grant.path), grant.privileges);
        }
        for factory in &self.policy.network.factories {
            if let (Some(family), Some(kind)) = (factory.family, factory.kind) {
                let rights = factory.rights;
                text += &format!("  sockets of family {family} and type {kind}: {rights}\n");
            }
        }
        text
    }
}
