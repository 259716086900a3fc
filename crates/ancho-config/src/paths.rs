//! Resolves paths on the host, whether they exist or not.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

/// How many symbolic links the kernel follows in one path.
const MOST_LINKS: usize = 40;

/// A kind of question about the host, whose answer is a path or nothing.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    LinkText,
    Program,
    Installation,
}

/// The answers so far to each kind of question, by its subject.
type Answers = [HashMap<OsString, Option<PathBuf>>; 3];

thread_local! {
    static ANSWERS: RefCell<Option<Answers>> = const { RefCell::new(None) };
}

/// While this exists, the thread asks the host each question once. So one policy is read against one
/// state of each link, and the folders that its hundreds of paths share cost one call each.
pub(crate) struct AskOnce(());

impl AskOnce {
    pub(crate) fn begin() -> AskOnce {
        ANSWERS.set(Some(Answers::default()));
        AskOnce(())
    }
}

impl Drop for AskOnce {
    fn drop(&mut self) {
        ANSWERS.set(None);
    }
}

impl Question {
    /// What `find` says of `subject`, or has said under the present [`AskOnce`].
    pub(crate) fn ask(
        self,
        subject: &OsStr,
        find: impl FnOnce() -> Option<PathBuf>,
    ) -> Option<PathBuf> {
        let known = ANSWERS.with_borrow(|all| all.as_ref()?[self as usize].get(subject).cloned());
        known.unwrap_or_else(|| {
            let answer = find();
            ANSWERS.with_borrow_mut(|all| {
                if let Some(all) = all {
                    all[self as usize].insert(subject.to_owned(), answer.clone());
                }
            });
            answer
        })
    }

    /// Has nothing be the answer from now on, to each subject whose answer so far `is_wrong`. Says
    /// whether there was one.
    pub(crate) fn reject(self, is_wrong: impl Fn(&OsStr, &Path) -> bool) -> bool {
        let given = ANSWERS.with_borrow(|all| Some(all.as_ref()?[self as usize].clone()));
        let mut wrong = given.unwrap_or_default();
        wrong.retain(|subject, answer| answer.take().is_some_and(|it| is_wrong(subject, &it)));
        let has_any = !wrong.is_empty();
        ANSWERS.with_borrow_mut(|all| {
            if let Some(all) = all {
                all[self as usize].extend(wrong);
            }
        });
        has_any
    }
}

fn link_text(path: &Path) -> Option<PathBuf> {
    Question::LinkText.ask(path.as_os_str(), || path.read_link().ok())
}

/// Where a path leads.
pub(crate) struct Resolved {
    /// Absolute, with no symbolic link, `.` or `..`. It may not exist.
    pub(crate) path: PathBuf,
    /// The symbolic links that were followed.
    pub(crate) links: Vec<PathBuf>,
}

impl Resolved {
    pub(crate) fn new(path: &Path) -> Resolved {
        let mut resolved = Resolved {
            path: PathBuf::new(),
            links: Vec::new(),
        };
        if path.is_relative() {
            resolved.path = std::env::current_dir().unwrap_or_default();
        }
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.path.pop();
                }
                name => {
                    self.path.push(name);
                    if self.links.len() < MOST_LINKS
                        && let Some(target) = link_text(&self.path)
                    {
                        self.links.push(self.path.clone());
                        self.path.pop();
                        self.follow(&target);
                    }
                }
            }
        }
    }
}

/// `path` made absolute, with every symbolic link followed. It may not exist.
pub(crate) fn real(path: &Path) -> PathBuf {
    Resolved::new(path).path
}

/// Whether the resolved `folder` is `/`, the home folder or a folder above that.
pub fn holds_home(folder: &Path) -> bool {
    let home = ancho_nss::home().filter(|home| home.is_absolute());
    folder == Path::new("/") || home.is_some_and(|home| real(&home).starts_with(folder))
}
