//! A signal interrupts a call in the sandbox just when it would outside.

use crate::support::*;

/// Runs a case of the probe outside, and then inside with each set of flags.
#[track_caller]
fn prints(t: &Scene, case: &str, expected: &str) {
    let probe = ancho_testkit::compile("interruptions", include_str!("probes/interruptions.c"));
    t.put("file", "");
    assert_eq!(t.program(&probe).arg(case).succeeds(), expected);
    for flags in ["", "--explain", "--connect example.org:80"] {
        let command = t.run(&format!("-w $W {flags} --")).arg(&probe).arg(case);
        assert_eq!(command.succeeds(), expected, "{flags}");
    }
}

fn needs_the_first_argument() {
    if cfg!(target_arch = "aarch64") {
        skip!("arm64 loses the first argument of a call that an ignored signal has cut short");
    }
}

#[apply(each_engine)]
fn a_shell_that_starts_jobs_finds_every_file(t: &Scene) {
    for number in 0..200 {
        t.put(&format!("{number}.in"), "");
    }
    let script = "for f in *.in; do if [ -f $f ]; then cp $f $f.out & fi; done; wait";
    t.run("-w $W --explain -- dash -c").arg(script).succeeds();
    let copies = t.list(".").into_iter().filter(|it| it.ends_with(".out"));
    assert_eq!(copies.count(), 200);
}

#[apply(each_engine_and_lean)]
fn a_call_that_cannot_block_is_never_interrupted(t: &Scene) {
    prints(t, "quick", "done\n");
}

#[apply(each_engine)]
fn a_filter_of_the_programs_own_sees_no_skipped_call(t: &Scene) {
    prints(t, "filtered", "done\n");
}

#[apply(each_engine_and_lean)]
fn a_call_that_blocks_is_interrupted(t: &Scene) {
    let calls = [
        "open",
        "open",
        "flock",
        "flock",
        "connect",
        "recvmsg",
        "epoll_wait",
    ];
    prints(
        t,
        "blocking",
        &calls.map(|call| format!("{call} EINTR\n")).concat(),
    );
}

#[apply(each_engine_and_lean)]
fn an_ignored_signal_neither_interrupts_nor_shortens_a_call(t: &Scene) {
    needs_the_first_argument();
    prints(
        t,
        "ignored",
        "write 1048576\nepoll_wait ok\nsigtimedwait EAGAIN\n",
    );
}

#[apply(each_engine_and_lean)]
fn an_ignored_signal_shortens_no_transfer(t: &Scene) {
    needs_the_first_argument();
    let calls = ["writev", "sendmsg", "sendfile", "recv", "recvmsg"];
    let whole = calls.map(|call| format!("{call} 1048576\n"));
    prints(t, "transfers", &whole.concat());
}

#[apply(each_engine_and_lean)]
fn an_ignored_signal_shortens_no_random_bytes_and_joins_no_datagrams(t: &Scene) {
    needs_the_first_argument();
    prints(t, "fills", "read 8388608\ngetrandom 8388608\nmerged 0\n");
}

#[apply(each_engine_and_lean)]
fn a_result_is_written_only_to_writable_memory(t: &Scene) {
    prints(
        t,
        "memory",
        &"writable ok\nread-only EFAULT\nboth EFAULT\n1 0\n".repeat(2),
    );
}

/// The parent hears of a stop only once every thread has stopped.
const STOPPED_WHILE_BLOCKED: &str = "
import os, signal, threading
os.mkfifo('fifo')
child = os.fork()
if child == 0:
    reader = threading.Thread(target=lambda: print(open('fifo').read()))
    reader.start()
    reader.join(0.2)
    os.kill(os.getpid(), signal.SIGSTOP)
    reader.join()
else:
    print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]), flush=True)
    os.kill(child, signal.SIGCONT)
    with open('fifo', 'w') as fifo: fifo.write('resumed')
    os.wait()";

#[apply(each_engine)]
fn a_process_stops_while_one_of_its_threads_is_blocked(t: &Scene) {
    let command = t
        .run("-w $W --explain -- python3 -c")
        .arg(STOPPED_WHILE_BLOCKED);
    assert_eq!(command.succeeds(), "True\nresumed\n");
}
