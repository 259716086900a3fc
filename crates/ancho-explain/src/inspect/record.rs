//! What a host says of one of its sandboxes.
//!
//! It says so in a sealed memory file that it holds open. Reading that through `/proc` takes the
//! right to look into the host, which its user has and no sandbox does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ancho_agent::{Identity, Setup};
use ancho_limits::Limit;
use ancho_plan::requests::Requests;
use ancho_policy::{Engine, Grant, Policy, Privileges};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

const LARGEST: u64 = 64 << 20;
const SEALS: SealFlags = SealFlags::SEAL
    .union(SealFlags::SHRINK)
    .union(SealFlags::GROW)
    .union(SealFlags::WRITE);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) engine: String,
    pub(super) grants: Vec<RecordedGrant>,
    pub(super) denials: Vec<String>,
    pub(super) masks: Vec<String>,
    /// Inside, then outside.
    pub(super) maps: Vec<(OsString, OsString)>,
    pub(super) scratch: Option<OsString>,
    /// Everything else, as flags and their values.
    pub(super) flags: Vec<(String, String)>,
    /// The device, inode and rights of each descriptor that the program started with.
    pub(super) inherited: Vec<(u64, u64, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RecordedGrant {
    pub(super) path: OsString,
    pub(super) privileges: String,
    pub(super) is_additive: bool,
    pub(super) is_default: bool,
}

impl RecordedGrant {
    pub(super) fn grant(&self) -> Option<Grant> {
        let mut grant = Grant::new(&self.path, self.privileges.parse::<Privileges>().ok()?);
        grant.additive = self.is_additive;
        Some(grant)
    }
}

/// What a record is made from.
#[derive(Debug)]
pub struct Origin {
    /// What was asked for.
    pub policy: Policy,
    /// Its paths, resolved.
    pub requests: Requests,
    /// Whether someone may widen the policy.
    pub asks: bool,
}

/// The name holds the version, since the layout of a record may change with it.
fn file_name(keeper: i32) -> String {
    format!("ancho-{}-sandbox-{keeper}", env!("CARGO_PKG_VERSION"))
}

impl Origin {
    /// Publishes the record for as long as the result is open.
    pub fn publish(
        &self,
        keeper: i32,
        engine: Engine,
        setup: &Setup,
        scratch: Option<&Path>,
    ) -> io::Result<File> {
        let bytes = postcard::to_allocvec(&self.record(engine, setup, scratch));
        let bytes = bytes.map_err(io::Error::other)?;
        // Writing past the limit would kill this process.
        let most = rustix::process::getrlimit(Resource::Fsize).current;
        if most.is_some_and(|most| bytes.len() as u64 > most) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(rustix::fs::memfd_create(file_name(keeper), flags)?);
        file.write_all(&bytes)?;
        rustix::fs::fcntl_add_seals(&file, SEALS)?;
        Ok(file)
    }

    fn record(&self, engine: Engine, setup: &Setup, scratch: Option<&Path>) -> Record {
        let grants = setup.tree.authority.grants().into_iter();
        let grants = grants.map(|grant| RecordedGrant {
            privileges: grant.privileges.to_string(),
            is_additive: grant.additive,
            is_default: self.requests.is_default(&grant.path),
            path: grant.path.into(),
        });
        let maps = self.requests.maps.iter().cloned();
        let inherited = setup.inherited.iter().map(|inherited| {
            let Identity(device, inode) = inherited.identity;
            (device, inode, inherited.rights.bits())
        });
        let patterns = |are_masks: bool| {
            let patterns = self.requests.denials.iter();
            let patterns = patterns.filter(|it| it.is_mask() == are_masks);
            patterns.map(|it| it.to_string()).collect()
        };
        Record {
            engine: engine.to_string(),
            grants: grants.filter(|it| !it.privileges.is_empty()).collect(),
            denials: patterns(false),
            masks: patterns(true),
            maps: maps
                .map(|it| (it.inside.into(), it.outside.into()))
                .collect(),
            scratch: scratch.map(OsString::from),
            flags: self.flags(),
            inherited: inherited.collect(),
        }
    }

    fn flags(&self) -> Vec<(String, String)> {
        let (network, limits) = (&self.policy.network, &self.policy.limits);
        let flag = |name: &str, value: &dyn ToString| (name.to_owned(), value.to_string());
        let mut flags = Vec::new();
        flags.extend(network.connect.iter().map(|it| flag("connect", it)));
        flags.extend(network.listen.iter().map(|it| flag("listen", it)));
        flags.extend(network.loopback.then(|| flag("loopback", &"")));
        flags.extend(network.socks.iter().map(|it| flag("socks", it)));
        flags.extend(network.http.iter().map(|it| flag("http", it)));
        flags.extend(network.secrets.iter().map(|it| flag("secret", &it.usage)));
        let factories = network.factories.iter();
        flags.extend(factories.map(|it| flag("socket-factory", &it.rights)));
        flags.extend(self.asks.then(|| flag("ask", &"")));
        let limit = |limit: Limit| Some(flag(&limit.to_string(), &limit.amount(limits)?));
        flags.extend(Limit::ALL.into_iter().filter_map(limit));
        flags
    }
}

impl Record {
    /// The record that `host` holds for the sandbox of `keeper`.
    pub(super) fn read(host: i32, keeper: i32) -> io::Result<Option<Record>> {
        let wanted = PathBuf::from(format!("/memfd:{} (deleted)", file_name(keeper)));
        let links = std::fs::read_dir(format!("/proc/{host}/fd"))?.flatten();
        let mut links = links.map(|entry| entry.path());
        let Some(link) = links.find(|link| link.read_link().is_ok_and(|name| name == wanted))
        else {
            return Ok(None);
        };
        // The number may have passed to something that would block.
        let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(link, flags, rustix::fs::Mode::empty())?);
        if !rustix::fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SEALS)) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(file, LARGEST), &mut bytes)?;
        Ok(postcard::from_bytes(&bytes).ok())
    }
}
