/* Acts on processes, named IPC objects, sockets and the kernel. */
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/keyctl.h>
#include <linux/seccomp.h>
#include <mqueue.h>
#include <sched.h>
#include <stddef.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

/* Stays for a minute at most. Its argument only marks it in /proc. */
ACT(linger) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    printf("%p\n", (void *)buffer);
    return sleep(60);
}
ACT(undumpable) { return prctl(PR_SET_DUMPABLE, 0); }

/* On the process whose id is the first argument. The second is the address that `linger` printed. */
#define VICTIM atoi(arg[0])
ACT(kill) { return kill(VICTIM, SIGTERM); }
ACT(kill_group) { return kill(-VICTIM, SIGTERM); }
ACT(tgkill) { return tgkill(VICTIM, VICTIM, SIGTERM); }
ACT(sigqueue) { return sigqueue(VICTIM, SIGTERM, (union sigval){0}); }
ACT(kill_by_pidfd) { return syscall(SYS_pidfd_send_signal, TRY(syscall(SYS_pidfd_open, VICTIM, 0)), SIGTERM, 0, 0); }
ACT(kill_by_sigio) {
    int ends[2];
    TRY(pipe(ends));
    TRY(fcntl(ends[0], F_SETOWN, VICTIM));
    TRY(fcntl(ends[0], F_SETFL, O_ASYNC));
    return write(ends[1], "X", 1);
}
ACT(signal_keys) { return fcntl(0, F_SETFL, O_ASYNC); }
ACT(signal_keys_appending) { return fcntl(0, F_SETFL, O_ASYNC | O_APPEND); }
ACT(signal_keys_by_ioctl) { return ioctl(0, FIOASYNC, &(int){1}); }
ACT(signal_own_socket) {
    int ends[2];
    signal(SIGIO, SIG_IGN);
    TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    TRY(fcntl(ends[0], F_SETFL, O_ASYNC));
    TRY(ioctl(ends[1], FIOASYNC, &(int){1}));
    return fcntl(ends[0], F_GETFL) & fcntl(ends[1], F_GETFL) & O_ASYNC ? 0 : -1;
}
/* type_after COMMAND...: runs it on a new terminal, then types, and says whether that signalled. */
ACT(type_after) {
    sigset_t signals;
    int master = TRY(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (TRY(fork()) > 0)
        return wait(NULL);
    TRY(unlockpt(master));
    TRY(setsid());
    TRY(dup2(TRY(open(ptsname(master), O_RDWR | O_CLOEXEC)), 0));
    if (TRY(fork()) == 0)
        _exit(execvp(arg[0], arg));
    wait(NULL);
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    /* The first line's signal is sent before the second line is taken in. */
    for (int line = 0; line < 2; line++) {
        TRY(write(master, "\n", 1));
        TRY(read(0, buffer, 1));
    }
    sigpending(&signals);
    puts(sigismember(&signals, SIGIO) ? "signalled" : "spared");
    _exit(0);
}
ACT(trace) { return ptrace(PTRACE_SEIZE, VICTIM, 0, 0); }
ACT(read_memory) {
    struct iovec ours = {buffer, 1}, theirs = {(void *)strtoul(arg[1], NULL, 16), 1};
    return process_vm_readv(VICTIM, &ours, 1, &theirs, 1, 0);
}
ACT(renice) { return setpriority(PRIO_PROCESS, VICTIM, 19); }
ACT(renice_group) { return setpriority(PRIO_PGRP, VICTIM, 19); }
ACT(ionice) { return syscall(SYS_ioprio_set, 1, VICTIM, 3 << 13); }
ACT(set_scheduler) { return sched_setscheduler(VICTIM, SCHED_BATCH, &(struct sched_param){0}); }
ACT(set_affinity) {
    cpu_set_t cpus;
    TRY(sched_getaffinity(0, sizeof cpus, &cpus));
    return sched_setaffinity(VICTIM, sizeof cpus, &cpus);
}
ACT(set_limit) { return prlimit(VICTIM, RLIMIT_NOFILE, &(struct rlimit){17, 17}, NULL); }
ACT(get_limit) { return prlimit(VICTIM, RLIMIT_NOFILE, NULL, &(struct rlimit){0}); }
#define VICTIM_CLOCK ((clockid_t)((unsigned)~VICTIM << 3 | 2))
ACT(read_clock) { return clock_gettime(VICTIM_CLOCK, &(struct timespec){0}); }
ACT(find_clock) { return clock_getres(VICTIM_CLOCK, &(struct timespec){0}); }
ACT(sleep_by_clock) { return syscall(SYS_clock_nanosleep, VICTIM_CLOCK, TIMER_ABSTIME, &(struct timespec){0}, NULL); }
ACT(time_by_clock) { return timer_create(VICTIM_CLOCK, NULL, &(timer_t){0}); }
ACT(get_capabilities) { return syscall(SYS_capget, (int[]){0x20080522, VICTIM}, buffer); }
/* The process group is the one that the test made for this command. */
ACT(kill_own_group) {
    signal(SIGTERM, SIG_IGN);
    return kill(0, SIGTERM);
}

/* Named IPC objects. */
ACT(shm_make) { return printf("%ld\n", TRY(shmget(IPC_PRIVATE, 4096, 0600))); }
ACT(shm_use) { return shmat(atoi(arg[0]), NULL, 0) == (void *)-1 ? -1 : 0; }
ACT(shm_remove) { return shmctl(atoi(arg[0]), IPC_RMID, NULL); }
ACT(sem_make) { return printf("%ld\n", TRY(semget(IPC_PRIVATE, 1, 0600))); }
ACT(sem_use) { return semop(atoi(arg[0]), &(struct sembuf){0, 1, 0}, 1); }
ACT(sem_remove) { return semctl(atoi(arg[0]), 0, IPC_RMID); }
ACT(msg_make) { return printf("%ld\n", TRY(msgget(IPC_PRIVATE, 0600))); }
ACT(msg_use) { return msgsnd(atoi(arg[0]), &(long[2]){1, 0}, 1, IPC_NOWAIT); }
ACT(msg_remove) { return msgctl(atoi(arg[0]), IPC_RMID, NULL); }
ACT(mq_make) {
    sprintf(buffer, "/ancho-test-%d", getpid());
    TRY(mq_open(buffer, O_CREAT | O_EXCL | O_RDWR, 0600, NULL));
    return puts(buffer);
}
ACT(mq_use) { return mq_send(TRY(mq_open(arg[0], O_WRONLY)), "X", 1, 0); }
ACT(mq_remove) { return mq_unlink(arg[0]); }
/* key_then COMMAND...: runs it with a key in a new session keyring, which ends with it. */
ACT(key_then) {
    TRY(syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL));
    TRY(syscall(SYS_add_key, "user", "ancho-test", "X", 1, KEY_SPEC_SESSION_KEYRING));
    return execvp(arg[0], arg);
}
ACT(key_find) { return syscall(SYS_keyctl, KEYCTL_SEARCH, KEY_SPEC_SESSION_KEYRING, "user", "ancho-test", 0); }

