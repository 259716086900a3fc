//! The outer supervisor: runs a program for a process of its sandbox, with no more authority.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ancho_agent::{Petition, Traps};
use ancho_policy::{Engine, Policy, Rights, Size};
use ancho_sys::Errno;
use ancho_sys::signal;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, OFlags};
use rustix::net::AddressFamily;
use rustix::net::sockopt::socket_domain;

use super::wire::{self, Wish};
use crate::plan::Outer;
use crate::watch::Audience;
use crate::{Child, Command, Error, Report, lock, thread};

/// How many nested sandboxes one process runs at once, at all depths.
const MOST_NESTED: usize = 64;
const HIGHEST_DESCRIPTOR: i32 = 1023;
/// How long the end of a run waits for those nested in it to be cleared away.
const LAST_WAIT: Duration = Duration::from_secs(2);

static NESTED: AtomicUsize = AtomicUsize::new(0);

/// What a sandbox can pass on, and the runs that it has asked for.
#[derive(Debug)]
pub(crate) struct Nest {
    outer: Outer,
    policy: Policy,
    audience: Audience,
    needs: Traps,
    clients: Mutex<Vec<Arc<UnixStream>>>,
    left: Condvar,
}

/// Ends the runs of a nest when it is dropped.
#[derive(Debug)]
pub(crate) struct Nesting(Arc<Nest>);

impl Nest {
    /// The nest of `command`'s sandbox, and what its agent is to do with a petition.
    pub(crate) fn open(
        command: &Command,
        outer: Outer,
        needs: Traps,
    ) -> (Nesting, ancho_agent::Supervisor) {
        // The outer tree stands for the grants, of which there may be thousands.
        let mut policy = Policy::default();
        policy.network = command.policy.network.clone();
        policy.rules = command.policy.rules.clone();
        policy.limits = command.policy.limits.clone();
        policy.intercept = command.policy.intercept;
        let audience = command.audience.clone();
        let nest = Arc::new(Nest {
            outer,
            policy,
            audience,
            needs,
            clients: Mutex::default(),
            left: Condvar::new(),
        });
        (
            Nesting(Arc::clone(&nest)),
            ancho_agent::Supervisor::new(move |petition| nest.admit(petition)),
        )
    }

    /// Serves a petition on a new thread, which has the confinement of the agent's.
    fn admit(self: &Arc<Nest>, petition: Petition) -> Result<(), Errno> {
        let client = Arc::new(petition.socket.try_clone().map_err(|_| Errno::MFILE)?);
        let (nest, own) = (Arc::clone(self), Arc::clone(&client));
        lock(&self.clients).push(Arc::clone(&client));
        let serve = move || {
            let _ = wire::send(&own, &wire::outcome(nest.run(&petition)), &[]);
            nest.dismiss(&own);
        };
        let admitted = match NESTED.fetch_add(1, SeqCst) < MOST_NESTED {
            true => thread::spawn(serve),
            false => Err(Error::refused(format!(
                "cannot nest another sandbox: {MOST_NESTED} are running within this one"
            ))
            .with_help("start it once one of those has ended")),
        };
        if let Err(error) = admitted {
            // The socket is new, so this cannot block.
            let _ = wire::send(&client, &wire::outcome(Err(error)), &[]);
            self.dismiss(&client);
        }
        Ok(())
    }

    fn dismiss(&self, client: &Arc<UnixStream>) {
        NESTED.fetch_sub(1, SeqCst);
        lock(&self.clients).retain(|other| !Arc::ptr_eq(other, client));
        self.left.notify_all();
    }

