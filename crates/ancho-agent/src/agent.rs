//! The agent of one sandbox: what it is handed, and the way of one call through it.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, atomic::Ordering::Relaxed};

use ancho_ipc::Ipc;
use ancho_plan::FastPath;
use ancho_policy::Editor;
use ancho_sys::Errno;
use ancho_sys::confined::Confined;

use crate::dispatch::dispatch;
use crate::files::exec::check_image;
use crate::fs::{FileSystem, Files};
use crate::intercept::{INTERRUPTED, Interceptor, Pages};
use crate::reply::{Continue, Reply};
use crate::syscalls::{Operation, Ruled, Treatment};
use crate::{Audit, Caller, EntryLock, Family, Hooks, Inherited, Network, Operand, Result};
use crate::{Loader, Supervisor, Table, Tree};

/// What the agent is handed.
#[derive(Debug)]
pub struct Setup {
    /// Which calls are trapped.
    pub table: Table,
    /// Which would be, if nobody watched. `None` if nobody does, or if an answer can grant more.
    pub unwatched: Option<Table>,
    /// The files that Landlock's rules are on. Some file systems, such as 9p and FUSE, give a file
    /// a new inode, which has no rule, once nothing holds it.
    pub granted: Vec<OwnedFd>,
    /// The files that the sandbox starts with.
    pub tree: Arc<Tree>,
    /// Who has a say on calls, or learns of them.
    pub hooks: Vec<Arc<dyn Hooks>>,
    /// What decides on sockets.
    pub network: Arc<Network>,
    /// Who takes the sandbox's requests to nest another, if it may make them.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    /// The root of an outer sandbox's view, if this one has files from there.
    pub outer_view: Option<Arc<OwnedFd>>,
    /// The outer sandbox's lock if this one is nested, and else a new one.
    pub entries: EntryLock,
    /// The descriptors that the program starts with.
    pub inherited: Vec<Inherited>,
    /// Who may change some read-only files for the program.
    pub editor: Option<Arc<dyn Editor>>,
    /// The bytes of memory that `sysinfo` reports, if less than the machine's.
    pub memory: Option<u64>,
    /// What the sealed pages allow and who fills them, if the table opens the fast path.
    pub fast_path: Option<(FastPath, Arc<dyn Loader>)>,
}

/// The agent of one sandbox.
#[derive(Debug)]
pub struct Agent {
    setup: Setup,
    /// The tree for calls that start now. A hook may replace it.
    tree: Mutex<Arc<Tree>>,
    file_system: FileSystem,
    /// The sandbox's System V objects and message queues.
    pub ipc: Ipc,
    interceptor: Arc<Interceptor>,
}

impl Agent {
    /// Makes the agent of the sandbox that is `family`.
    pub fn new(setup: Setup, family: Family, confined: Confined) -> Arc<Agent> {
        let (table, listener) = (setup.table.clone(), confined.listener);
        let file_system = FileSystem {
            is_in_view: confined.root.is_some(),
            view: confined.root.map(Arc::new).or(setup.outer_view.clone()),
            inherited: setup.inherited.clone(),
            entries: setup.entries.clone(),
            editor: setup.editor.clone(),
            ..FileSystem::default()
        };
        let pages = (setup.fast_path.clone()).map(|(allowed, loader)| Pages::new(allowed, loader));
        Arc::new(Agent {
            tree: Mutex::new(Arc::clone(&setup.tree)),
            file_system,
            ipc: Ipc::new(setup.memory),
            interceptor: Interceptor::new(table, listener, confined.sender, family, pages),
            setup,
        })
    }

    /// What the agent was handed.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Traces `program`, which waits just before its `execve`, and starts to serve its calls. The
    /// agent's threads inherit the calling thread's Landlock domain, capabilities and signal mask.
    ///
    /// Where ptrace is refused, a sandbox that has a listener and no fast path is served untraced.
    pub fn start(self: &Arc<Agent>, program: i32, is_beneath_listener: bool) -> Result<()> {
        let agent = Arc::clone(self);
        let server = Arc::new(move |caller: Caller| {
            let result = agent.serve(&caller);
            caller.finish(result);
        });
        self.interceptor.start(program, is_beneath_listener, server)
    }

