//! Which calls the agent must make: those for which the kernel alone would allow too much, or
//! too little. Each group of traps is recorded with its cause.

use ancho_policy::{Engine, Network, Protocol, Rights, Target};
use rustix::fs::FileType;

use crate::host::{Descriptor, HostFacts, Kernel};
use crate::layout::{ATTRIBUTES, EnforcedBy, Item, Layout, MODE_AND_TIMES, Placement};
use crate::requests::Source;
use crate::text::shown;
use crate::{Run, Traps, View};

/// Every call that changes a file or a directory.
const CHANGES: Traps = Traps::OPEN_WRITE
    .union(Traps::CHANGE)
    .union(Traps::METADATA);
const WITHOUT_NAMESPACES: Traps = Traps::PTYS
    .union(Traps::PROCESSES)
    .union(Traps::DUMPABLE)
    .union(Traps::UNIX_NAMES);

/// Each group of traps, and what causes it.
pub(crate) fn causes(
    run: &Run<'_>,
    layout: &Layout,
    facts: &HostFacts,
    view: Option<&View>,
) -> Vec<(Traps, String)> {
    let (engine, network) = (layout.engine, &run.policy.network);
    let denying = (Traps::PATHS - Traps::LOOK) | Traps::DENIED_IMAGE | Traps::READABLE;
    let general = [
        (of_engine(engine), "the engine"),
        (of_kernel(engine, &facts.kernel), "this kernel"),
        (when(!run.requests.denials.is_empty(), denying), "denials"),
        (of_network(network, run.is_asked), "the network"),
    ];
    let mut causes = general
        .map(|(traps, cause)| (traps, cause.to_owned()))
        .to_vec();
    for item in &layout.items {
        let edited = when(run.policy.is_edited(&item.path), CHANGES - Traps::METADATA);
        let traps = of_rights(layout, item) | of_bypass(engine, item) | edited;
        if !traps.is_empty() {
            causes.push((traps, shown(&item.path)));
        }
    }
    // A descriptor is on a writable mount of the host's. Through `/dev/stdin` only Landlock stands in
    // the way, and it allows all beneath a writable grant.
    let mut items = layout.items.iter();
    let is_narrowed =
        items.any(|it| it.is_on_host() && (it.above - it.reach).contains(Rights::WRITE));
    let reopened = view.map_or(&[][..], |view| &view.reopened);
    for (number, descriptor) in &facts.descriptors {
        if reopened.iter().all(|(it, _)| it != number) {
            let traps = of_descriptor(descriptor, is_narrowed);
            causes.push((traps, format!("descriptor {number}")));
        }
    }
    causes.retain(|(traps, _)| !traps.is_empty());
    causes
}

/// Whether a core dump, which no trap sees, could make a file where only the agent would refuse.
/// The `agent` engine's ruleset allows it nowhere, and a file that is mounted cannot be replaced.
pub(crate) fn misses_core_dumps(run: &Run<'_>, layout: &Layout) -> bool {
    let is_guarded = |item: &Item| {
        (layout.engine != Engine::View || item.enforced_by != EnforcedBy::KernelReads)
            && of_rights(layout, item).contains(Traps::CHANGE)
    };
    layout.engine != Engine::Agent
        && (!run.requests.denials.is_empty() || layout.items.iter().any(is_guarded))
}

fn when(condition: bool, traps: Traps) -> Traps {
    if condition { traps } else { Traps::empty() }
}

fn of_engine(engine: Engine) -> Traps {
    match engine {
        Engine::View => Traps::empty(),
        Engine::Lean => WITHOUT_NAMESPACES | Traps::METADATA | Traps::READABLE,
        _ => WITHOUT_NAMESPACES | Traps::PATHS,
    }
}

/// An old kernel only adds traps.
fn of_kernel(engine: Engine, kernel: &Kernel) -> Traps {
    let signals = Traps::GROUP_SIGNALS | when(engine != Engine::View, Traps::SIGNALS);
    when(
        !kernel.restricts_truncation(),
        Traps::OPEN_WRITE | Traps::CHANGE,
    ) | when(!kernel.seals_memfds, Traps::METADATA)
        | when(!kernel.scopes_signals(), signals)
        | when(!kernel.restricts_sockets(), Traps::SOCKETS)
}

fn of_network(network: &Network, is_asked: bool) -> Traps {
    // Without a grant of UDP, the agent's own filter keeps outsiders' datagrams out.
    let may_use_udp = network.uses(Protocol::Udp) || is_asked;
    let is_filtered = network.uses_internet() && (network.filter.is_some() || !may_use_udp);
    let reaches_abstract = network.uses_outside_unix() && !network.factories.is_empty()
        || network
            .connect
            .iter()
            .any(|it| matches!(it, Target::Abstract(_)));
    when(network.uses_internet(), Traps::INTERNET)
        | when(network.may_listen(), Traps::INTERFACES)
        | when(network.uses_names(), Traps::NAMES)
        | when(is_filtered, Traps::SOCKET_FILTER)
        | when(reaches_abstract, Traps::ABSTRACT)
        // A socket is granted by its name, to which the sandbox must not move another.
        | when(network.connect.iter().any(|it| matches!(it, Target::Unix(_))), Traps::CHANGE)
        // An outsider can send descriptors, of files on mounts that are not read-only.
        | when(network.uses_outside_unix(), Traps::SOCKETS | Traps::METADATA)
}

