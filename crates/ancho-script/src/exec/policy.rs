//! From capabilities to a sandbox's policy.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Grant, Policy, Privileges, Rights, SocketFactory};
use ancho_sandbox::watch::text::plain;

use crate::capability::{Capability, Object};
use crate::fault::Result;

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
                self.grant_sockets(capability, privileges.rights() & Rights::SOCKET)
            }
            // The rest have no name by which a program could reach them.
            _ => {}
        }
        Ok(())
    }

    fn grant_sockets(&mut self, factory: &Capability, rights: Rights) {
        let kinds = FAMILIES
            .into_iter()
            .flat_map(|family| SOCKET_TYPES.map(|kind| (family, kind)));
        let allowed = kinds.filter(|&(family, kind)| {
            !rights.is_empty()
                && factory.satisfies(|set| set.allows_socket(family.into(), kind.into()))
        });
        self.policy.network.factories.extend(
            allowed.map(|(family, kind)| SocketFactory::new(Some(family), Some(kind), rights)),
        );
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
        let system = (!self.policy.bare).then(|| "  the system, read-only\n".to_owned());
        let grants = self
            .policy
            .grants
            .iter()
            .map(|grant| format!("  {}: {}\n", plain(&grant.path), grant.privileges));
        let sockets = self.policy.network.factories.iter().filter_map(|factory| {
            Some(format!(
                "  sockets of family {} and type {}: {}\n",
                factory.family?, factory.kind?, factory.rights
            ))
        });
        format!(
            "note: ran {} with\n{}",
            plain(program),
            system
                .into_iter()
                .chain(grants)
                .chain(sockets)
                .collect::<String>()
        )
    }
}
