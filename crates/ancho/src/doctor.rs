//! `ancho doctor`. It finds out what works by trying, as `--engine auto` does.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::time::Duration;

use ancho_policy::{Engine, Intercept, Policy, Size};
use ancho_sandbox::{Command, Emulation, Report};
use ancho_sys::landlock::{AccessFs, AccessNet, Features, Scope};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::apparmor;
use crate::failure::Failure;
use crate::output::print;

/// Raised when a field of the JSON is removed or changes its meaning.
const VERSION: u32 = 1;
/// Settings that keep an ordinary user from building a view, and the value at which each does.
const RESTRICTIONS: [(&str, &str); 3] = [
    (apparmor::RESTRICTION, "1"),
    ("kernel.unprivileged_userns_clone", "0"),
    ("user.max_user_namespaces", "0"),
];
/// What this processor lacks, beyond what the trials find.
const MISSING: &[(&str, &str)] = if cfg!(target_arch = "aarch64") {
    &[
        (
            "strace",
            "does not work in a sandbox, where it could change a call behind the filter",
        ),
        (
            "restarts",
            "an ignored signal can end epoll_wait with EINTR, or cut a write short",
        ),
    ]
} else {
    &[]
};

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Trial = Result<Report, Failure>;

struct Findings {
    landlock: Option<Features>,
    /// With every limit, and with the choices left to ancho.
    auto: Trial,
    engines: [(&'static str, Trial); 3],
    intercepts: [(&'static str, Trial); 2],
}

impl Doctor {
    pub fn run(self) -> Result<(), Failure> {
        let findings = Findings::gather();
        let page = match self.json {
            true => format!("{:#}\n", findings.json()),
            false => findings.page(),
        };
        print(&page)?;
        findings.auto.map(drop)
    }
}

/// Runs `ancho --version` in a sandbox.
fn try_with(choose: impl FnOnce(&mut Policy)) -> Trial {
    let unprepared = |cause| Failure::new(format!("cannot prepare a trial: {cause}"));
    let mut policy = Policy::default();
    policy.limits.timeout = Some(Duration::from_secs(30));
    choose(&mut policy);
    let null = || {
        File::options()
            .read(true)
            .write(true)
            .open("/dev/null")
            .map_err(unprepared)
    };
    let command = Command::new(policy, std::env::current_exe().map_err(unprepared)?);
    let command = command.args(["--version"]).current_dir("/");
    let command = command.stdin(null()?).stdout(null()?).stderr(null()?);
    let report = command.spawn()?.wait()?;
    match report.exit_code {
        0 => Ok(report),
        code => Err(Failure::new(format!(
            "a trial program ended with status {code}"
        ))),
    }
}

/// Whether this host lets the user build a view.
pub fn allows_views() -> bool {
    try_with(|policy| policy.engine = Some(Engine::View)).is_ok()
}

fn setting(name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    Some(text.ok()?.trim().to_owned())
}

impl Findings {
    fn gather() -> Findings {
        let engine = |engine| try_with(|policy| policy.engine = Some(engine));
        let intercept = |way| try_with(|policy| policy.intercept = Some(way));
        Findings {
            landlock: Features::probe().ok(),
            auto: try_with(|policy| {
                policy.limits.cpu = policy.limits.timeout;
                policy.limits.memory = Some(Size(1 << 30));
                policy.limits.processes = NonZeroU32::new(64);
                policy.limits.file_size = Some(Size(1 << 30));
                ancho_limits::seek_delegation(&policy.limits);
            }),
            engines: [
                ("view", engine(Engine::View)),
                ("agent", engine(Engine::Agent)),
                ("lean", engine(Engine::Lean)),
            ],
            intercepts: [
                ("notify", intercept(Intercept::Notify)),
                ("ptrace", intercept(Intercept::Ptrace)),
            ],
        }
    }

    /// Why `auto` picks what it does.
    fn reason(&self) -> String {
        match (&self.auto, &self.engines[0].1) {
            (Err(failure), _) => failure.message.clone(),
            (Ok(report), Err(view)) if report.engine != Engine::View => {
                let is_set =
                    |(name, value): &&(&str, &str)| setting(name).as_deref() == Some(value);
                let cause = RESTRICTIONS.iter().find(is_set);
                let cause = cause.map(|(name, value)| format!(" ({name} is {value})"));
                let (failure, cause) = (&view.message, cause.unwrap_or_default());
                format!("{failure}{cause}; the agent keeps the same promise")
            }
            _ => "this host allows user, mount and PID namespaces, which cost nothing per call"
                .to_owned(),
        }
    }

    /// How to get a view, where only AppArmor stands in the way.
    fn advice(&self) -> Option<String> {
        let is_restricted = setting(apparmor::RESTRICTION).as_deref() == Some("1");
        let own = std::env::current_exe().ok()?;
        (is_restricted && self.engines[0].1.is_err()).then(|| apparmor::advice(&own))
    }

    /// Whether Landlock restricts each thing that older kernels leave to the agent.
    fn in_kernel(&self) -> Vec<(&'static str, bool)> {
        let each = self.landlock.iter().flat_map(|it| {
            [
                ("truncation", it.files.contains(AccessFs::Truncate)),
                ("tcp", it.network.contains(AccessNet::ConnectTcp)),
                ("signals", it.scopes.contains(Scope::Signal)),
                ("unix-sockets", it.files.contains(AccessFs::ResolveUnix)),
                ("udp", it.network.contains(AccessNet::ConnectSendUdp)),
            ]
        });
        each.collect()
    }

    /// The fast path of the `agent` engine, which needs it most.
    fn emulation(&self) -> Option<&Emulation> {
        self.engines[1]
            .1
            .as_ref()
            .ok()
            .map(|report| &report.emulation)
    }

    fn limits(&self) -> impl Iterator<Item = (String, String)> {
        let limits = self.auto.iter().flat_map(|report| &report.limits);
        limits.map(|it| (it.limit.to_string(), it.mechanism.to_string()))
    }

    fn json(&self) -> Value {
        let trial = |(name, trial): &(&str, Trial)| {
            let error = trial.as_ref().err().map(|failure| &failure.message);
            (
                name.to_string(),
                json!({"works": trial.is_ok(), "error": error}),
            )
        };
        let restricted = self.in_kernel().into_iter().filter(|(_, is_in)| *is_in);
        json!({
            "version": VERSION,
            "kernel": setting("kernel.osrelease"),
            "landlock_abi": self.landlock.map(|it| it.abi),
            "landlock_restricts": restricted.map(|(name, _)| name).collect::<Value>(),
            "ptrace_scope": setting("kernel.yama.ptrace_scope").and_then(|it| it.parse::<u8>().ok()),
            "engine": self.auto.as_ref().ok().map(|report| report.engine.to_string()),
            "reason": self.reason(),
            "advice": self.advice(),
            "engines": self.engines.iter().map(trial).collect::<Map<_, _>>(),
            "intercepts": self.intercepts.iter().map(trial).collect::<Map<_, _>>(),
            "fast_path": self.emulation().map(|it| json!({"works": it.obstacle().is_none(), "error": it.obstacle()})),
            "missing": MISSING.iter().copied().collect::<Value>(),
            "limits": self.limits().collect::<Value>(),
        })
    }

    fn page(&self) -> String {
        let row = |name: &str, text: &str| format!("  {name:13} {text}");
        let trial = |(name, trial): &(&str, Trial)| match trial {
            Ok(_) => row(name, "works"),
            Err(failure) => row(name, &format!("does not work: {}", failure.message)),
        };
        let kernel = setting("kernel.osrelease").unwrap_or_default();
        let mut lines = vec![match self.landlock {
            Some(it) => format!("Linux {kernel}, with Landlock ABI {}", it.abi),
            None => format!("Linux {kernel}, without Landlock"),
        }];
        let by = |is_in| {
            if is_in {
                "restricted by the kernel"
            } else {
                "left to the agent"
            }
        };
        lines.extend(
            self.in_kernel()
                .into_iter()
                .map(|(name, is_in)| row(name, by(is_in))),
        );
        lines.push("\nEngines".to_owned());
        lines.extend(self.engines.iter().map(trial));
        lines.push("\nWays to intercept calls".to_owned());
        lines.extend(self.intercepts.iter().map(trial));
        lines.extend(self.emulation().map(|it| match it.obstacle() {
            None => row("fast path", "works"),
            Some(reason) => row("fast path", &format!("does not work: {reason}")),
        }));
        if !MISSING.is_empty() {
            lines.push("\nMissing on this processor".to_owned());
            lines.extend(MISSING.iter().map(|(name, effect)| row(name, effect)));
        }
        if let Ok(report) = &self.auto {
            lines.push("\nLimits".to_owned());
            lines.extend(self.limits().map(|(name, means)| row(&name, &means)));
            lines.push(format!("\nauto picks {}: {}", report.engine, self.reason()));
        }
        lines.extend(self.advice().map(|advice| format!("\n{advice}")));
        lines.join("\n") + "\n"
    }
}
