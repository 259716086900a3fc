//! Random acts under random policies: each engine does just what the decision function says.
//!
//! `$O` mirrors `$W`. An act that the function allows is also done to the mirror, unconfined,
//! and must get the same answer. Any other must fail. In the end the two trees must be equal.

use std::path::Path;

use ancho_policy::{Authority, Grant, Pattern, Rights};
use fastrand::Rng;

use crate::support::*;

const POLICIES: u64 = 40;
const ACTS: usize = 150;

const FOLDERS: [&str; 6] = [".", "a", "b", "a/a", "a/b", "b/a"];
const FILES: [&str; 2] = ["f", "g"];
const NEW_NAMES: [&str; 2] = ["n", "m"];
const PATTERNS: [&str; 6] = ["**/g", "a/f", "b", "*/a/*", "a/**/n", "a/b"];

/// An act on one path: what it needs of the object, and of the folder that holds it.
const SIMPLE_ACTS: [(&str, Rights, Rights); 13] = [
    ("read", Rights::READ, Rights::empty()),
    ("write", Rights::OVERWRITE, Rights::empty()),
    ("append", Rights::APPEND, Rights::empty()),
    ("truncate", Rights::OVERWRITE, Rights::empty()),
    ("stat", Rights::STAT, Rights::empty()),
    ("list", Rights::CONTENTS, Rights::empty()),
    ("chmod", Rights::CHMOD, Rights::empty()),
    ("utimes", Rights::CHTIMES, Rights::empty()),
    ("setxattr", Rights::WRITE_EXTATTR, Rights::empty()),
    ("create", Rights::OVERWRITE, Rights::CREATE_FILE),
    ("mkdir", Rights::empty(), Rights::CREATE_DIR),
    ("unlink", Rights::UNLINK, Rights::UNLINK_FILE),
    ("rmdir", Rights::UNLINK, Rights::UNLINK_DIR),
];

struct Case<'a> {
    t: &'a Scene,
    random: Rng,
    authority: Authority,
    flags: String,
}

impl<'a> Case<'a> {
    fn new(t: &'a Scene, seed: u64) -> Case<'a> {
        let mut case = Case {
            t,
            random: Rng::with_seed(seed),
            authority: Authority::default(),
            flags: String::new(),
        };
        for folder in FOLDERS {
            if case.random.u8(..5) < 2 {
                case.grant_folder(folder);
            }
        }
        if case.random.u8(..3) == 0 {
            let file = format!("{}/f", case.pick(&FOLDERS));
            case.flags += &format!(" -r {file}");
            case.authority.grant(&Grant::read(t.path(&file)));
        }
        // Half of the policies hold nothing that a kernel cannot enforce alone.
        for _ in 0..seed % 2 * case.random.u64(1..3) {
            let pattern = case.pick(&PATTERNS);
            case.flags += &format!(" --deny {pattern}");
            case.authority.deny(&Pattern::parse(pattern, &t.w).unwrap());
        }
        case
    }

    fn grant_folder(&mut self, folder: &str) {
        let rights = match self.random.u8(..5) {
            0 | 1 => Rights::READ_ONLY,
            2 | 3 => Rights::READ_WRITE,
            _ => {
                let chosen = Rights::from_bits_truncate(self.random.u64(..) | self.random.u64(..));
                Rights::LOOK | (chosen & Rights::READ_WRITE)
            }
        };
        self.flags += &match rights {
            Rights::READ_ONLY => format!(" -r {folder}"),
            Rights::READ_WRITE => format!(" -w {folder}"),
            _ => format!(" --grant {folder}={rights}"),
        };
        self.authority
            .grant(&Grant::new(self.t.path(folder), rights));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn path(&mut self) -> String {
        let names = [&FILES[..], &FILES, &NEW_NAMES, &["a", "b"]].concat();
        format!("{}/{}", self.pick(&FOLDERS), self.pick(&names))
    }

    /// A random act, and whether the policy allows it. `None` if the promise leaves that open.
    fn act(&mut self) -> Option<(String, bool)> {
        let path = self.path();
        if self.random.u8(..6) == 0 {
            let to = self.path();
            return Some((
                format!("rename {path} {to}"),
                self.allows_rename(&path, &to)?,
            ));
        }
        let (act, on_object, on_folder) = self.pick(&SIMPLE_ACTS);
        let whole = self.t.path(&path);
        let place = self.authority.at(&whole);
        let passed_through = place.is_named() && place.rights().is_empty();
        let changes_name = !on_folder.is_empty();
        if passed_through && matches!(act, "stat" | "list") || changes_name && place.is_named() {
            return None;
        }
        let allowed = place.rights().contains(on_object)
            && self.folder_rights(&whole).contains(on_folder)
            && !(changes_name && place.is_denied());
        Some((format!("{act} {path}"), allowed))
    }

    /// Between different grants a rename may fail although the rights are there.
    fn allows_rename(&self, from: &str, to: &str) -> Option<bool> {
        let (from, to) = (self.t.path(from), self.t.path(to));
        let rights = [&from, &to].map(|path| self.authority.at(path).rights());
        let folders = [&from, &to].map(|path| self.folder_rights(path));
        if from == to {
            None
        } else if [rights, folders]
            .as_flattened()
            .iter()
            .any(|held| Rights::READ_ONLY.contains(*held))
        {
            Some(false)
        } else {
            let plain = from.is_file()
                && from.parent() == to.parent()
                && !self.authority.at(&to).is_named();
            (plain && [rights, folders] == [[Rights::READ_WRITE; 2]; 2]).then_some(true)
        }
    }

    fn folder_rights(&self, path: &Path) -> Rights {
        self.authority.at(path.parent().unwrap()).rights()
    }
}

fn plant_trees(t: &Scene) {
    for root in ["$W", "$O"] {
        std::fs::remove_dir_all(t.path(root)).unwrap();
        for (folder, file) in FOLDERS
            .iter()
            .flat_map(|folder| FILES.map(|file| (folder, file)))
        {
            t.mkdir(root);
            t.put(
                &format!("{root}/{folder}/{file}"),
                format!("{folder}/{file}"),
            );
        }
    }
}

#[apply(each_engine)]
fn engines_agree_with_the_decision_function(t: &Scene) {
    let report = "find . -printf '%p %y %m %s\\n' | sort; grep -r '' . | sort; getfattr -R . | sort
        find . ! -newermt 1971-01-01 | sort";
    let mut verdicts = [0; 2];
    for seed in 0..POLICIES {
        plant_trees(t);
        let mut case = Case::new(t, seed);
        let mut session = Session::start(t, &case.flags);
        let mut mirror = t.command("$ACT").current_dir(&t.o).spawn();
        for _ in 0..ACTS {
            let Some((act, allowed)) = case.act() else {
                continue;
            };
            let answer = session.attempt(&act);
            let context = format!("seed {seed}: `{act}` under{}", case.flags);
            if allowed {
                mirror.send(format!("{act}\n"));
                let expected = mirror.read_line();
                assert_eq!(
                    answer == "ok",
                    expected == "ok",
                    "{answer}, not {expected}; {context}"
                );
            } else {
                assert_ne!(answer, "ok", "{context}");
            }
            verdicts[usize::from(answer == "ok")] += 1;
        }
        let [real, mirrored] = [&t.w, &t.o].map(|root| t.sh(report).current_dir(root).succeeds());
        assert_eq!(real, mirrored, "seed {seed} under{}", case.flags);
    }
    assert!(
        verdicts.iter().all(|count| *count > 500),
        "lopsided: {verdicts:?}"
    );
}
