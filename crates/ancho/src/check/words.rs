//! A policy's authority in plain words.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ancho_config::Loaded;
use ancho_policy::{Engine, Grant, Limits, Network, Pattern, Policy, Rights, SecretSource, Target};
use humantime::format_duration;

use crate::util::real;

/// Headings, each with its lines.
#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds nothing if there are no `lines`.
    fn section(&mut self, heading: &str, lines: impl IntoIterator<Item: Display>) {
        for (index, line) in lines.into_iter().enumerate() {
            if index == 0 {
                self.0 += &format!("{heading}:\n");
            }
            let line = ancho_plan::text::shown(line.to_string());
            self.0 += &format!("  {line}\n");
        }
    }
}

pub fn describe(loaded: &Loaded) -> String {
    let policy = &loaded.policy;
    let mut page = Page::default();
    page.section("This policy is valid. It is made of", &loaded.sources);
    files(&mut page, policy);
    let kept = [
        ("its home", &loaded.kept.home),
        ("caches", &loaded.kept.cache),
    ];
    let kept = kept.map(|(what, path)| Some(format!("{what}, in {}", path.as_ref()?.display())));
    page.section("Between runs it keeps", kept.into_iter().flatten());
    let start = policy.directory.iter().flat_map(std::path::absolute);
    page.section("It starts in", start.map(|path| path.display().to_string()));
    network(&mut page, &policy.network);
    page.section(
        "Besides PATH, HOME, USER, TERM and the locale, it gets",
        variables(policy),
    );
    let declared = policy.rules.declared.len();
    let declared = (declared > 0).then(|| format!("declared rules: {declared}"));
    let plugins = policy.rules.plugins.iter();
    let plugins = plugins.map(|plugin| format!("the plug-in {}", plugin.path.display()));
    page.section("Its calls are put to", declared.into_iter().chain(plugins));
    page.section("It keeps the descriptors", &policy.keep_fds);
    page.section("It is limited to", limits(&policy.limits));
    page.section("It runs under", policy.engine.map(engine));
    let records = [
        loaded
            .log
            .as_ref()
            .map(|path| format!("writes a log to {}", path.display())),
        loaded
            .report
            .as_ref()
            .map(|path| format!("writes a report to {}", path.display())),
        loaded
            .explain
            .then(|| "explains what was denied".to_owned()),
        loaded
            .ask
            .then(|| "asks on the terminal before it denies".to_owned()),
        (loaded.review || loaded.resume.is_some())
            .then(|| "holds every change back for review".to_owned()),
        loaded
            .dry_run
            .then(|| "lists the changes and drops them".to_owned()),
    ];
    page.section("ancho itself", records.into_iter().flatten());
    page.0 + "Everything else is refused.\n"
}

fn files(page: &mut Page, policy: &Policy) {
    let (held, skipped): (Vec<&Grant>, _) =
        (policy.grants.iter()).partition(|grant| !grant.optional || grant.path.exists());
    let with = |rights: Rights| -> BTreeSet<PathBuf> {
        let plain = held
            .iter()
            .filter(|grant| grant.privileges == rights.into());
        plain.map(|grant| real(&grant.path)).collect()
    };
    let shown = |paths: BTreeSet<PathBuf>| paths.into_iter().map(|path| path.display().to_string());
    let written = with(Rights::READ_WRITE);
    let is_within_written = |path: &Path| written.iter().any(|above| path.starts_with(above));
    let narrowing = held.iter().filter(|grant| !grant.additive);
    let narrowing: BTreeSet<_> = narrowing.map(|grant| real(&grant.path)).collect();
    let (mut kept, mut read): (BTreeSet<_>, BTreeSet<_>) =
        (with(Rights::READ_ONLY).into_iter()).partition(|path| is_within_written(path));
    kept.retain(|path| narrowing.contains(path) && !written.contains(path));
    let protected = policy.protected.iter().map(|path| real(path));
    kept.extend(protected.filter(|path| is_within_written(path) && !written.contains(path)));
    read.retain(|path| policy.bare || !path.starts_with("/usr"));
    let system = match policy.bare {
        true => "itself, its interpreter and its libraries, and no more of the system",
        false => "the system: /usr, and the harmless parts of /etc and /sys",
    };
    let read = [system.to_owned()].into_iter().chain(shown(read));
    page.section("A program can read, list and execute", read);
    let private = match policy.engine {
        Some(Engine::Lean) => "a private TMPDIR, which is thrown away, and the host's /dev/shm",
        _ => "a private /tmp and /dev/shm, which are thrown away",
    };
    let written = [private.to_owned()].into_iter().chain(shown(written));
    page.section("It can also create, change and delete", written);
    page.section("Within that, it can only read", shown(kept));
    page.section(
        "It can only add to the end of",
        shown(with(Rights::APPEND_ONLY)),
    );
    let plain = [Rights::READ_ONLY, Rights::READ_WRITE, Rights::APPEND_ONLY].map(Into::into);
    let exact = held
        .iter()
        .filter(|grant| !plain.contains(&grant.privileges));
    let exact = exact.map(|grant| format!("{}: {}", real(&grant.path).display(), grant.privileges));
    page.section("It has these privileges", exact);
    let maps = policy.maps.iter().map(|map| {
        let inside = std::path::absolute(&map.inside).unwrap_or_default();
        format!("{} at {}", real(&map.outside).display(), inside.display())
    });
    page.section("It is shown", maps);
    let patterns = |are_masks: bool| {
        let patterns = policy.denials.iter().filter(|it| it.is_mask() == are_masks);
        patterns.map(pattern).collect::<BTreeSet<_>>()
    };
    page.section("It can never open or change", patterns(false));
    page.section("It reads as empty, and can never change", patterns(true));
    let spared = policy.denials.iter().flat_map(Pattern::spared);
    let spared: BTreeSet<_> = spared.map(|name| name.to_string_lossy()).collect();
    page.section("But some masks leave these names alone", spared);
    let skipped = skipped.iter().map(|grant| real(&grant.path)).collect();
    page.section(
        "These optional paths are missing, and are skipped",
        shown(skipped),
    );
}

