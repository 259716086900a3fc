//! Which calls the agent must make: those for which the kernel alone would allow too much, or
//! too little.

use ancho_agent::Traps;
use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::layout::{ATTRIBUTES, Fit, Holder, Item, Layout, MODE_AND_TIMES};
use super::survey::{Source, Survey};
use crate::descriptors::Descriptors;
use crate::host::Host;

/// Every call that changes a file or a directory. Binding a socket makes a file.
const CHANGES: Traps = Traps::OPEN_WRITE
    .union(Traps::CHANGE)
    .union(Traps::METADATA);
const WITHOUT_NAMESPACES: Traps = Traps::PTYS.union(Traps::PROCESSES).union(Traps::DUMPABLE);

pub(super) fn needed(engine: Engine, host: &Host, survey: &Survey, layout: &Layout) -> Traps {
    let mut needs = match engine {
        Engine::View => Traps::empty(),
        Engine::Lean => WITHOUT_NAMESPACES | Traps::METADATA | Traps::READABLE,
        _ => WITHOUT_NAMESPACES | Traps::PATHS,
    };
    if !survey.denials.is_empty() {
        needs |= (Traps::PATHS - Traps::LOOK) | Traps::IMAGE | Traps::READABLE;
    }
    needs |= (layout.items.iter())
        .map(|item| of_item(engine, item, layout))
        .collect();
    needs | of_host(engine, host)
}

/// Whether a core dump, which no trap sees, could make a file where only the agent would refuse.
/// The `agent` engine's ruleset allows it nowhere, and a file that is mounted cannot be replaced.
pub(super) fn misses_core_dumps(engine: Engine, survey: &Survey, layout: &Layout) -> bool {
    let is_guarded = |item: &Item| {
        (engine != Engine::View || item.fit != Fit::Shown)
            && of_item(engine, item, layout).contains(Traps::CHANGE)
    };
    engine != Engine::Agent && (!survey.denials.is_empty() || layout.items.iter().any(is_guarded))
}

/// What the program's descriptors need. One is on a writable mount of the host's, so through
/// `/dev/stdin` only Landlock stands in the way, and it allows all beneath a writable grant.
pub(super) fn of_descriptors(descriptors: &Descriptors, layout: &Layout) -> Traps {
    let is_narrowed = |item: &Item| {
        matches!(item.source, Source::Host(_)) && (item.above - item.reach).contains(Rights::WRITE)
    };
    match layout.items.iter().any(is_narrowed) && descriptors.has_unwritable_file() {
        true => descriptors.needs() | Traps::OPEN_WRITE | Traps::CHANGE,
        false => descriptors.needs(),
    }
}

fn of_host(engine: Engine, host: &Host) -> Traps {
    let signals = if engine == Engine::View {
        Traps::GROUP_SIGNALS
    } else {
        Traps::GROUP_SIGNALS | Traps::SIGNALS
    };
    let gaps = [
        (
            host.restricts_truncation(),
            Traps::OPEN_WRITE | Traps::CHANGE,
        ),
        (host.seals_memory_files(), Traps::METADATA),
        (host.scopes_signals(), signals),
        (host.restricts_sockets(), Traps::SOCKETS),
    ];
    gaps.into_iter()
        .filter(|(covered, _)| !covered)
        .map(|(_, needs)| needs)
        .collect()
}

fn when(condition: bool, needs: Traps) -> Traps {
    if condition { needs } else { Traps::empty() }
}

fn of_item(engine: Engine, item: &Item, layout: &Layout) -> Traps {
    let is_mixed = |right| {
        item.is_directory() && item.reach.contains(right) && !layout.holds_throughout(item, right)
    };
    let only_appends = item.reach.contains(Rights::APPEND)
        && (!item.reach.contains(Rights::WRITE) || is_mixed(Rights::OVERWRITE));
    // A view mounts what it shows without execute permission.
    let is_mounted = engine == Engine::View && item.fit != Fit::Served;
    let executes_too_much = matches!(item.source, Source::Host(_))
        && !item.is_system
        && !is_mounted
        && (surplus(item).contains(Rights::EXEC) || is_mixed(Rights::EXEC) || item.is_slot);
    let is_moved = matches!(&item.source, Source::Host(source) if *source != item.path);
    let shape = match item.fit {
        Fit::Served => Traps::PATHS,
        _ if engine == Engine::Lean && is_moved => Traps::PATHS,
        Fit::Shown => of_shown(item),
        Fit::Exact => of_exact(engine, item) | of_withheld(item),
    };
    shape
        | when(item.has_devices(), Traps::DEVICES)
        | when(only_appends, Traps::APPEND)
        | when(executes_too_much, Traps::IMAGE)
}

/// What Landlock allows on `item` for the sake of those above it.
fn surplus(item: &Item) -> Rights {
    (item.above - item.reach) & item.relevant()
}

fn of_shown(item: &Item) -> Traps {
    // Landlock lets a program be read in order to let it be executed.
    let reads_too_much = surplus(item).contains(Rights::READ)
        || item.reach & (Rights::EXEC | Rights::READ) == Rights::EXEC;
    CHANGES | Traps::INSPECT | when(reads_too_much, Traps::OPEN)
}

fn of_exact(engine: Engine, item: &Item) -> Traps {
    match engine {
        _ if !surplus(item).intersects(Rights::READ_WRITE - Rights::READ_ONLY) => Traps::empty(),
        // A read-only mount does not keep a FIFO or a device from being opened for writing.
        Engine::View => when(
            matches!(item.source, Source::Host(_))
                && item.kind != Some(FileType::RegularFile)
                && surplus(item).contains(Rights::WRITE),
            Traps::OPEN_WRITE,
        ),
        _ => when(item.holder == Holder::Same, CHANGES | Traps::SOCKETS),
    }
}

/// The calls that take a right which a mounted directory lacks, and which its mount would allow.
fn of_withheld(item: &Item) -> Traps {
    if item.is_system || !item.is_directory() || !matches!(item.source, Source::Host(_)) {
        return Traps::empty();
    }
    let lacks = |rights| !item.reach.contains(rights);
    when(item.is_writable() && lacks(MODE_AND_TIMES), Traps::METADATA)
        | when(item.is_writable() && lacks(ATTRIBUTES), Traps::ATTRIBUTES)
        | when(lacks(Rights::READ_EXTATTR), Traps::INSPECT)
        | when(lacks(Rights::CHDIR), Traps::ENTER)
}
