//! The flags that make up a policy.

mod home;
mod network;

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ancho_config::{Loaded, parse_duration};
use ancho_policy::{Engine, Grant, Map, Pattern, Policy, Privileges, Size};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};

use crate::failure::Failure;

#[derive(Args)]
pub struct Options {
    /// Read, list and execute beneath PATH
    #[arg(short, long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Read, list, execute, create, change, rename and delete beneath PATH, or write that one file
    #[arg(short, long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Add to the end of FILE and nothing else
    #[arg(long, value_name = "FILE")]
    append: Vec<PathBuf>,
    /// Give exactly these privileges, such as `out=+lookup,+create-file with {+read,+append}`
    #[arg(long, value_name = "PATH=+a,+b", value_parser = OsStringValueParser::new().try_map(grant))]
    grant: Vec<Grant>,
    /// Never open or change what matches (a path or a glob), now or made later
    #[arg(long, value_name = "PATTERN", value_parser = OsStringValueParser::new().try_map(|text| Pattern::parse(text, Path::new(""))))]
    deny: Vec<Pattern>,
    /// Like --deny, but a matching file reads as empty
    #[arg(long, value_name = "PATTERN", value_parser = OsStringValueParser::new().try_map(|text| Pattern::parse(text, Path::new("")).map(Pattern::masking)))]
    mask: Vec<Pattern>,
    /// Show OUTSIDE at the path INSIDE, read-only unless -w INSIDE is given too
    #[arg(long, value_name = "INSIDE=OUTSIDE", value_parser = OsStringValueParser::new().try_map(map))]
    map: Vec<Map>,
    #[command(flatten)]
    pub home: home::HomeOptions,
    #[command(flatten)]
    network: network::NetworkOptions,
    /// Pass or set an environment variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Pass file descriptor N to the program
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    keep_fd: Vec<i32>,
    /// End the run after this long, such as 10s or 1m30s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// End the run once its processes have had this much processor time between them
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    cpu: Option<Duration>,
    /// End the run if it holds more memory than this, such as 256M, with its /tmp and /dev/shm
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Allow this many processes and threads at once
    #[arg(long, value_name = "N")]
    processes: Option<NonZeroU32>,
    /// Let no file be written past this size, such as 1G
    #[arg(long, value_name = "SIZE")]
    file_size: Option<Size>,
    /// Add a policy file, NAME.toml of ~/.config/ancho, or a profile: dev, claude-code, codex, gemini,
    /// opencode, git, c, python, node, rust, go, java, ruby, dotnet or chromium
    #[arg(short, long, value_name = "FILE|NAME")]
    policy: Vec<PathBuf>,
    /// Leave out the system, but for the program's own interpreter and libraries
    #[arg(long)]
    bare: bool,
    /// Let the program start sandboxes of its own with `ancho run`
    #[arg(long)]
    nest: bool,
    /// How to enforce the policy
    #[arg(long)]
    engine: Option<EngineChoice>,
    /// Put no library in the program, and have the agent make every trapped call
    #[arg(long)]
    no_fast_path: bool,
    #[command(flatten)]
    rules: crate::rules::RuleOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum EngineChoice {
    /// view where the host allows user namespaces, and otherwise agent
    Auto,
    /// User, mount, PID and network namespaces that hold only the grants
    View,
    /// No namespaces: ancho makes every system call that names a path on the program's behalf
    Agent,
    /// Weaker: names and metadata outside the grants can be looked up, and /tmp, /dev/shm and
    /// /proc are not private
    Lean,
}

impl EngineChoice {
    pub fn engine(self) -> Option<Engine> {
        match self {
            EngineChoice::Auto => None,
            EngineChoice::View => Some(Engine::View),
            EngineChoice::Agent => Some(Engine::Agent),
            EngineChoice::Lean => Some(Engine::Lean),
        }
    }
}

impl Options {
    /// Adds a policy file or a profile, as `-p` does.
    pub fn add_policy(&mut self, name: PathBuf) {
        self.policy.push(name);
    }