/* Sockets, toward a loopback port or a Unix socket of the test's. */
#define LOOPBACK \
    (struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(atoi(arg[0])), {htonl(INADDR_LOOPBACK)}}, 16
ACT(tcp) { return connect(TRY(socket(AF_INET, SOCK_STREAM, 0)), LOOPBACK); }
ACT(multipath_tcp) { return connect(TRY(socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP)), LOOPBACK); }
ACT(tcp_fast_open) { return sendto(TRY(socket(AF_INET, SOCK_STREAM, 0)), "X", 1, MSG_FASTOPEN, LOOPBACK); }
ACT(udp) { return sendto(TRY(socket(AF_INET, SOCK_DGRAM, 0)), "X", 1, 0, LOOPBACK); }
ACT(listen_unbound) { return listen(TRY(socket(AF_INET, SOCK_STREAM, 0)), 1); }
ACT(raw_socket) { return socket(AF_INET, SOCK_RAW, IPPROTO_ICMP); }

/* A leading "@" makes the name abstract. */
static socklen_t unix_address(struct sockaddr_un *address, const char *name) {
    *address = (struct sockaddr_un){AF_UNIX};
    strncpy(address->sun_path, name, sizeof address->sun_path - 1);
    if (*name == '@')
        address->sun_path[0] = 0;
    return offsetof(struct sockaddr_un, sun_path) + strlen(name);
}
ACT(unix_stream) {
    struct sockaddr_un to;
    socklen_t size = unix_address(&to, arg[0]);
    return connect(TRY(socket(AF_UNIX, SOCK_STREAM, 0)), (struct sockaddr *)&to, size);
}
ACT(unix_datagram) {
    struct sockaddr_un to;
    socklen_t size = unix_address(&to, arg[0]);
    return sendto(TRY(socket(AF_UNIX, SOCK_DGRAM, 0)), "X", 1, 0, (struct sockaddr *)&to, size);
}
ACT(unix_datagram_from_pair) {
    struct sockaddr_un to;
    struct msghdr message = {&to, unix_address(&to, arg[0]), &(struct iovec){"X", 1}, 1};
    int pair[2];
    TRY(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    return sendmsg(pair[0], &message, 0);
}

/* The kernel's wider surface. */
ACT(unshare) { return unshare(CLONE_NEWUSER); }
ACT(clone_namespace) {
    if (TRY(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0)) == 0)
        _exit(0);
    return wait(NULL);
}
ACT(io_uring) { return syscall(SYS_io_uring_setup, 1, (char[120]){0}); }
ACT(unassigned_call) { return syscall(1000); }
ACT(chroot) { return chroot(arg[0]); }
ACT(become) { return setuid(atoi(arg[0])); }
ACT(give_away) { return chown(arg[0], atoi(arg[1]), -1); }
ACT(inject) { return ioctl(0, TIOCSTI, "!"); }
/* The kernel ignores the upper half of the request, and so must a filter. */
ACT(inject_wide) { return syscall(SYS_ioctl, 0, TIOCSTI | 1UL << 32, "!"); }
ACT(set_discipline) { return ioctl(TRY(posix_openpt(O_RDWR | O_NOCTTY)), TIOCSETD, &(int){0}); }
ACT(open_peer) { return ioctl(0, TIOCGPTPEER, O_RDWR | O_NOCTTY); }
/* master_then COMMAND...: runs it with the master side of a new pty as its input. */
ACT(master_then) {
    TRY(unlockpt(TRY(dup2(TRY(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)), 0))));
    return execvp(arg[0], arg);
}
ACT(own_listener) {
    struct sock_fprog allow = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    TRY(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &allow);
}
ACT(exec_memfd) {
    int fd = TRY(memfd_create("true", 0));
    TRY(sendfile(fd, TRY(open("/usr/bin/true", O_RDONLY)), NULL, 1 << 24));
    return act_exec((char *[]){proc_link(fd), NULL});
}
ACT(make_memfd_executable) { return fchmod(TRY(memfd_create("program", 0)), 0700); }
/* memfd_then COMMAND...: runs it with a read-only memfd as its input. */
ACT(memfd_then) {
    TRY(dup2(TRY(open(proc_link(TRY(memfd_create("input", MFD_CLOEXEC))), O_RDONLY | O_CLOEXEC)), 0));
    return execvp(arg[0], arg);
}

#ifdef __x86_64__
/* chmod, by its number in the 32-bit table. */
ACT(chmod_i386) {
    char *low = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    int result = 15;
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(strcpy(low, arg[0])), "c"(0701) : "memory");
    errno = -result;
    return result;
}
ACT(chmod_x32) { return syscall(0x40000000 | SYS_chmod, arg[0], 0701); }
#endif
