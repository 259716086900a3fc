//! Which calls the agent must make: those for which the kernel alone would allow too much, or
//! too little.

use ancho_agent::Needs;
use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::layout::{ATTRIBUTES, Fit, Holder, Item, Layout, MODE_AND_TIMES};
use super::survey::{Source, Survey};
use crate::descriptors::Descriptors;
use crate::host::Host;

/// Every call that changes a file or a directory. Binding a socket makes a file.
const CHANGES: Needs = Needs::OPEN_WRITE
    .union(Needs::CHANGE)
    .union(Needs::METADATA);
const WITHOUT_NAMESPACES: Needs = Needs::PTYS.union(Needs::PROCESSES).union(Needs::DUMPABLE);

pub(super) fn needed(engine: Engine, host: &Host, survey: &Survey, layout: &Layout) -> Needs {
    let mut needs = match engine {
        Engine::View => Needs::empty(),
        Engine::Lean => WITHOUT_NAMESPACES | Needs::METADATA | Needs::READABLE,
        _ => WITHOUT_NAMESPACES | Needs::PATHS,
    };
    if !survey.denials.is_empty() {
        needs |= (Needs::PATHS - Needs::LOOK) | Needs::IMAGE | Needs::READABLE;
    }
    needs |= (layout.items.iter())
        .map(|item| of_item(engine, item, layout))
        .collect();
    // A rule belongs to its file, and holds at every path that shows it.
    let shares_rules = needs.contains(Needs::READING) && !survey.aliases.is_empty();
    needs | when(shares_rules, Needs::OPEN) | of_host(engine, host)
}

/// Whether a core dump, which no trap sees, could make a file where only the agent would refuse.
/// The `agent` engine's ruleset allows it nowhere, and a file that is mounted cannot be replaced.
pub(super) fn misses_core_dumps(engine: Engine, survey: &Survey, layout: &Layout) -> bool {
    let is_guarded = |item: &Item| {
        (engine != Engine::View || item.fit != Fit::Shown)
            && of_item(engine, item, layout).contains(Needs::CHANGE)
    };
    engine != Engine::Agent && (!survey.denials.is_empty() || layout.items.iter().any(is_guarded))
}

/// What the program's descriptors need. One is on a writable mount of the host's, so through
/// `/dev/stdin` only Landlock stands in the way, and it allows all beneath a writable grant.
pub(super) fn of_descriptors(descriptors: &Descriptors, layout: &Layout) -> Needs {
    let is_narrowed = |item: &Item| {
        matches!(item.source, Source::Host(_)) && (item.above - item.reach).contains(Rights::WRITE)
    };
    match layout.items.iter().any(is_narrowed) && descriptors.has_unwritable_file() {
        true => descriptors.needs() | Needs::OPEN_WRITE | Needs::CHANGE,
        false => descriptors.needs(),
    }
}

fn of_host(engine: Engine, host: &Host) -> Needs {
    let signals = if engine == Engine::View {
        Needs::GROUP_SIGNALS
    } else {
        Needs::GROUP_SIGNALS | Needs::SIGNALS
    };
    let gaps = [
        (
            host.restricts_truncation(),
            Needs::OPEN_WRITE | Needs::CHANGE,
        ),
        (host.seals_memory_files(), Needs::METADATA),
        (host.scopes_signals(), signals),
        (host.restricts_sockets(), Needs::SOCKETS),
    ];
    gaps.into_iter()
        .filter(|(covered, _)| !covered)
        .map(|(_, needs)| needs)
        .collect()
}

fn when(condition: bool, needs: Needs) -> Needs {
    if condition { needs } else { Needs::empty() }
}

fn of_item(engine: Engine, item: &Item, layout: &Layout) -> Needs {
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
        Fit::Served => Needs::PATHS,
        _ if engine == Engine::Lean && is_moved => Needs::PATHS,
        Fit::Searchable => of_searchable(item, layout),
        Fit::Shown => of_shown(item),
        Fit::Exact => of_exact(engine, item) | of_withheld(item),
    };
    shape
        | when(item.has_devices(), Needs::DEVICES)
        | when(only_appends, Needs::APPEND)
        | when(executes_too_much, Needs::IMAGE)
}

/// What Landlock allows on `item` for the sake of those above it.
fn surplus(item: &Item) -> Rights {
    (item.above - item.reach) & item.relevant()
}

fn of_searchable(item: &Item, layout: &Layout) -> Needs {
    // Where Landlock cannot say what may be read, the item gets no rule. Those above may reach it.
    let reading = match (item.above).intersects(Rights::READ | Rights::EXEC | Rights::CONTENTS) {
        true => Needs::OPEN,
        false => Needs::READING,
    };
    CHANGES
        | Needs::SOCKETS
        | Needs::INSPECT
        | Needs::PERMISSIONS
        | when(!layout.leaves_reading_to_landlock(item), reading)
        | when(
            !layout.holds_throughout(item, Rights::CONTENTS),
            Needs::LISTING,
        )
        | when(!layout.holds_throughout(item, Rights::CHDIR), Needs::ENTER)
        | when(item.hides_links(), Needs::LINKS)
}

fn of_shown(item: &Item) -> Needs {
    // Landlock lets a program be read in order to let it be executed.
    let reads_too_much = surplus(item).contains(Rights::READ)
        || item.reach & (Rights::EXEC | Rights::READ) == Rights::EXEC;
    CHANGES | Needs::INSPECT | when(reads_too_much, Needs::OPEN)
}

fn of_exact(engine: Engine, item: &Item) -> Needs {
    match engine {
        _ if !surplus(item).intersects(Rights::READ_WRITE - Rights::READ_ONLY) => Needs::empty(),
        // A read-only mount does not keep a FIFO or a device from being opened for writing.
        Engine::View => when(
            matches!(item.source, Source::Host(_))
                && item.kind != Some(FileType::RegularFile)
                && surplus(item).contains(Rights::WRITE),
            Needs::OPEN_WRITE,
        ),
        _ => when(item.holder == Holder::Same, CHANGES | Needs::SOCKETS),
    }
}

/// The calls that take a right which a mounted directory lacks, and which its mount would allow.
fn of_withheld(item: &Item) -> Needs {
    if item.is_system || !item.is_directory() || !matches!(item.source, Source::Host(_)) {
        return Needs::empty();
    }
    let lacks = |rights| !item.reach.contains(rights);
    when(item.is_writable() && lacks(MODE_AND_TIMES), Needs::METADATA)
        | when(item.is_writable() && lacks(ATTRIBUTES), Needs::ATTRIBUTES)
        | when(lacks(Rights::READ_EXTATTR), Needs::INSPECT)
        | when(lacks(Rights::CHDIR), Needs::ENTER)
}
