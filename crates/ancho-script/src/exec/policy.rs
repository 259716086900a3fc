//! From capabilities to a sandbox's policy.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy, Privileges, Rights, SocketFactory};
use ancho_sandbox::watch::text::plain;

use crate::fault::Result;
use crate::object::Object;
use crate::options::Options;
use crate::syntax::Kind;
use crate::value::Capability;

/// Unix, IPv4 and IPv6.
const FAMILIES: [i32; 3] = [1, 2, 10];
/// Streams, datagrams and sequenced packets.
const SOCKET_TYPES: [i32; 3] = [1, 2, 5];

pub struct Sandbox {
    pub policy: Policy,
    /// What has been granted, each with its path if it has one.
    pub capabilities: Vec<(Option<PathBuf>, Capability)>,
    /// Whether `--debug` lifts the contracts.
    is_debugged: bool,
}

impl Sandbox {
    pub fn new(options: &Options) -> Sandbox {
        let mut policy = Policy::default();
        policy.bare = true;
        policy.engine = options.engine;
        Sandbox {
            policy,
            capabilities: Vec::new(),
            is_debugged: options.debug,
        }
    }

    /// Grants the program, and returns its path. Linux executes only what may be read.
    pub fn grant_program(&mut self, program: &Capability) -> Result<PathBuf> {
        let rights = (program.privileges().rights() | Rights::READ) & Rights::FILE;
        self.grant_object(program, rights.into())?;
        program.descriptor()?.path()
    }

    pub fn grant(&mut self, capability: &Capability) -> Result<()> {
        if let Object::Plain(Kind::Environment) = capability.object() {
            self.grant_variables(capability);
            return Ok(());
        }
        let mut privileges = capability.privileges();
        if self.is_debugged {
            privileges = capability.lifted().privileges();
            self.capabilities
                .push((capability.object().path(), capability.clone()));
        }
        match capability.object() {
            Object::File(_) => {
                self.grant_object(capability, (privileges.rights() & Rights::FILE).into())?
            }
            Object::Directory(_) => self.grant_object(
                capability,
                privileges.intersection(&Rights::DIRECTORY.into()),
            )?,
            Object::Plain(Kind::System) if capability.is_unrestricted() => self.policy.bare = false,
            Object::Plain(Kind::SocketFactory) => {
                self.grant_sockets(capability, privileges.rights() & Rights::SOCKET)
            }
            // The rest have no name by which a program could reach them.
            _ => {}
        }
        Ok(())
    }

    fn grant_variables(&mut self, environment: &Capability) {
        for (name, value) in std::env::vars_os() {
            if environment.satisfies(|set| set.variables.contains(&name.as_bytes().into())) {
                self.policy.env.push((name, Some(value)));
            }
        }
    }

    fn grant_sockets(&mut self, factory: &Capability, rights: Rights) {
        for family in FAMILIES {
            for kind in SOCKET_TYPES {
                if !rights.is_empty()
                    && factory.satisfies(|set| {
                        set.allows_family(family.into()) && set.allows_type(kind.into())
                    })
                {
                    let allowed = SocketFactory::new(Some(family), Some(kind), rights);
                    self.policy.network.factories.push(allowed);
                }
            }
        }
    }

    fn grant_object(&mut self, capability: &Capability, privileges: Privileges) -> Result<()> {
        let descriptor = capability.descriptor()?;
        let mut grant = Grant::new(descriptor.path()?, privileges).additive();
        if descriptor.is_missing() {
            // The program gets the name, and creates the file if it writes it.
            if !grant.privileges.rights().contains(Rights::APPEND) {
                return Ok(());
            }
        } else if descriptor.is_at(&grant.path)? {
            grant = grant.optional();
        } else {
            // Once an object is removed, its last path may be another object's.
            return Ok(());
        }
        if !self.policy.grants.contains(&grant) {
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