fn of_descriptor(descriptor: &Descriptor, is_narrowed: bool) -> Traps {
    let (rights, is_file) = (descriptor.rights, descriptor.kind.is_file());
    let by_type = match descriptor.kind {
        // Its `..` leads out of any view.
        FileType::Directory => Traps::PATHS,
        // Its peer can send descriptors, of files on mounts that are not read-only. It is also in
        // the host's network namespace.
        FileType::Socket if descriptor.is_unix_socket => Traps::METADATA | Traps::UNIX_NAMES,
        // It could listen on a port of the kernel's choosing.
        FileType::Socket => Traps::SOCKETS,
        FileType::Fifo if descriptor.is_anonymous => Traps::empty(),
        // Only its owner can change its mode, and writing to it sets its times anyway.
        _ if descriptor.terminal().is_some() && !descriptor.is_owned => Traps::empty(),
        // It is on a mount of the host's, which is not read-only.
        _ => Traps::METADATA,
    };
    let writes = Traps::OPEN_WRITE | Traps::CHANGE;
    let by_reopening = if descriptor.is_anonymous {
        // Landlock lets `/proc/self/fd` open a pipe or a memfd for anything.
        when(
            !rights.contains(Rights::APPEND),
            Traps::REOPEN | when(is_file, writes),
        ) | when(is_file, Traps::IMAGE)
            | when(is_file && !rights.contains(Rights::READ), Traps::OPEN)
    } else {
        let is_writable_type = is_file || descriptor.kind.is_fifo();
        when(
            is_narrowed && is_writable_type && !rights.contains(Rights::WRITE),
            writes,
        )
    };
    by_type | by_reopening | when(descriptor.only_appends(), Traps::APPEND | Traps::OPEN_WRITE)
}

/// The traps without which `item` would not be the file, or have the group, that it has outside.
fn of_bypass(engine: Engine, item: &Item) -> Traps {
    when(
        engine == Engine::View && item.bypasses_mount(),
        Traps::PATHS,
    ) | when(item.has_unmapped_group, Traps::OWNERS)
}

/// The traps without which the rights on `item` would not hold.
pub(crate) fn of_rights(layout: &Layout, item: &Item) -> Traps {
    let engine = layout.engine;
    let is_mixed = |right| {
        let is_held = item.is_directory() && item.reach.contains(right);
        is_held && !item.holds_throughout(&layout.authority, right)
    };
    let only_appends = item.reach.contains(Rights::APPEND)
        && (!item.reach.contains(Rights::WRITE) || is_mixed(Rights::OVERWRITE));
    let has_noexec_mount = engine == Engine::View
        && item.enforced_by != EnforcedBy::Agent
        && item.placement == Placement::Made;
    // The rule that lets a slot be executed is on its directory, and so covers its neighbours.
    let may_run_neighbours = item.placement == Placement::Same
        && (layout.parent_of(item))
            .is_some_and(|it| it.holds_throughout(&layout.authority, Rights::EXEC));
    let opens_directory = item.is_slot && !may_run_neighbours;
    let executes_too_much = item.is_on_host()
        && !item.is_system()
        && !has_noexec_mount
        && (item.surplus().contains(Rights::EXEC) || is_mixed(Rights::EXEC) || opens_directory);
    let is_moved = matches!(&item.source, Source::Host(source) if *source != item.path);
    let by_enforcer = match item.enforced_by {
        EnforcedBy::Agent => Traps::PATHS,
        _ if engine == Engine::Lean && is_moved => Traps::PATHS,
        EnforcedBy::KernelReads => {
            // Landlock lets a program be read in order to let it be executed.
            let reads_too_much = item.surplus().contains(Rights::READ)
                || item.reach & (Rights::EXEC | Rights::READ) == Rights::EXEC;
            CHANGES | Traps::INSPECT | when(reads_too_much, Traps::OPEN)
        }
        EnforcedBy::Kernel => of_narrowing(layout, item) | of_withheld(item),
    };
    by_enforcer
        | when(item.has_devices(), Traps::DEVICES)
        | when(only_appends, Traps::APPEND)
        | when(executes_too_much, Traps::IMAGE)
}

/// The traps for a read-only item within a writable one, where Landlock allows every change.
fn of_narrowing(layout: &Layout, item: &Item) -> Traps {
    let in_view = layout.engine == Engine::View;
    // The keeper watches the directory that holds a guarded name. If that is replaced from outside
    // too, the writable grant around it shows the new one, which nobody watches.
    let can_lose_watch = layout.parent_of(item).is_some_and(|parent| {
        parent.placement == Placement::Same && !Rights::READ_ONLY.contains(parent.above)
    });
    let rests_on_mount = in_view && item.is_guarded() && !item.bypasses_mount() && !can_lose_watch;
    if Rights::READ_ONLY.contains(item.surplus()) || rests_on_mount {
        Traps::empty()
    } else if item.placement == Placement::Same {
        // Even a view's mount will not do: it is gone once the user renames a file onto it.
        CHANGES | Traps::SOCKETS
    } else {
        // A read-only mount does not keep a FIFO or a device from being opened for writing.
        let could_be_written = item.is_on_host()
            && item.kind != Some(FileType::RegularFile)
            && item.surplus().contains(Rights::WRITE);
        when(in_view && could_be_written, Traps::OPEN_WRITE)
    }
}

/// The calls that take a right which a mounted directory lacks, and which its mount would allow.
fn of_withheld(item: &Item) -> Traps {
    if item.is_system() || !item.is_directory() || !item.is_on_host() {
        return Traps::empty();
    }
    let lacks = |rights| !item.reach.contains(rights);
    when(item.is_writable() && lacks(MODE_AND_TIMES), Traps::METADATA)
        | when(item.is_writable() && lacks(ATTRIBUTES), Traps::ATTRIBUTES)
        | when(lacks(Rights::READ_EXTATTR), Traps::INSPECT)
        | when(lacks(Rights::CHDIR), Traps::ENTER)
}
