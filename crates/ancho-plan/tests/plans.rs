//! Plans for a made-up host. Review a changed snapshot as you would a change to the policy's meaning.
//!
//! `INSTA_UPDATE=always cargo test -p ancho-plan` rewrites the snapshots.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ancho_explain::PlanText;
use ancho_plan::host::{Descriptor, Entry, FileSystem, HostFacts, Kernel};
use ancho_plan::requests::Requests;
use ancho_plan::{Error, Plan, Resolver, Run, Traps};
use ancho_policy::{Engine, Grant, Map, Pattern, Policy, Rights};
use ancho_sys::Errno;
use ancho_sys::landlock::Features;
use rustix::fs::FileType;

const SHARED_GROUP: u32 = 50;

/// Each line is a path, with `/` after a directory and `-> TEXT` after a link.
const FILES: &str = "
/usr/lib/
/usr/bin/
/bin -> usr/bin
/etc/passwd
/etc/shadow
/dev/null
/dev/ptmx
/dev/pts/3
/proc/fs/
/proc/keys
/tmp/other.toml
/srv/shared/
/srv/team/.git/
/home/me/.ssh/
/home/me/notes.txt
/home/me/fake.env
/home/me/project/.env
/home/me/project/.git/hooks/
/home/me/project/Makefile
/home/me/project/conf/ancho.toml
/home/me/project/out -> ../.ssh
";

#[derive(Debug)]
struct MadeUpFiles(BTreeMap<PathBuf, (Entry, PathBuf)>);

impl MadeUpFiles {
    fn new() -> MadeUpFiles {
        let mut files = BTreeMap::new();
        for line in FILES.trim().lines() {
            let (name, text) = line.split_once(" -> ").unwrap_or((line, ""));
            let kind = if !text.is_empty() {
                FileType::Symlink
            } else if name.ends_with('/') {
                FileType::Directory
            } else if name.starts_with("/dev") {
                FileType::CharacterDevice
            } else {
                FileType::RegularFile
            };
            let path = Path::new(name.trim_end_matches('/'));
            for (depth, path) in path.ancestors().enumerate() {
                let entry = Entry {
                    kind: if depth == 0 {
                        kind
                    } else {
                        FileType::Directory
                    },
                    group: if path.parent() == Some(Path::new("/srv")) {
                        SHARED_GROUP
                    } else {
                        0
                    },
                };
                files.insert(path.to_owned(), (entry, text.into()));
            }
        }
        MadeUpFiles(files)
    }
}

impl FileSystem for MadeUpFiles {
    fn entry(&self, path: &Path) -> Result<Entry, Errno> {
        Ok(self.0.get(path).ok_or(Errno::NOENT)?.0)
    }

    fn link_text(&self, link: &Path) -> Result<PathBuf, Errno> {
        Ok(self.0[link].1.clone())
    }

    fn check_link(&self, _: &Path, _: bool) -> Result<(), Errno> {
        Ok(())
    }

    fn list(&self, directory: &Path) -> Result<Vec<OsString>, Errno> {
        let inside = self
            .0
            .iter()
            .filter(|(it, _)| it.parent() == Some(directory));
        let named = inside.map(|(path, _)| path.file_name().unwrap().into());
        Ok(named.collect())
    }

    fn read(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }
}

fn device(path: &str, is_terminal: bool) -> Descriptor {
    Descriptor {
        kind: FileType::CharacterDevice,
        rights: Rights::READ | Rights::OVERWRITE | Rights::STAT,
        device: Some(path.into()),
        is_anonymous: false,
        is_unix_socket: false,
        is_terminal,
        is_owned: is_terminal,
        can_be_reopened: true,
    }
}

/// A recent kernel, with `/dev/null` for input and a terminal for output.
fn host() -> HostFacts {
    HostFacts {
        kernel: Kernel {
            landlock: Features::of_abi(10),
            seals_memfds: true,
        },
        descriptors: [
            (0, device("/dev/null", false)),
            (1, device("/dev/pts/3", true)),
        ]
        .into(),
        other_groups: vec![SHARED_GROUP],
        scratch: "/tmp/scratch".into(),
    }
}

fn plan_on(facts: &HostFacts, engine: Engine, policy: &Policy) -> Result<Plan, Error> {
    let directory = Path::new("/home/me/project");
    let mut resolver = Resolver::new(MadeUpFiles::new(), directory.into());
    let run = Run {
        policy,
        requests: &Requests::resolve(policy, &[], &mut resolver)?,
        directory,
        is_asked: false,
    };
    Plan::new(&run, engine, facts, &mut resolver)
}

fn view(policy: &Policy) -> Plan {
    plan_on(&host(), Engine::View, policy).unwrap()
}

fn granting(grants: impl IntoIterator<Item = Grant>) -> Policy {
    let mut policy = Policy::default();
    policy.grants.extend(grants);
    policy
}

fn rights(plan: &Plan, path: &str) -> Rights {
    plan.tree.authority.at(path.as_ref()).rights()
}

#[test]
fn a_checkout_under_each_engine() {
    for engine in [Engine::View, Engine::Agent, Engine::Lean] {
        let plan = plan_on(&host(), engine, &granting([Grant::write(".")])).unwrap();
        insta::assert_snapshot!(format!("checkout_{engine}"), PlanText(&plan));
    }
}

