//! Which calls the agent must make: those for which the kernel alone would allow too much, or
//! too little.

use ancho_agent::Needs;
use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::layout::{Fit, Holder, Item, Layout, METADATA};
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
    needs
        | of_host(engine, host)
        | layout
            .items
            .iter()
            .map(|item| of_item(engine, item, layout))
            .collect()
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

fn of_item(engine: Engine, item: &Item, layout: &Layout) -> Needs {
    let when = |condition: bool, needs: Needs| if condition { needs } else { Needs::empty() };
    let place = layout.authority.at(&item.path);
    let is_host = matches!(item.source, Source::Host(_));
    let surplus = (item.above - item.reach) & item.relevant();
    let is_device = matches!(
        item.kind,
        Some(FileType::CharacterDevice | FileType::BlockDevice)
    );
    let is_in_dev = matches!(&item.source, Source::Host(source) if source.starts_with("/dev") && !source.starts_with("/dev/shm"));
    let has_devices = is_host && !item.is_system && (is_device || item.is_directory() && is_in_dev);
    let is_mixed = |right| {
        item.is_directory()
            && item.reach.contains(right)
            && !place.covers(&(Rights::LOOKUP | right).into())
    };
    let only_appends = item.reach.contains(Rights::APPEND)
        && (!item.reach.contains(Rights::WRITE) || is_mixed(Rights::OVERWRITE));
    let executes_too_much = is_host
        && !item.is_system
        && (surplus.contains(Rights::EXEC) || is_mixed(Rights::EXEC) || item.is_slot);
    // Landlock lets a program be read in order to let it be executed.
    let reads_too_much = surplus.contains(Rights::READ)
        || item.reach & (Rights::EXEC | Rights::READ) == Rights::EXEC;
    let is_moved = matches!(&item.source, Source::Host(source) if *source != item.path);
    let shape = match item.fit {
        Fit::Served => Needs::PATHS,
        _ if engine == Engine::Lean && is_moved => Needs::PATHS,
        Fit::Shown => CHANGES | Needs::INSPECT | when(reads_too_much, Needs::OPEN),
        Fit::Exact if !surplus.intersects(Rights::READ_WRITE - Rights::READ_ONLY) => Needs::empty(),
        // A read-only mount does not keep a FIFO or a device from being opened for writing.
        Fit::Exact if engine == Engine::View => when(
            is_host && item.kind != Some(FileType::RegularFile) && surplus.contains(Rights::WRITE),
            Needs::OPEN_WRITE,
        ),
        Fit::Exact => when(item.holder == Holder::Same, CHANGES | Needs::SOCKETS),
    };
    // A view mounts what it shows without execute permission.
    let is_mounted = engine == Engine::View && item.fit != Fit::Served;
    shape
        | when(is_host && item.fit == Fit::Exact, of_withheld(item))
        | when(has_devices, Needs::DEVICES)
        | when(only_appends, Needs::APPEND)
        | when(executes_too_much && !is_mounted, Needs::IMAGE)
}

/// The calls that take a right which a mounted directory lacks, and which its mount would allow.
fn of_withheld(item: &Item) -> Needs {
    let lacks = |rights| !item.is_system && item.is_directory() && !item.reach.contains(rights);
    let mut needs = Needs::empty();
    needs.set(Needs::METADATA, item.is_writable() && lacks(METADATA));
    needs.set(Needs::INSPECT, lacks(Rights::READ_EXTATTR));
    needs.set(Needs::ENTER, lacks(Rights::CHDIR));
    needs
}
