//! The protocol of `ancho serve`: JSON-RPC 2.0, one message a line. `docs/protocol.md` specifies it.

mod commands;
mod message;
mod policy;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::process::PidfdFlags;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::commands::Handle;
use self::message::{Code, Fault, Request, text};
pub use self::policy::PolicyText;
use crate::{Ending, Sandbox, lock, spawn, wire};

/// Raised when a method or a field is removed or changes its meaning.
const VERSION: u32 = 1;
/// How many threads wait for a request while nothing is asked.
const MOST_WAITING: usize = 2;

/// The first request, which has not been answered yet.
#[derive(Clone)]
pub struct Start {
    id: Value,
    /// The keys of a policy file.
    pub policy: Map<String, Value>,
    /// Whether each command's denials are wanted.
    pub collects_denials: bool,
    /// A pidfd of this process's parent. A child that the client forked may keep the input open.
    parent: Arc<Option<OwnedFd>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartParameters {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    policy: Map<String, Value>,
    #[serde(default)]
    denials: bool,
}

impl Start {
    /// Reads requests until one starts the sandbox, or the input ends.
    pub fn read() -> Option<Start> {
        let parent = rustix::process::getppid();
        let parent =
            parent.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        loop {
            let request = Request::read()?;
            let id = request.id.clone().unwrap_or_default();
            let parameters = if request.method != "start" {
                Err(Fault::new(
                    Code::Request,
                    "the first request must be `start`",
                ))
            } else if request.params.get("version") != Some(&VERSION.into()) {
                let message = format!("this ancho speaks version {VERSION} of the protocol");
                Err(Fault::new(Code::Version, message).with("versions", [VERSION].as_slice()))
            } else {
                message::parse::<StartParameters>(request.params)
            };
            match parameters {
                Ok(parameters) => {
                    return Some(Start {
                        id,
                        policy: parameters.policy,
                        collects_denials: parameters.denials,
                        parent: Arc::new(parent),
                    });
                }
                Err(fault) => message::answer(&id, Err(fault)),
            }
        }
    }

    /// Answers that the sandbox did not start, perhaps because of one `key` of the policy.
    pub fn refuse(&self, message: &str, help: Option<&str>, key: Option<&str>) {
        let fault = Fault::new(Code::Refused, message);
        message::answer(&self.id, Err(fault.with("help", help).with("key", key)));
    }

    /// Answers that `sandbox` has started, and serves it until the client has gone.
    pub fn serve(self, sandbox: Arc<Sandbox>) {
        let environment = sandbox.environment().iter();
        let environment: Vec<_> = environment
            .map(|(name, value)| [text(name), text(value)])
            .collect();
        let started = json!({
            "version": VERSION,
            "engine": sandbox.engine(),
            "review": sandbox.facts().review,
            "env": environment,
        });
        message::answer(&self.id, Ok(started));
        let session = Arc::new(Session {
            sandbox: Arc::clone(&sandbox),
            reading: Mutex::default(),
            waiting: AtomicUsize::new(0),
            handles: Mutex::default(),
        });
        if session.add_thread().is_err() {
            sandbox.stop();
        } else if let Some(parent) = &*self.parent {
            wire::is_readable(parent, None);
            sandbox.stop();
        }
    }
}

/// Sends the last message: why the sandbox has ended, and the document of `--report`.
pub fn announce_end(ending: &Ending, report: Value) {
    let parameters =
        json!({ "reason": format!("the sandbox {}", ending.reason), "report": report });
    message::write(&json!({ "jsonrpc": "2.0", "method": "ended", "params": parameters }));
}

struct Session {
    sandbox: Arc<Sandbox>,
    /// Held to read a request, and to make its handle before a later request can name that.
    reading: Mutex<()>,
    /// How many threads are reading, or wait to.
    waiting: AtomicUsize,
    /// The commands that can be named, by the id of the request that started each.
    handles: Mutex<HashMap<String, Arc<Handle>>>,
}

impl Session {
    fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        let session = Arc::clone(self);
        spawn(move || session.work())
    }

    /// Each thread answers the request that it has read, and leaves another reading meanwhile.
    fn work(self: Arc<Self>) {
        loop {
            self.waiting.fetch_add(1, SeqCst);
            let reading = lock(&self.reading);
            let Some(request) = Request::read() else {
                self.sandbox.stop();
                return;
            };
            let caller = self.sandbox.caller();
            let handle = self.handle_for(&request);
            drop(reading);
            if self.waiting.fetch_sub(1, SeqCst) == 1 {
                let _ = self.add_thread();
            }
            self.answer(request, handle);
            drop(caller);
            if self.waiting.load(SeqCst) >= MOST_WAITING {
                return;
            }
        }
    }

    /// The command that `request` starts or names.
    fn handle_for(&self, request: &Request) -> Result<Arc<Handle>, Fault> {
        let mut handles = lock(&self.handles);
        if !starts_command(&request.method) {
            let name = request.params.get("process").map(Value::to_string);
            let handle = name.and_then(|name| handles.get(&name).cloned());
            return handle
                .ok_or_else(|| Fault::new(Code::Parameters, "`process` names no command"));
        }
        let id = request.id.as_ref().map(Value::to_string);
        let id = id.filter(|id| !handles.contains_key(id));
        let id =
            id.ok_or_else(|| Fault::new(Code::Request, "this needs an id that is not in use"))?;
        let handle = Arc::new(Handle::new(id.clone())?);
        handles.insert(id, Arc::clone(&handle));
        Ok(handle)
    }

    fn answer(&self, request: Request, handle: Result<Arc<Handle>, Fault>) {
        let Request { id, method, params } = request;
        let reply = |result| {
            if let Some(id) = &id {
                message::answer(id, result);
            }
        };
        let forget = |handle: &Handle| drop(lock(&self.handles).remove(&handle.name));
        let sandbox = &*self.sandbox;
        let result = match method.as_str() {
            "run" | "read_file" | "write_file" => handle.and_then(|handle| {
                let result = match method.as_str() {
                    "run" => handle.run(sandbox, params),
                    "read_file" => handle.read_file(sandbox, params),
                    _ => handle.write_file(sandbox, params),
                };
                forget(&handle);
                handle.conclude(Ok(Value::Null));
                result
            }),
            "spawn" => {
                let spawned = handle.and_then(|handle| {
                    let spawned = handle.spawn(sandbox, params, |started| reply(Ok(started)));
                    spawned.inspect_err(|fault| {
                        forget(&handle);
                        handle.conclude(Err(fault.clone()));
                    })
                });
                match spawned {
                    Ok(()) => return,
                    Err(fault) => Err(fault),
                }
            }
            "read" => handle.and_then(|handle| handle.read(params)),
            "write" => handle.and_then(|handle| handle.write(params)),
            "close" => handle.and_then(|handle| handle.close(params)),
            "signal" => handle.and_then(|handle| handle.signal(params)),
            "kill" => handle.map(|handle| handle.kill()),
            "wait" => handle.and_then(|handle| handle.wait()),
            "release" => handle.map(|handle| {
                forget(&handle);
                handle.release()
            }),
            "stop" => {
                sandbox.stop();
                Ok(Value::Null)
            }
            "start" => Err(Fault::new(Code::Request, "the sandbox has started already")),
            _ => Err(Fault::new(
                Code::Method,
                format!("there is no method {method:?}"),
            )),
        };
        reply(result);
    }
}

fn starts_command(method: &str) -> bool {
    matches!(method, "run" | "spawn" | "read_file" | "write_file")
}
