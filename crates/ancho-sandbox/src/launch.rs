//! Making what a plan describes: the Landlock rulesets, the keeper's orders and the agent's setup.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use ancho_agent::{Hooks, Setup, Table};
use ancho_emulate::Emulation;
use ancho_limits::Bounds;
use ancho_nest::{Client, Nest};
use ancho_plan::host::{Kernel, open_source};
use ancho_plan::text::{c_string, shown};
use ancho_plan::{Plan, RuleTarget, Traps};
use ancho_policy::Engine;
use ancho_rules::Chain;
use ancho_sys::Errno;
use ancho_sys::landlock::{AccessFs, BitFlags, Features, FileAccess, Ruleset};
use ancho_sys::signal::{self, SignalSet};
use rustix::process::{Resource, getrlimit};

use crate::descriptors::Descriptors;
use crate::keeper::Orders;
use crate::program::{Program, WATCHING};
use crate::relay::Relay;
use crate::{Command, Error, nested, network};

/// All that one attempt to start the program needs.
pub(crate) struct Launch {
    pub(crate) orders: Orders,
    /// The program's Landlock ruleset.
    pub(crate) ruleset: Ruleset,
    /// What confines the agent and the keeper, where there is no view.
    pub(crate) agent_ruleset: Option<Ruleset>,
    /// The program's only descriptors.
    pub(crate) descriptors: Vec<OwnedFd>,
    pub(crate) relays: Vec<Relay>,
    pub(crate) agent: Setup,
    pub(crate) emulation: Emulation,
    pub(crate) nest: Option<Nest>,
}

impl Launch {
    /// The plan's scratch directory must exist by now.
    pub(crate) fn new(
        command: &Command,
        program: &Program,
        kernel: &Kernel,
        rules: &Chain,
        mut plan: Plan,
        blocked_signals: SignalSet,
        bounds: Option<Bounds>,
    ) -> Result<Launch, Error> {
        let (traps, emulation) = (plan.traps(), Emulation::of(&plan));
        let fast_path = emulation.loader(&plan, !command.audience.is_empty());
        let (ruleset, agent_ruleset, granted) = rulesets(&plan, kernel, &program.descriptors)?;
        let only_watches = !command.audience.observers.is_empty() && !command.audience.asks();
        let unwatched = only_watches.then(|| plan.traps_without(WATCHING));
        let kernel_opens = !unwatched.unwrap_or(traps).contains(Traps::OPEN);
        let handed = program.descriptors.hand_over(kernel_opens);
        let handed = handed.map_err(|it| Error::cannot("pass the program its descriptors", it))?;
        let table = Table::with_rules(traps, rules.cases());
        let filter = table.filter();
        let arguments = command.arguments.iter().map(c_string);
        let mut environment = program.environment.clone();
        if let Some(temporary) = &plan.setting.temporary {
            environment.suggest("TMPDIR", temporary);
        }
        let orders = Orders {
            view: plan.view.take(),
            filter: (filter.instructions().iter())
                .map(|it| (it.code, it.jt, it.jf, it.k))
                .collect(),
            is_traced: traps.contains(Traps::TRACED),
            pass: rules.pass(),
            directory: plan.directory.as_ref().map(c_string).transpose()?,
            mapped_directory: plan.mapped_directory.as_ref().map(c_string).transpose()?,
            program: c_string(&program.path)?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: environment.entries()?,
            has_network: traps.contains(Traps::INTERNET),
            forbids_core_dumps: plan.forbids_core_dumps,
            timeout: command.policy.limits.timeout,
            handled: ruleset.handled().bits(),
            numbers: program.descriptors.numbered().map(|it| it.0).collect(),
            blocked_signals: blocked_signals.0,
            ignored_signals: signal::ignored_for_children().0,
            bounds,
        };

        let mut hooks: Vec<Arc<dyn Hooks>> = Vec::new();
        if !command.policy.rules.is_empty() {
            hooks.push(Arc::new(rules.clone()));
        }
        hooks.extend(command.audience.overlays.clone());
        if !command.audience.is_empty() {
            hooks.push(command.audience.hooks(&program.requests, &plan));
        }
        let requests = &program.requests;
        let network = network::setup(command, kernel, requests, traps, &hooks)?;
        let (outer, mut nest) = (command.nested.as_ref(), None);
        if traps.contains(Traps::NESTING) {
            let (policy, audience) = (&command.policy, command.audience.clone());
            let proxy = Arc::clone(&command.proxy);
            let serve = move |run, it: &Client<'_>| nested::serve(run, it, &audience, &proxy);
            nest = Some(Nest::open(
                policy,
                &program.requests,
                &mut plan,
                outer,
                serve,
            ));
        }
        let (nest, supervisor) = nest.unzip();
        let agent = Setup {
            table,
            unwatched: unwatched.map(|traps| Table::with_rules(traps, rules.cases())),
            granted,
            tree: Arc::new(plan.tree),
            hooks,
            network,
            supervisor,
            outer_view: outer.and_then(|it| it.view.clone()),
            entries: outer.map(|it| it.entries.clone()).unwrap_or_default(),
            inherited: handed.inherited,
            editor: command.policy.editor.clone(),
            memory: program.memory,
            fast_path,
        };
        Ok(Launch {
            orders,
            ruleset,
            agent_ruleset,
            descriptors: handed.descriptors,
            relays: handed.relays,
            agent,
            emulation,
            nest,
        })
    }
}

/// The program's ruleset, without a view the agent's, and the files that their rules are on.
fn rulesets(
    plan: &Plan,
    kernel: &Kernel,
    descriptors: &Descriptors,
) -> Result<(Ruleset, Option<Ruleset>, Vec<OwnedFd>), Error> {
    let create =
        |handled| Ruleset::new(handled).map_err(|it| Error::cannot("make a Landlock ruleset", it));
    // The agent connects sockets and sends signals for the program.
    let of_files = Features {
        files: kernel.landlock.files & !AccessFs::ResolveUnix,
        network: BitFlags::EMPTY,
        scopes: BitFlags::EMPTY,
        ..kernel.landlock
    };
    let program = create(&kernel.landlock)?;
    let agent = (plan.engine != Engine::View)
        .then(|| create(&of_files))
        .transpose()?;
    // Half of this process's descriptors are left for the agent's work.
    let most_descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let mut granted = Vec::new();
    for rule in &plan.rules {
        let add = |allow: &dyn Fn(&Ruleset, FileAccess) -> Result<(), Errno>| {
            allow(&program, rule.program)?;
            agent.iter().try_for_each(|agent| allow(agent, rule.agent))
        };
        let (path, allow): (_, fn(&Ruleset, BorrowedFd<'_>, _) -> _) = match &rule.target {
            RuleTarget::Directory(path) => (path, Ruleset::allow_beneath),
            RuleTarget::File(path) => (path, Ruleset::allow_file),
            RuleTarget::Descriptor(number) => {
                // Pipes and sockets are on no file system that Landlock governs, and it says so.
                let _ = add(&|to, it| to.allow_file(descriptors.get(*number), it));
                continue;
            }
        };
        let added =
            open_source(path).and_then(|fd| add(&|to, it| allow(to, fd.as_fd(), it)).and(Ok(fd)));
        match added {
            Ok(fd) if (fd.as_raw_fd() as u64) < most_descriptors / 2 => granted.push(fd),
            // What has gone since it was resolved is not granted.
            Ok(_) | Err(Errno::NOENT) => {}
            Err(errno) => return Err(Error::cannot(format_args!("grant {}", shown(path)), errno)),
        }
    }
    Ok((program, agent, granted))
}
