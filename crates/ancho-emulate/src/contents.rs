//! What goes in the sealed pages: the opens that programs make, the library, and its [`Config`].

use std::cmp::Reverse;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ancho_agent::syscalls::fast_path as core;
use ancho_plan::layout::Item;
use ancho_plan::maps::rebased;
use ancho_plan::requests::{Origin, Source};
use ancho_plan::{FastPath, Node, Plan, Root, Traps};
use ancho_policy::{Engine, Rights};
use libc::{O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOCTTY, O_PATH, O_TRUNC};
use libc::{O_RDONLY, O_RDWR, O_WRONLY};

use crate::library::layout::{self, ANY_INODE, Config, Identity, Prefix, SLOTS, VARYING};

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.bin"));

const _: () = {
    assert!(layout::HOWS as u64 == core::HOWS && layout::EMPTY as u64 == core::EMPTY);
    assert!(layout::LIBRARY as u64 == core::LIBRARY && layout::STATE as u64 == core::END);
    assert!(core::HOW_STRIDE == 32 && layout::CONFIG + size_of::<Config>() <= layout::STATE);
};

/// The flags and mode of each `open_how`, in the order that the library expects.
pub(crate) fn opens() -> Vec<(u32, u32)> {
    const MODES: [u32; 11] = [
        0o666, 0o644, 0o600, 0o777, 0o755, 0o700, 0o664, 0o775, 0o444, 0o400, 0o640,
    ];
    let mut kinds = vec![(O_PATH, 0), (O_PATH | O_DIRECTORY, 0)];
    kinds.extend([O_RDONLY, O_DIRECTORY].map(|flags| (flags | O_NOCTTY, 0)));
    for access in [O_WRONLY | O_NOCTTY, O_RDWR | O_NOCTTY] {
        kinds.extend([0, O_TRUNC, O_APPEND].map(|flags| (access | flags, 0)));
        for flags in [O_TRUNC, O_EXCL, O_EXCL | O_TRUNC, 0, O_APPEND] {
            kinds.extend(MODES.map(|mode| (access | O_CREAT | flags, mode)));
        }
    }
    let varied = |(flags, mode): (i32, u32)| {
        (0..8).map(move |subset| {
            let chosen = (0..3).filter(|bit| subset >> bit & 1 != 0);
            (
                chosen.fold(flags as u32, |flags, bit| flags | VARYING[bit]),
                mode,
            )
        })
    };
    kinds.into_iter().flat_map(varied).collect()
}

/// What the library is to know of a sandbox, as far as its plan tells.
#[derive(Debug, Default)]
pub(crate) struct Sandbox {
    flags: u32,
    /// Each with the flags of a [`Prefix`].
    prefixes: Vec<(PathBuf, u16)>,
    /// The host's directories that stand for scaffolds, which the agent makes on demand.
    stand_ins: Vec<PathBuf>,
    /// Directories that are foreign, and whether all of their file system is.
    foreign: Vec<(Root, PathBuf, bool)>,
}

impl Sandbox {
    pub(crate) fn of(plan: &Plan, allowed: &FastPath, is_watched: bool) -> Sandbox {
        let in_view = plan.engine == Engine::View;
        let flags = [
            (Config::TRAPS_LOOKUPS, plan.traps().contains(Traps::LOOK)),
            (Config::IN_VIEW, in_view),
            (Config::READS, allowed.reads),
        ];
        let mut sandbox = Sandbox {
            flags: flags.into_iter().filter(|it| it.1).map(|it| it.0).sum(),
            ..Sandbox::default()
        };
        for item in &plan.items {
            sandbox.add(plan, item, is_watched);
        }
        sandbox.add_links(plan);
        sandbox
            .prefixes
            .sort_by_key(|(path, _)| Reverse(path.as_os_str().len()));
        sandbox
    }

    fn add(&mut self, plan: &Plan, item: &Item, is_watched: bool) {
        let (path, in_view) = (item.path.clone(), plan.engine == Engine::View);
        let mut beneath = plan
            .items
            .iter()
            .filter(|it| it.path.starts_with(&item.path));
        let mount = || match plan.tree.mounts.node_at(&item.path) {
            Some(Node::Mount(mount)) => (mount.root, mount.source.clone()),
            _ => (Root::Host, item.path.clone()),
        };
        let stand_in =
            (plan.tree.mounts.skeleton.as_ref()).map(|top| rebased(&path, "/".as_ref(), top));
        let place = plan.tree.authority.at(&path);
        let flags = match item.source {
            Source::Scaffold => {
                self.stand_ins.extend(stand_in);
                if in_view {
                    self.foreign.push((Root::View, path.clone(), false));
                }
                Prefix::DIRECTORY
            }
            Source::Proc | Source::Ptys => {
                self.stand_ins.extend(stand_in);
                let (root, source) = mount();
                self.foreign.push((root, source, true));
                Prefix::DIRECTORY
            }
            Source::Private => {
                let is_mixed = beneath.count() > 1;
                if is_mixed || is_watched {
                    let (root, source) = mount();
                    self.foreign.push((root, source, false));
                }
                let mixed = if is_mixed { Prefix::MIXED } else { 0 };
                let watched = if is_watched { Prefix::WATCHED } else { 0 };
                Prefix::ROOT | Prefix::DIRECTORY | mixed | watched
            }
            // `.git` is replaced from outside at times, so it is looked up by its name.
            Source::Host(_) if item.origin == Origin::Protection => return,
            Source::Host(_) if item.kind.is_some_and(|kind| kind.is_dir()) => {
                let executes = |it: &Item| {
                    let place = plan.tree.authority.at(&it.path);
                    place.covers(&(Rights::LOOKUP | Rights::EXEC).into())
                };
                let executes = if beneath.all(executes) {
                    Prefix::EXECUTES
                } else {
                    0
                };
                let is_writable = |it: &Item| {
                    !Rights::READ_ONLY.contains(plan.tree.authority.at(&it.path).reach())
                };
                let mut related = plan.items.iter().filter(|it| it.path.starts_with(&path));
                let is_steady = item.origin == Origin::System && !related.any(is_writable);
                let steady = if is_steady { Prefix::STEADY } else { 0 };
                // A directory that a grant holds anyway needs no root, unless it is a mount.
                if !in_view && self.holder(&path).is_some_and(is_host_root) {
                    return;
                } else if !place.rights().contains(Rights::CONTENTS) || path.starts_with("/dev") {
                    0
                } else {
                    Prefix::ROOT | Prefix::DIRECTORY | executes | steady | HOST
                }
            }
            _ if self
                .holder(&path)
                .is_some_and(|flags| flags & Prefix::MIXED != 0) =>
            {
                0
            }
            _ => return,
        };
        // The root's text is empty, since what follows a prefix starts with a slash.
        let is_root = path.parent().is_none();
        self.prefixes
            .push((if is_root { PathBuf::new() } else { path }, flags));
    }