    fn run(&self, petition: &Petition) -> Result<Report, Error> {
        let mut client = &petition.socket;
        let (wish, fds) = wire::receive(client)
            .map_err(|cause| Error::cannot("read the inner ancho's request", cause))?;
        let child = Child::start(self.command(&wish, fds, petition)?)?;
        loop {
            let mut ready = [child.keeper.ended(), client.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
            let mut number = [0];
            if polled.is_err()
                || !ready[0].revents().is_empty()
                || client.read_exact(&mut number).is_err()
            {
                child.kill();
                return child.wait();
            }
            signal::numbered(number[0].into())
                .into_iter()
                .for_each(|signal| child.keeper.signal(signal));
        }
    }

    /// Checks that all that binds the outer sandbox would bind a nested one.
    fn check_passable(&self) -> Result<(), Error> {
        let Policy { limits, rules, .. } = &self.policy;
        // The inner processes are no descendants of the outer keeper, and see other paths.
        if limits.cpu.is_some()
            || limits.memory.is_some()
            || limits.processes.is_some()
            || !rules.is_empty()
            || self.audience.asks()
        {
            return Err(Error::refused("cannot start a sandbox inside this one: it would escape the outer --cpu, --memory, --processes, --ask or rules")
                .with_help("run the program directly, or leave those out of the outer ancho"));
        }
        Ok(())
    }

    fn command(
        &self,
        wish: &Wish,
        fds: Vec<OwnedFd>,
        petition: &Petition,
    ) -> Result<Command, Error> {
        self.check_passable()?;
        check_descriptors(wish, &fds)?;
        let mut policy = self.policy.clone();
        let limits = &mut policy.limits;
        limits.timeout = wish.timeout;
        limits.cpu = wish.cpu;
        limits.memory = wish.memory.map(Size);
        limits.processes = wish.processes;
        let file_sizes = limits.file_size.into_iter().chain(wish.file_size.map(Size));
        limits.file_size = file_sizes.min();
        policy.network = super::network::within(&self.policy.network, wish)?;
        policy.engine = Some(Engine::Agent);
        policy.bare = true;
        let mut command = Command::new(policy, &wish.program);
        command.arguments.clone_from(&wish.arguments);
        command.audience = self.audience.clone();
        command.nested = Some(self.outer.narrow(wish, petition)?);
        for (number, fd) in wish.descriptors.iter().zip(fds) {
            let rights =
                (self.needs.contains(Traps::APPEND) && appends(&fd)).then_some(Rights::APPEND);
            command = command.descriptor(*number, fd, rights);
        }
        Ok(command)
    }
}

fn check_descriptors(wish: &Wish, fds: &[OwnedFd]) -> Result<(), Error> {
    if wish.arguments.is_empty()
        || wish
            .descriptors
            .iter()
            .any(|number| !(0..=HIGHEST_DESCRIPTOR).contains(number))
    {
        return Err(Error::refused(format!(
            "cannot pass a descriptor above {HIGHEST_DESCRIPTOR} to a nested sandbox"
        )));
    }
    // Each sandbox's filter guards only the descriptors that it can come by itself.
    if fds
        .iter()
        .any(|fd| socket_domain(fd) == Ok(AddressFamily::UNIX))
    {
        return Err(Error::refused(
            "cannot pass a Unix socket to a nested sandbox: descriptors could cross it",
        )
        .with_help("use a pipe or a file"));
    }
    Ok(())
}

/// Whether the outer sandbox may hold `fd` for appending alone.
fn appends(fd: &OwnedFd) -> bool {
    let is_file =
        rustix::fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
    is_file
        && rustix::fs::fcntl_getfl(fd)
            .is_ok_and(|flags| flags.contains(OFlags::APPEND | OFlags::WRONLY))
}

impl Drop for Nesting {
    fn drop(&mut self) {
        let clients = lock(&self.0.clients);
        // A client's end of its socket may have outlived it, inside the nested sandbox.
        clients
            .iter()
            .for_each(|client| _ = client.shutdown(Shutdown::Both));
        let _left = self
            .0
            .left
            .wait_timeout_while(clients, LAST_WAIT, |clients| !clients.is_empty());
    }
}