    /// The flags, on top of the files and profiles that they name.
    pub fn load(mut self) -> Result<Loaded, Failure> {
        let (names, engine) = (std::mem::take(&mut self.policy), self.engine);
        let rules = std::mem::take(&mut self.rules);
        let home = std::mem::take(&mut self.home);
        let mut flags = self.flags();
        let is_dry = home.is_dry;
        let options = home.add_to(&mut flags)?;
        flags.rules.plugins = rules.plugins();
        let mut loaded = ancho_config::load_with(flags, &names, options)?;
        if !is_dry {
            require_open(&loaded.policy.keep_fds)?;
        }
        if loaded.kept.is_new_cache {
            crate::kept::remove_orphans();
        }
        rules.set_intercept(&mut loaded.policy);
        // `--engine auto` overrides a file too, though it sets nothing.
        loaded.policy.engine = engine.map_or(loaded.policy.engine, EngineChoice::engine);
        Ok(loaded)
    }

    fn flags(self) -> Policy {
        let mut policy = Policy::default();
        policy.grants.extend(self.read.into_iter().map(Grant::read));
        policy
            .grants
            .extend(self.write.into_iter().map(Grant::write));
        policy
            .grants
            .extend(self.append.into_iter().map(Grant::append));
        policy.grants.extend(self.grant);
        policy.denials.extend(self.deny);
        policy.denials.extend(self.mask);
        policy.maps.extend(self.map);
        self.network.add_to(&mut policy.network);
        policy
            .env
            .extend(self.env.iter().map(|entry| match split(entry, "=") {
                Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                None => (entry.clone(), None),
            }));
        policy.keep_fds.extend(self.keep_fd);
        policy.limits.timeout = self.timeout;
        policy.limits.cpu = self.cpu;
        policy.limits.memory = self.memory;
        policy.limits.processes = self.processes;
        policy.limits.file_size = self.file_size;
        policy.bare = self.bare;
        policy.no_fast_path = self.no_fast_path;
        policy.nest = self.nest;
        policy
    }
}

/// Fails unless each of `numbers` is open. Later, one of ancho's own descriptors could pass for it.
fn require_open(numbers: &[i32]) -> Result<(), Failure> {
    for number in numbers {
        ancho_sys::file::duplicate_number(*number).map_err(|errno| {
            let what = format!("keep descriptor {number}");
            ancho_sandbox::Error::cannot(what, errno).with_help(format!(
                "open it for ancho, as in: ancho run --keep-fd {number} ... {number}<FILE"
            ))
        })?;
    }
    Ok(())
}

/// Splits around the first `separator`.
pub fn split<'a>(text: &'a OsStr, separator: &str) -> Option<(&'a OsStr, &'a OsStr)> {
    let bytes = text.as_bytes();
    let at = bytes
        .windows(separator.len())
        .position(|window| window == separator.as_bytes())?;
    Some((
        OsStr::from_bytes(&bytes[..at]),
        OsStr::from_bytes(&bytes[at + separator.len()..]),
    ))
}

fn grant(text: OsString) -> Result<Grant, String> {
    // A path may hold `=`, and privileges never do.
    let at = text
        .as_bytes()
        .iter()
        .rposition(|byte| *byte == b'=')
        .ok_or("write PATH=+read,+stat")?;
    let (path, privileges) = (
        OsStr::from_bytes(&text.as_bytes()[..at]),
        &text.as_bytes()[at + 1..],
    );
    let privileges = String::from_utf8_lossy(privileges).parse::<Privileges>();
    Ok(Grant::new(
        path,
        privileges.map_err(|error| error.to_string())?,
    ))
}

fn map(text: OsString) -> Result<Map, &'static str> {
    let sides =
        split(&text, "=").filter(|(inside, outside)| !inside.is_empty() && !outside.is_empty());
    let (inside, outside) = sides.ok_or("write INSIDE=OUTSIDE, such as /etc/hosts=./hosts")?;
    Ok(Map {
        inside: inside.into(),
        outside: outside.into(),
    })
}