#[test]
fn a_plain_view_of_a_checkout_on_a_terminal_traps_nothing() {
    let plan = view(&granting([Grant::write(".")]));
    assert_eq!(plan.traps(), Traps::empty());
    assert_eq!(plan.scratch, None);
    assert_eq!(
        rights(&plan, "/home/me/project/.git/hooks"),
        Rights::READ_ONLY
    );
}

#[test]
fn a_grant_that_names_git_opens_it_and_needs_no_mount() {
    let plan = view(&granting([Grant::write("."), Grant::write(".git")]));
    assert_eq!(
        rights(&plan, "/home/me/project/.git/hooks"),
        Rights::READ_WRITE
    );
    assert!(!PlanText(&plan).to_string().contains(".git"));
}

#[test]
fn grants_that_mounts_cannot_keep() {
    let mut policy = granting([
        Grant::write("."),
        Grant::read("Makefile"),
        Grant::read("../notes.txt"),
        Grant::write("../new.txt"),
        Grant::write("/srv/shared"),
    ]);
    policy.protected.push("conf/ancho.toml".into());
    policy.maps.push(Map {
        inside: ".env".into(),
        outside: "../fake.env".into(),
    });
    policy
        .denials
        .push(Pattern::parse("**/*.key", "/".as_ref()).unwrap());
    policy
        .network
        .connect
        .push("example.org:443".parse().unwrap());
    insta::assert_snapshot!(PlanText(&view(&policy)));
}

#[test]
fn an_old_kernel_only_adds_traps() {
    let policy = granting([Grant::write("."), Grant::read("Makefile")]);
    for engine in [Engine::View, Engine::Agent, Engine::Lean] {
        let mut newer = Traps::empty();
        for abi in (2..=10).rev() {
            let mut facts = host();
            facts.kernel.landlock = Features::of_abi(abi);
            let plan = plan_on(&facts, engine, &policy).unwrap();
            assert!(plan.traps().contains(newer), "{engine} on ABI {abi}");
            newer = plan.traps();
        }
        assert!(newer.contains(Traps::OPEN_WRITE | Traps::GROUP_SIGNALS | Traps::SOCKETS));
    }
}

#[test]
fn protecting_a_file_never_shows_it() {
    for grant in [Grant::write("."), Grant::write("/")] {
        let mut policy = granting([grant]);
        policy.protected = vec!["/tmp/other.toml".into()];
        assert!(!PlanText(&view(&policy)).to_string().contains("other.toml"));
    }
    let blind = "+lookup,+create-file,+write,+append".parse::<ancho_policy::Privileges>();
    let mut policy = granting([Grant::new(".", blind.unwrap())]);
    policy.protected = vec!["conf/ancho.toml".into()];
    let held = rights(&view(&policy), "/home/me/project/conf/ancho.toml");
    assert_eq!(held, Rights::LOOKUP);
}

#[test]
fn a_protected_file_that_is_missing_cannot_be_made() {
    let mut policy = granting([Grant::write(".")]);
    policy.protected = vec!["local.toml".into()];
    let plan = view(&policy);
    let held = rights(&plan, "/home/me/project/local.toml");
    assert_eq!(held, Rights::READ_ONLY);
    let traps = plan.traps();
    assert!(traps.contains(Traps::OPEN_WRITE | Traps::CHANGE | Traps::SOCKETS));
    assert!(!traps.intersects(Traps::OPEN | Traps::LOOK));
}

#[test]
fn a_link_that_the_sandbox_could_have_made_grants_nothing_writable() {
    let policy = granting([Grant::write("."), Grant::write("out")]);
    let error = plan_on(&host(), Engine::View, &policy).unwrap_err();
    assert_eq!(error.help(), Some("if you mean /home/me/.ssh, name it so"));
    let alone = view(&granting([Grant::write("out")]));
    assert_eq!(rights(&alone, "/home/me/.ssh"), Rights::READ_WRITE);
}

#[test]
fn a_terminal_that_cannot_be_reopened_has_its_mode_guarded() {
    let mut facts = host();
    facts.descriptors.get_mut(&1).unwrap().can_be_reopened = false;
    let plan = plan_on(&facts, Engine::View, &Policy::default()).unwrap();
    assert_eq!(plan.causes, [(Traps::METADATA, "descriptor 1".to_owned())]);
}

#[test]
fn a_file_in_the_way_of_a_protected_path_cannot_become_a_folder() {
    let mut policy = granting([Grant::write(".")]);
    policy.protected = vec!["Makefile/hooks".into()];
    let held = rights(&view(&policy), "/home/me/project/Makefile");
    assert_eq!(held, Rights::READ_ONLY);
}

#[test]
fn a_link_is_not_trusted_for_any_grant_that_can_lose_its_name() {
    let privileges = "+read,+write,+unlink".parse::<ancho_policy::Privileges>();
    let policy = granting([Grant::write("."), Grant::new("out", privileges.unwrap())]);
    assert!(plan_on(&host(), Engine::View, &policy).is_err());
}

#[test]
fn no_core_dump_lands_in_a_git_folder_that_is_entered_past_its_mount() {
    assert!(view(&granting([Grant::write("/srv/team")])).forbids_core_dumps);
    assert!(!view(&granting([Grant::write(".")])).forbids_core_dumps);
}

#[test]
fn no_two_traps_share_a_bit() {
    let flags = <Traps as bitflags::Flags>::FLAGS.iter();
    let single = flags.filter(|flag| flag.value().bits().is_power_of_two());
    assert_eq!(single.count() as u32, Traps::all().bits().count_ones());
}