/// `pattern`, from the root and without links.
pub(super) fn pattern(pattern: &Pattern) -> String {
    let prefix = real(&Path::new(".").join(pattern.prefix()));
    pattern.with_prefix(prefix).to_string()
}

fn network(page: &mut Page, network: &Network) {
    let connect = network.connect.iter().map(|target| match target {
        Target::Unix(path) => format!("connect to unix:{}", real(path).display()),
        other => format!("connect to {other}"),
    });
    let listen = network.listen.iter().map(|listen| match listen.address {
        None => format!("listen on {listen}, on loopback"),
        Some(_) => format!("listen on {listen}"),
    });
    let mut lines: Vec<_> = connect.chain(listen).collect();
    let loopback = "listen on any loopback port, and connect to its own listeners";
    lines.extend(network.loopback.then(|| loopback.to_owned()));
    if lines.is_empty() {
        lines.push("reach nothing".to_owned());
    }
    let rules = network.http.iter();
    lines
        .extend(rules.map(|rule| format!("request {rule}, and nothing there that no rule allows")));
    lines.extend(network.secrets.iter().map(|secret| {
        let source = match &secret.source {
            SecretSource::Variable => "from ancho's environment".to_owned(),
            SecretSource::File(path) => format!("from {}", real(path).display()),
            SecretSource::Command(line) => format!("for which ancho runs, unconfined: {line}"),
        };
        format!("use the secret {}, {source}", secret.usage)
    }));
    let socks = network.socks.iter();
    lines.extend(socks.map(|proxy| format!("use TCP only through the SOCKS5 server {proxy}")));
    let filter = network.filter.iter();
    lines.extend(filter.map(|filter| format!("receive only what passes the filter {filter}")));
    page.section("On the network it can", lines);
}

/// A value that is passed on is not printed: it may be a secret.
fn variables(policy: &Policy) -> Vec<String> {
    let last: BTreeMap<_, _> = policy.env.iter().cloned().collect();
    let lines = last.into_iter().filter_map(|(name, value)| match value {
        Some(value) => Some(format!("{}={}", name.display(), value.display())),
        None => std::env::var_os(&name).map(|_| format!("{}, as it is here", name.display())),
    });
    let unset = policy
        .env
        .iter()
        .filter(|(name, value)| value.is_none() && std::env::var_os(name).is_none());
    let unset: BTreeSet<_> = unset.map(|(name, _)| name.to_string_lossy()).collect();
    let unset = (!unset.is_empty())
        .then(|| format!("if they are set: {}", Vec::from_iter(unset).join(", ")));
    lines.chain(unset).collect()
}

fn limits(limits: &Limits) -> impl Iterator<Item = String> {
    let lines = [
        limits
            .timeout
            .map(|time| format!("{} in all", format_duration(time))),
        limits
            .cpu
            .map(|time| format!("{} of processor time", format_duration(time))),
        limits.memory.map(|size| format!("{size} of memory")),
        limits
            .processes
            .map(|count| format!("{count} processes and threads")),
        limits
            .file_size
            .map(|size| format!("{size} in any one file")),
    ];
    lines.into_iter().flatten()
}

fn engine(engine: Engine) -> String {
    match engine {
        Engine::Lean => "the lean engine, which lets it look up names and metadata anywhere".into(),
        other => format!("the {other} engine"),
    }
}