    /// The flags of the longest prefix of `path` so far.
    fn holder(&self, path: &Path) -> Option<u16> {
        let mut prefixes = self.prefixes.iter();
        prefixes
            .rfind(|(prefix, _)| path.starts_with(prefix))
            .map(|it| it.1)
    }

    /// Makes a root of each link such as `/lib`, which leads straight into another root.
    fn add_links(&mut self, plan: &Plan) {
        let mut links = Vec::new();
        for item in plan.items.iter().filter(|it| it.origin == Origin::System) {
            if let Source::Link(text) = &item.source
                && item.path.parent() == Some("/".as_ref())
                && let Some(flags) = self.holder(&Path::new("/").join(text))
                && is_host_root(flags)
                && plan.tree.authority.at(&item.path).is_visible()
                && !plan.tree.authority.at(&item.path).may_hold_denied()
            {
                links.push((item.path.clone(), flags & !Prefix::DIRECTORY));
            }
        }
        self.prefixes.extend(links);
    }

    /// The library with its configuration. `thread` is in the sandbox, and shows its view.
    pub(crate) fn image(&self, thread: i32) -> Vec<u8> {
        // SAFETY: the structure holds only integers.
        #[allow(unsafe_code)]
        let mut config: Config = unsafe { std::mem::zeroed() };
        config.flags = self.flags;
        if self.write_prefixes(&mut config).is_none() {
            config.prefix_count = 0;
        }
        // With too high a count, the library takes every directory to be foreign.
        let foreign = self.identities(thread);
        config.foreign_count = foreign
            .as_ref()
            .map_or(u16::MAX, |all| all.len().min(0xffff) as u16);
        for (slot, identity) in config.foreign.iter_mut().zip(foreign.unwrap_or_default()) {
            *slot = identity;
        }
        let mut image = IMAGE.to_vec();
        image.resize(layout::CONFIG - layout::LIBRARY, 0);
        // SAFETY: the structure has no padding.
        #[allow(unsafe_code)]
        image.extend(unsafe {
            std::slice::from_raw_parts((&raw const config).cast::<u8>(), size_of::<Config>())
        });
        image
    }

    fn write_prefixes(&self, config: &mut Config) -> Option<()> {
        let (mut start, mut slots) = (0, 0..SLOTS as u16);
        for (index, (path, flags)) in self.prefixes.iter().enumerate() {
            let bytes = path.as_os_str().as_bytes();
            // The library opens the text up to its NUL, and the slash makes the empty one the root.
            let text = [bytes, b"/\0"].concat();
            (config.text.get_mut(start..start + text.len())?).copy_from_slice(&text);
            let slot = if flags & Prefix::ROOT != 0 {
                slots.next()
            } else {
                None
            };
            *config.prefixes.get_mut(index)? = Prefix {
                start: start as u16,
                length: bytes.len() as u16,
                flags: *flags,
                slot: slot.unwrap_or(u16::MAX),
            };
            config.prefix_count += 1;
            start += text.len();
        }
        Some(())
    }

    fn identities(&self, thread: i32) -> Option<Vec<Identity>> {
        let mut identities = Vec::new();
        for path in &self.stand_ins {
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(path)
                .ok()?;
            let found = path.metadata().ok()?;
            identities.push([found.dev(), found.ino()]);
        }
        let view = PathBuf::from(format!("/proc/{thread}/root"));
        for (root, path, is_whole) in &self.foreign {
            let found = match root {
                Root::Host => path.metadata(),
                Root::View => rebased(path, "/".as_ref(), &view).metadata(),
            };
            match found {
                Ok(it) => identities.push([it.dev(), if *is_whole { ANY_INODE } else { it.ino() }]),
                // A view lacks the scaffolds within what the agent serves.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound && view.exists() => {}
                Err(_) => return None,
            }
        }
        Some(identities)
    }
}

/// A flag of a [`Prefix`] that the library ignores: it is one of the host's directories.
const HOST: u16 = 1 << 15;

fn is_host_root(flags: u16) -> bool {
    flags & HOST != 0
}
