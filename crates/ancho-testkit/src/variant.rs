//! The engines and hosts that one test body is repeated for.

use std::ffi::OsString;
use std::sync::LazyLock;

use crate::{Scene, User, compile, skip};

/// The kind of machine that ancho finds itself on. All but the first are seccomp filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// This machine as it is.
    Native,
    /// Docker's default profile: no namespaces, mounts, `clone3`, `pidfd_getfd` or `kcmp`.
    Container,
    /// Stock Ubuntu 24.04: `unshare` works and `mount` does not.
    NoMounts,
    /// Yama's `ptrace_scope` at 3: no process may trace or read another.
    NoPtrace,
    /// A kernel built without Landlock.
    NoLandlock,
    /// WSL2: a seccomp listener is held already. This one lets `bind`, `openat` and `unlinkat` go on.
    Listener,
}

impl Host {
    /// The words to put before a command to run it on this host.
    pub fn prefix(self) -> Vec<OsString> {
        let kind = match self {
            Host::Native => return Vec::new(),
            Host::Container => "container",
            Host::NoMounts => "no-mounts",
            Host::NoPtrace => "no-ptrace",
            Host::NoLandlock => "no-landlock",
            Host::Listener => "listener",
        };
        vec![compile("host", include_str!("host.c")).into(), kind.into()]
    }

    /// Whether the ordinary user can build a private view on this machine.
    pub fn allows_views() -> bool {
        static ANSWER: LazyLock<bool> = LazyLock::new(|| {
            let scene = Scene::new();
            let attempt = scene.command("unshare -Urmpf --mount-proc true").output();
            attempt.status.success()
        });
        *ANSWER
    }
}

/// One way of running `ancho run`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The value of `--engine`, or `auto` for no such flag.
    pub engine: &'static str,
    /// Further flags of `ancho run`.
    pub flags: &'static [&'static str],
    /// Where ancho runs.
    pub host: Host,
    /// Whether root runs it, and not the ordinary user.
    pub root: bool,
}

impl Variant {
    /// ancho's own choice, on this machine.
    pub const AUTO: Variant = Variant::new("auto", &[]);
    /// The `view` engine.
    pub const VIEW: Variant = Variant::new("view", &[]);
    /// The `agent` engine, in a container.
    pub const AGENT: Variant = Variant::new("agent", &[]).on(Host::Container);
    /// The `agent` engine over ptrace, in a container.
    pub const PTRACE: Variant =
        Variant::new("agent", &["--intercept", "ptrace"]).on(Host::Container);
    /// The `lean` engine, in a container.
    pub const LEAN: Variant = Variant::new("lean", &[]).on(Host::Container);

    /// An engine with further flags, on this machine, for the ordinary user.
    pub const fn new(engine: &'static str, flags: &'static [&'static str]) -> Variant {
        Variant {
            engine,
            flags,
            host: Host::Native,
            root: false,
        }
    }

    /// The same on another host.
    pub const fn on(self, host: Host) -> Variant {
        Variant { host, ..self }
    }

    /// The same for root.
    pub const fn for_root(self, root: bool) -> Variant {
        Variant { root, ..self }
    }

    /// Runs `test` in a new scene, or skips it if this machine cannot run the variant.
    pub fn test(self, binary: Option<&str>, test: impl FnOnce(&Scene)) {
        if self.root && !User::current().is_root() {
            skip!("needs root");
        }
        let is_traced = self.flags.contains(&"ptrace") || self.host == Host::Listener;
        if is_traced && !cfg!(target_arch = "x86_64") {
            skip!("only x86-64 can intercept by ptrace");
        }
        if self.engine == "view" && !Host::allows_views() {
            skip!("this host allows no user and mount namespaces");
        }
        test(&Scene::with(self, binary));
    }
}

/// Makes a module of tests from a function that takes a [`Scene`]: one for each named [`Variant`].
///
/// `variants!(pipes_work: lean = Variant::LEAN, ubuntu = Variant::AUTO.on(Host::NoMounts));`
#[macro_export]
macro_rules! variants {
    ($test:ident: $($name:ident = $variant:expr),+ $(,)?) => {
        mod $test {
            #[allow(unused_imports)]
            use {super::*, $crate::{Host, Variant}};
            $(
                #[test]
                fn $name() {
                    $variant.test(option_env!("CARGO_BIN_EXE_ancho"), super::$test);
                }
            )+
        }
    };
}

/// The one list of the engines that keep the whole promise.
#[doc(hidden)]
#[macro_export]
macro_rules! engines {
    ($test:ident, root = $root:literal $(, $name:ident = $variant:expr)*) => {
        $crate::variants!($test:
            view = Variant::VIEW.for_root($root),
            agent = Variant::AGENT.for_root($root),
            ptrace = Variant::PTRACE.for_root($root),
            $($name = $variant,)*
        );
    };
}

/// `#[apply(each_engine)]` repeats a test under every engine that keeps the whole promise.
#[macro_export]
macro_rules! each_engine {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        $crate::engines!($test, root = false);
    };
}

/// [`each_engine`], and under `lean` as well.
#[macro_export]
macro_rules! each_engine_and_lean {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        $crate::engines!($test, root = false, lean = Variant::LEAN);
    };
}

/// [`each_engine`], and again for root.
#[macro_export]
macro_rules! each_engine_and_root {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        $crate::engines!($test, root = false,
            view_as_root = Variant::VIEW.for_root(true),
            agent_as_root = Variant::AGENT.for_root(true));
    };
}

/// [`each_engine`], for root alone.
#[macro_export]
macro_rules! each_engine_as_root {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test $($rest)+
        $crate::engines!($test, root = true);
    };
}

/// A [`Scene`] for a plain `#[test]` of the `ancho` package, with [`Variant::AUTO`] unless told.
#[macro_export]
macro_rules! scene {
    () => {
        $crate::scene!($crate::Variant::AUTO)
    };
    ($variant:expr) => {
        $crate::Scene::with($variant, option_env!("CARGO_BIN_EXE_ancho"))
    };
}
