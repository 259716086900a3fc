//! Getting a tree of cgroups from systemd, so that a run's limits can be exact.
//!
//! A delegated cgroup can give controllers to its children only once it holds no process itself. So
//! this process moves to a leaf of it, beside which [`Cgroup`](crate::cgroup::Cgroup) makes the run's.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ancho_policy::Limits;

use crate::cgroup::{self, ROOT};

const LEAF: &str = "ancho";
/// The second is NixOS's. `PATH` is not searched, since a sandbox may be able to write a folder of it.
const BUSCTL: [&str; 2] = ["/usr/bin/busctl", "/run/current-system/sw/bin/busctl"];
/// How long systemd gets to answer, and then to move this process.
const PATIENCE: Duration = Duration::from_secs(2);

/// Moves this process to where a run with these `limits` can have a cgroup, if there is such a place:
/// beneath its own cgroup if that is delegated, or else to a new scope of the user's systemd.
/// Call it before starting any other process.
pub fn seek_delegation(limits: &Limits) {
    let Some(own) = cgroup::own().filter(|_| cgroup::is_wanted(limits)) else {
        return;
    };
    if cgroup::has_room_beside(&own) || is_delegated(&own) && enter_leaf(&own).is_ok() {
        return;
    }
    if may_leave(&own)
        && let Some(scope) = start_scope(&own)
    {
        // Without a cgroup the limits are supervised, and the report says so.
        let _ = enter_leaf(&scope);
    }
}

/// The user owns every cgroup of the user's systemd, which marks none, so it must be asked.
fn is_delegated(own: &Path) -> bool {
    let is_users = |name: &OsStr| name.as_encoded_bytes().starts_with(b"user@");
    let says_so = || {
        let answer = ask_systemd(
            "get-property org.freedesktop.systemd1 /org/freedesktop/systemd1/unit/self \
            org.freedesktop.systemd1.Scope Delegate",
        );
        answer.is_some_and(|it| it == b"b true\n")
    };
    is_alone_in(own) && cgroup::is_delegated(own) && (!own.iter().any(is_users) || says_so())
}

fn is_alone_in(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("cgroup.procs")).is_ok_and(|it| it.lines().count() == 1)
}

/// What `busctl` prints for these words, if the user's systemd accepts them.
fn ask_systemd(words: &str) -> Option<Vec<u8>> {
    let program = BUSCTL.into_iter().find(|path| Path::new(path).exists())?;
    let mut busctl = Command::new(program);
    busctl.args(["--user", &format!("--timeout={}", PATIENCE.as_secs())]);
    busctl.args(words.split(' ')).current_dir("/");
    let answer = busctl.stdin(Stdio::null()).output().ok()?;
    answer.status.success().then_some(answer.stdout)
}

/// Moves this process from `cgroup`, in which it is alone, to a leaf of it.
fn enter_leaf(cgroup: &Path) -> io::Result<()> {
    let leaf = cgroup.join(LEAF);
    fs::create_dir_all(&leaf)?;
    fs::write(leaf.join("cgroup.procs"), "0")?;
    fs::write(cgroup.join("cgroup.subtree_control"), "+memory +pids")
}

/// Whether `own` is a login's or a terminal's scope, and leaving it would shed no limit but its own
/// number of tasks. A service must be able to stop all that it has started.
fn may_leave(own: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let destination = format!("user.slice/user-{user}.slice/user@{user}.service/app.slice");
    let destination = Path::new(ROOT).join(destination);
    let mut left = own
        .ancestors()
        .take_while(|it| !destination.starts_with(it));
    let sheds_limit = |it: &Path| cgroup::limits_of(it).any(|name| it != own || name != "pids.max");
    own.extension().is_some_and(|kind| kind == "scope")
        && destination
            .ancestors()
            .nth(2)
            .is_some_and(|slice| own.starts_with(slice))
        && !left.any(sheds_limit)
}

/// Has the user's systemd move this process from `own` to a new delegated scope, and gives its cgroup.
fn start_scope(own: &Path) -> Option<PathBuf> {
    let tasks = fs::read_to_string(own.join("pids.max")).unwrap_or_default();
    let tasks: u64 = tasks.trim().parse().unwrap_or(u64::MAX);
    let process = std::process::id();
    let unit = format!("ancho-{process}.scope");
    let call = format!(
        "call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
        org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail 4 \
        PIDs au 1 {process} Delegate b true TasksMax t {tasks} CollectMode s inactive-or-failed 0"
    );
    ask_systemd(&call)?;
    let began = Instant::now();
    // The answer only says that the job is queued.
    while began.elapsed() < PATIENCE {
        if let Some(scope) = cgroup::own().filter(|it| it.ends_with(&unit)) {
            return Some(scope);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}
