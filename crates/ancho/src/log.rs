//! `--log`: grants and denials as JSON Lines.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use ancho_policy::Policy;
use ancho_sandbox::Report;
use ancho_sandbox::watch::json::{printable, with_path};
use ancho_sandbox::watch::{Access, Act, Denial, Observer, Obstacle};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::say;
use crate::own_file;
use crate::util::lock;

/// Changes when a field is removed or gets another meaning.
const VERSION: u32 = 1;
/// How many bytes a program can fill with `allow` records, and again with `deny` records.
const ROOM: usize = 8 << 20;

pub struct Log(Mutex<State>);

struct State {
    file: File,
    denials_only: bool,
    fault: Option<io::Error>,
    /// The agent may still be serving a call whose caller was killed.
    has_ended: bool,
    allowed: Share,
    denied: Share,
    seen: HashSet<Act>,
}

/// One kind of record's share of the file.
#[derive(Default)]
struct Share {
    bytes: usize,
    dropped: u64,
}

impl Share {
    fn admits(&mut self, line: &str) -> bool {
        self.bytes = self.bytes.saturating_add(line.len());
        self.dropped += u64::from(self.bytes > ROOM);
        self.bytes <= ROOM
    }
}

impl State {
    fn write(&mut self, line: &str) {
        if self.fault.is_none() && !self.has_ended {
            self.fault = self.file.write_all(line.as_bytes()).err();
        }
    }
}

impl Log {
    /// Starts to log running `words` under `policy`, which gains a denial of the log itself.
    pub fn open(
        path: &Path,
        denials_only: bool,
        policy: &mut Policy,
        words: &[OsString],
    ) -> Result<Log, Failure> {
        let file = own_file::append_hidden(path, policy);
        let file = file.map_err(|cause| own_file::failure("log", path, &cause))?;
        let mut state = State {
            file,
            denials_only,
            fault: None,
            has_ended: false,
            allowed: Share::default(),
            denied: Share::default(),
            seen: HashSet::new(),
        };
        if ends_within_line(path, &state.file) {
            state.write("\n");
        }
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        state.write(&line("start", json!({ "command": words })));
        if !denials_only {
            grants(policy).for_each(|grant| state.write(&line("grant", grant)));
        }
        if let Some(fault) = &state.fault {
            return Err(own_file::failure("log", path, fault));
        }
        Ok(Log(Mutex::new(state)))
    }

    /// Writes the last record. Without a `report`, the program did not start.
    pub fn finish(&self, report: Option<&Report>) {
        let mut state = lock(&self.0);
        let end = json!({
            "exit_code": report.map(|report| report.exit_code),
            "engine": report.map(|report| report.engine.to_string()),
            "dropped": { "allow": state.allowed.dropped, "deny": state.denied.dropped },
        });
        state.write(&line("end", end));
        state.has_ended = true;
        if let Some(fault) = &state.fault {
            say("warning", &format!("the log is incomplete: {fault}"), None);
        }
    }
}

fn grants(policy: &Policy) -> impl Iterator<Item = Value> {
    let files = policy.grants.iter().filter_map(|grant| {
        let path = std::path::absolute(&grant.path).ok()?;
        let rights: Vec<String> = grant.privileges.rights().privileges().collect();
        (!grant.optional || path.exists()).then(|| with_path(json!({ "rights": rights }), &path))
    });
    let network = &policy.network;
    let connect = network.connect.iter().map(ToString::to_string);
    let listen = network.listen.iter().map(ToString::to_string);
    let loopback = network.loopback.then(|| "localhost:*".to_owned());
    let sockets = (connect.map(|address| ("connect", address)))
        .chain(listen.chain(loopback).map(|address| ("listen", address)));
    files.chain(sockets.map(|(right, address)| json!({ "rights": [right], "address": address })))
}

/// Whether an earlier run was cut short within a line of the log at `path`.
fn ends_within_line(path: &Path, log: &File) -> bool {
    let last_byte = || {
        let length = log.metadata().ok().filter(|it| it.is_file())?.len();
        let mut last = [0];
        let file = File::open(path).ok()?;
        file.read_exact_at(&mut last, length.checked_sub(1)?).ok()?;
        Some(last)
    };
    last_byte().is_some_and(|last| last != *b"\n")
}

fn line(event: &str, mut record: Value) -> String {
    let time = humantime::format_rfc3339_millis(SystemTime::now());
    record["version"] = VERSION.into();
    record["event"] = event.into();
    record["time"] = time.to_string().into();
    record["run"] = std::process::id().into();
    printable(&format!("{record}\n"))
}

impl Observer for Log {
    fn denied(&self, denial: &Denial) {
        if denial.remedy == Err(Obstacle::Hidden) {
            return;
        }
        let (line, mut state) = (line("deny", denial.to_json()), lock(&self.0));
        if state.denied.admits(&line) {
            state.write(&line);
        }
    }

    fn wants_allowed(&self) -> bool {
        !lock(&self.0).denials_only
    }

    fn allowed(&self, access: &Access) {
        let mut state = lock(&self.0);
        if state.denials_only || state.seen.contains(&access.act) {
            return;
        }
        let line = line("allow", access.to_json());
        if state.allowed.admits(&line) {
            state.seen.insert(access.act.clone());
            state.write(&line);
        }
    }
}