    /// Answers no further call, and kills every process that is still traced.
    pub fn stop(&self) {
        self.interceptor.stop();
        self.ipc.objects.end();
    }

    /// Whether a process of the sandbox has been sent `SIGXFSZ`.
    pub fn saw_file_size_signal(&self) -> bool {
        self.interceptor.tracer.saw_file_size_signal.load(Relaxed)
    }

    /// Keeps each temporary file that was made beside a granted file, and neither renamed onto it
    /// nor removed, by copying it to a new folder in `TMPDIR`. Returns the paths of the copies. If
    /// one cannot be made, the path is the one that the sandbox knew, at which there is no file.
    pub fn unsaved(&self) -> Vec<PathBuf> {
        self.file_system.temporaries.keep_leftovers()
    }

    /// Decides and makes one call. Returns its result, or `None` if that is up to the kernel.
    fn serve(&self, caller: &Caller) -> Result<Option<i64>> {
        let (setup, trapped) = (&self.setup, caller.trapped);
        if (setup.fast_path.as_ref()).is_some_and(|(_, loader)| loader.divert(caller)) {
            // The library takes the call's number where `syscall` does.
            return Ok(Some(caller.number.id().into()));
        }
        if trapped.ruled == Ruled::ByRegisters {
            Audit::new(caller, &setup.hooks, true).check(Operand::Registers)?;
        }
        let operation = match trapped.treatment {
            Treatment::Allow => return Ok(None),
            Treatment::Refuse(errno) => return Err(self.refuse(caller, errno)),
            Treatment::Skip => return Ok(Some(0)),
            Treatment::Delegate(operation) => operation,
        };
        let audit = Audit::new(caller, &setup.hooks, trapped.ruled == Ruled::ByOperand);
        let (reply, tree) = audit.run(&self.tree, &|tree| {
            let files = Files::new(&audit, tree, &self.file_system);
            dispatch(operation, &files, setup, &self.ipc)
        });
        if self.is_left_to_kernel(caller, &reply) {
            if operation == Operation::File {
                return Reply::Continue(Continue::OnlyWatched).deliver(caller, |_| Ok(()));
            } else if operation == Operation::Move && self.interceptor.tracer.traces(caller.thread)
            {
                // As for `OnlyWatched`, the kernel alone decides this call when nobody watches.
                // The agent binds a watched sandbox's sockets, and no name may move meanwhile.
                let _guard = self.file_system.entries.0.write();
                caller.hold()?.call(caller.number, caller.args)?;
                return Ok(Some(0));
            }
        }
        let takes_descriptor = reply.as_ref().is_ok_and(Reply::takes_descriptor);
        let result = reply.and_then(|reply| match reply {
            // The kernel would read the operand again, after the rules have seen it.
            Reply::Continue(_) if audit.is_ruled => Err(Errno::PERM),
            reply => reply.deliver(caller, |process| {
                check_image(&Files::new(&audit, &tree, &self.file_system), process)
            }),
        });
        match result {
            Err(Errno::PERM) if caller.is_debugged.get() => {
                let (thread, call, site) = (caller.thread, caller.number, caller.instruction);
                let still_waits = || caller.confirm().is_ok();
                if takes_descriptor && ancho_detour::install(thread, call, site, still_waits) {
                    return Err(ancho_detour::AGAIN);
                }
                Err(self.refuse(caller, Errno::PERM))
            }
            result => result,
        }
    }

    /// Tells the hooks that a call fails whatever is granted, and gives `errno` back.
    fn refuse(&self, caller: &Caller, errno: Errno) -> Errno {
        for hook in &self.setup.hooks {
            hook.note_refusal(caller, errno);
        }
        errno
    }

    /// Whether a call is trapped only to be watched, and the agent has done nothing that lasts.
    /// The kernel then gives the result that it gives unwatched, such as `EROFS` for `EACCES`.
    fn is_left_to_kernel(&self, caller: &Caller, reply: &Result<Reply>) -> bool {
        let Some(unwatched) = &self.setup.unwatched else {
            return false;
        };
        let is_undone = match reply {
            Err(errno) => *errno != INTERRUPTED,
            Ok(reply) => matches!(reply, Reply::Looked | Reply::Enter(_)),
        };
        is_undone && !unwatched.is_trapped(caller.number, &caller.args) && caller.can_continue()
    }
}
