//! The ways of running a job: bare, under each engine, and under each peer.

use std::env;
use std::path::Path;

use ancho_testkit::{Host, Scene, Variant, stage};

/// The label of the unconfined run, which ratios are taken against.
pub const BARE: &str = "bare";

/// Something that runs a job with `$W` writable, the system readable, and no network.
pub struct Contender {
    pub label: String,
    /// Another project's sandbox. Its failures are shown, and do not spoil the run.
    pub is_peer: bool,
    /// The words that go before the job.
    pub prefix: String,
}

impl Contender {
    pub fn bare() -> Contender {
        Contender {
            label: BARE.to_owned(),
            is_peer: false,
            prefix: String::new(),
        }
    }

    /// ancho under `engine`, with further flags.
    pub fn ancho(engine: &str, flags: &str) -> Contender {
        let prefix = format!("$ANCHO run --engine {engine} -w $W {flags} --");
        Contender {
            label: engine.to_owned(),
            is_peer: false,
            prefix,
        }
    }

    /// Each engine that this host can run.
    pub fn engines(flags: &str) -> Vec<Contender> {
        let names = ["view", "agent", "lean"].into_iter();
        let usable = names.filter(|name| *name != "view" || Host::allows_views());
        usable.map(|name| Contender::ancho(name, flags)).collect()
    }

    /// The bare run and each engine.
    pub fn own(flags: &str) -> Vec<Contender> {
        [Contender::bare()]
            .into_iter()
            .chain(Contender::engines(flags))
            .collect()
    }

    /// The bare run, each engine, and each peer that is on `PATH`.
    pub fn all() -> Vec<Contender> {
        Contender::own("")
            .into_iter()
            .chain(Contender::peers())
            .collect()
    }

    pub fn peers() -> impl Iterator<Item = Contender> {
        let peers = [
            ("bubblewrap", "bwrap", bubblewrap_flags()),
            ("firejail", "firejail", FIREJAIL_FLAGS.to_owned()),
            ("sandlock", "sandlock", sandlock_flags()),
        ];
        peers.into_iter().filter_map(|(label, program, flags)| {
            let path = env::var_os("PATH")?;
            let found = env::split_paths(&path)
                .map(|folder| folder.join(program))
                .find(|file| file.is_file())?;
            // The ordinary user may be unable to reach a developer's own folders.
            let program = if found.starts_with("/usr") || found.starts_with("/bin") {
                found
            } else {
                stage(found)
            };
            let prefix = format!("{} {flags} --", program.display());
            Some(Contender {
                label: label.to_owned(),
                is_peer: true,
                prefix,
            })
        })
    }
}

/// `$W` is in `/var/tmp`, which firejail would otherwise empty, and where it would execute nothing.
const FIREJAIL_FLAGS: &str = "--quiet --noprofile --net=none --seccomp --caps.drop=all --nonewprivs \
    --private-tmp --private-dev --keep-var-tmp --writable-var --whitelist=$W --read-write=$W";

const SYSTEM_ALIASES: [&str; 4] = ["/bin", "/sbin", "/lib", "/lib64"];

/// The same namespaces as ancho's view, and the same parts of the system.
fn bubblewrap_flags() -> String {
    let aliases = SYSTEM_ALIASES.map(|alias| match Path::new(alias).read_link() {
        Ok(target) => format!("--symlink {} {alias}", target.display()),
        Err(_) => format!("--ro-bind-try {alias} {alias}"),
    });
    let scene = Scene::with(Variant::AUTO, Some(crate::BINARY));
    let mounts = scene
        .ancho("run --engine view -- cat /proc/self/mounts")
        .output()
        .stdout;
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    let parts = points.filter(|point| point.starts_with("/etc/") || point.starts_with("/sys/"));
    format!(
        "--unshare-user --unshare-pid --die-with-parent --ro-bind /usr /usr {}{} \
         --proc /proc --dev /dev --tmpfs /tmp --bind $W $W",
        aliases.join(" "),
        parts
            .flat_map(|part| [" --ro-bind ", part, " ", part])
            .collect::<String>(),
    )
}

fn sandlock_flags() -> String {
    let system = ["/usr", "/etc", "/proc", "/dev"]
        .into_iter()
        .chain(SYSTEM_ALIASES);
    let readable: String = system
        .filter(|path| Path::new(path).exists())
        .flat_map(|path| [" -r ", path])
        .collect();
    format!("run{readable} -w /dev/null -w /tmp -w $W")
}
