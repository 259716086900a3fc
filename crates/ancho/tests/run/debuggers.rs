//! The agent traces the sandbox, and hands a process over to a debugger that asks for it.

use ancho_testkit::compile_with;

use crate::support::*;

macro_rules! with_a_listener {
    (fn $test:ident $($rest:tt)+) => {
        fn $test $($rest)+
        variants!($test: view = Variant::VIEW, agent = Variant::AGENT, lean = Variant::LEAN);
    };
}

const FLAGS: [&str; 3] = [
    "-w $W",
    "-w $W --explain",
    "-w $W --deny secret --mask $W/**/.env*",
];

fn needs_strace_inside() {
    if cfg!(target_arch = "aarch64") {
        skip!("on arm64 a debugger in the sandbox cannot stop a thread at a call");
    }
}

// On arm64 a filter would not see what a debugger writes to the first argument at such a stop.
#[apply(with_a_listener)]
fn a_debugger_stops_a_thread_at_a_call_only_where_filters_see_its_changes(t: &Scene) {
    let probe = ancho_testkit::compile("call_stops", include_str!("probes/call_stops.c"));
    let answers = |stop| format!("seize {stop}\noptions ok\nseccomp {stop}\nsyscall {stop}\n");
    assert_eq!(t.program(&probe).succeeds(), answers("ok"));
    let inside = if cfg!(target_arch = "aarch64") {
        "EPERM"
    } else {
        "ok"
    };
    assert_eq!(t.run("--").arg(&probe).succeeds(), answers(inside));
}

#[apply(with_a_listener)]
fn strace_follows_a_program_and_its_children(t: &Scene) {
    needs_strace_inside();
    t.put("file", "content");
    t.put("secret", "");
    t.put("deep/.env", "");
    for flags in FLAGS {
        let script = "strace -f -o trace sh -c 'cat file; true' && grep -c 'open.*\"file\"' trace";
        assert_eq!(t.run_sh(flags, script).succeeds(), "content1\n");
    }
}

#[apply(with_a_listener)]
fn gdb_starts_a_program_and_stops_at_a_breakpoint(t: &Scene) {
    let source = "int answer = 42; int main(void) { return 0; }";
    let program = compile_with("debugged", source, &["-g"]);
    t.put_program("debugged", std::fs::read(program).unwrap());
    for flags in FLAGS {
        let script = "gdb -nx -batch -ex 'break main' -ex run -ex 'print answer' -ex continue";
        let output = t.run_sh(flags, &format!("{script} ./debugged")).succeeds();
        assert!(
            output.contains("= 42") && output.contains("exited normally"),
            "{output}"
        );
    }
}

#[test]
fn a_debugged_program_changes_its_directory_in_a_watched_view() {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let script = "strace -f -o /dev/null sh -c 'cd /usr && pwd -P'";
    assert_eq!(scene!().run_sh("--explain", script).succeeds(), "/usr\n");
}

fn needs_detours() {
    if !cfg!(target_arch = "x86_64") {
        skip!("only on x86-64 does a debugged process get a detour");
    }
}

#[apply(with_a_listener)]
fn a_debugged_process_enters_what_is_granted_and_nothing_else(t: &Scene) {
    needs_detours();
    t.put("sub/Makefile", "all:\n\t@cd /tmp && cd /usr && pwd -P\n");
    let script = "strace -f -o /dev/null sh -c 'make -sC sub && cd sub && ls /proc/$$/fd; true'";
    assert_eq!(t.run_sh("-w $W", script).succeeds(), "/usr\n0\n1\n2\n");
    let elsewhere = "strace -o /dev/null sh -c 'cd $O && ls'";
    t.put("$O/secret", "");
    assert_eq!(t.sh(elsewhere).succeeds(), "secret\n");
    assert_eq!(t.run_sh("-w $W", elsewhere).fails().stdout, "");
}

#[test]
fn a_debugger_starts_a_program_in_the_agents_private_tmp() {
    needs_detours();
    let t = &scene!();
    let source = "#include <stdio.h>\n#include <stdlib.h>
        int main(int n, char **words) { printf(\"%s %s %s\\n\", words[0], words[1], getenv(\"A\")); }";
    t.put_program(
        "built",
        std::fs::read(compile_with("words", source, &[])).unwrap(),
    );
    let run = |flags: &str, script: &str| {
        let shell = format!("run --engine agent -w $W --env A=b {flags} -- sh -c");
        t.ancho(&shell).arg(format!("cp built /tmp/a && {script}"))
    };
    let traced = "strace -o /dev/null /tmp/a one";
    for flags in ["--no-fast-path", "--mask $W/**/.env*"] {
        assert_eq!(run(flags, traced).succeeds(), "/tmp/a one b\n");
    }
    let debugged = run("", "gdb -nx -batch -ex 'run one' /tmp/a").succeeds();
    assert!(debugged.contains("/tmp/a one b\n"), "{debugged}");
    let script = "echo '#!/bin/sh' >/tmp/a; strace -o /dev/null /tmp/a";
    let refused = run("--explain", script).fails();
    refused.complains("keep what it runs in a granted directory");
}

#[apply(with_a_listener)]
fn a_debugger_starts_a_program_beside_a_writable_file_if_its_folder_is_granted(t: &Scene) {
    needs_strace_inside();
    let script = "strace -o trace true";
    let refused = t.run_sh("-w trace --explain", script).fails();
    refused.complains("beside each -w FILE grant its directory with -r");
    t.run_sh("-w trace -r $W", script).succeeds();
    assert!(t.read("trace").contains("exited with 0"));
}

#[test]
fn a_search_for_leaks_is_explained_where_ancho_intercepts_by_ptrace() {
    if !cfg!(target_arch = "x86_64") {
        skip!("only x86-64 can intercept by ptrace");
    }
    let t = &scene!();
    let program = compile_with("clean", "int main(void) {}", &["-fsanitize=address"]);
    let run = |flags: &str| {
        t.run(&format!("--intercept ptrace {flags} --"))
            .arg(&program)
    };
    let remedy = "--env ASAN_OPTIONS=detect_leaks=0";
    run("--explain").fails().complains(remedy);
    run(remedy).succeeds();
}

/// The child waits in a delegated call. It can change its directory only with the agent as tracer.
const ATTACH: &str = "
import ctypes, os
ATTACH, DETACH = 16, 17
ptrace = ctypes.CDLL(None).ptrace
os.mkfifo('fifo')
child = os.fork()
if child == 0:
    open('fifo').read()
    os.chdir('/usr')
    os.execv('/bin/pwd', ['pwd'])
print(ptrace(ATTACH, child, 0, 0), os.WIFSTOPPED(os.waitpid(child, 0)[1]), ptrace(DETACH, child, 0, 0), flush=True)
open('fifo', 'w').close()
os.wait()
os.unlink('fifo')";

#[apply(with_a_listener)]
fn a_process_is_attached_to_and_then_taken_back(t: &Scene) {
    for flags in FLAGS {
        let output = t.run(&format!("{flags} -- python3 -c")).arg(ATTACH);
        assert_eq!(output.succeeds(), "0 True 0\n/usr\n", "{flags}");
    }
}

/// Executes `./program` in a child that is in the state that the argument names.
const EXECUTE_IN_STATE: &str = "
import ctypes, os, signal, sys
SYS_CLONE = {'x86_64': 56, 'aarch64': 220}[os.uname().machine]
CLONE_UNTRACED, TRACEME, DETACH, SET_DUMPABLE = 0x800000, 0, 17, 4
libc, state = ctypes.PyDLL(None), sys.argv[1]
flags = CLONE_UNTRACED if state == 'untraced' else 0
child = libc.syscall(SYS_CLONE, flags | signal.SIGCHLD, 0, 0, 0, 0)
if child == 0:
    if state == 'debugged': libc.ptrace(TRACEME, 0, 0, 0)
    if state == 'undumpable': libc.prctl(SET_DUMPABLE, 0)
    try: os.execv('./program', ['program'])
    finally: os._exit(1)
while os.WIFSTOPPED(os.waitpid(child, 0)[1]): libc.ptrace(DETACH, child, 0, 0)";

// Only the check of the new image sees the loader, and that check needs the agent's tracer.
#[apply(with_a_listener)]
fn a_denied_loader_does_not_run_in_a_process_that_has_left_the_tracer(t: &Scene) {
    let source = "#include <stdio.h>\nint main(void) { puts(\"ran\"); }";
    let program = compile_with("own_loader", source, &["-Wl,--dynamic-linker=./loader"]);
    t.put_program("program", std::fs::read(program).unwrap());
    let loader = std::fs::read(LOADER).unwrap();
    t.put_program("loader", loader);
    for state in ["plain", "untraced", "debugged", "undumpable"] {
        let printed = |flags: &str| {
            let command = t.run(&format!("-w $W {flags} -- python3 -c"));
            command.arg(EXECUTE_IN_STATE).arg(state).succeeds()
        };
        assert_eq!(printed(""), "ran\n", "{state}");
        assert_eq!(printed("--deny loader"), "", "{state}");
    }
}

#[apply(with_a_listener)]
fn a_debugger_starts_nothing_while_a_denied_file_is_executable(t: &Scene) {
    needs_strace_inside();
    t.put_program("deep/down/tool.key", "#!/bin/sh\n");
    let (flags, script) = ("-w $W --deny $W/**/*.key", "strace -o /dev/null true");
    t.run_sh("-w $W", script).succeeds();
    let refused = t.run_sh(&format!("{flags} --explain"), script).fails();
    refused
        .complains("Operation not permitted")
        .complains("tool.key");
    for mode in ["0", "100"] {
        t.run_sh(flags, &format!("chmod {mode} deep/down; {script}"))
            .fails();
    }
    t.sh("chmod 700 deep/down; chmod -x deep/down/tool.key")
        .succeeds();
    t.run_sh(flags, script).succeeds();
}

#[apply(with_a_listener)]
fn address_sanitizer_passes_a_clean_program(t: &Scene) {
    let program = compile_with("clean", "int main(void) {}", &["-fsanitize=address"]);
    for flags in FLAGS {
        t.run(&format!("{flags} --")).arg(&program).succeeds();
    }
}

#[apply(with_a_listener)]
fn leak_sanitizer_finds_a_leak(t: &Scene) {
    let source = "#include <pthread.h>\n#include <stdlib.h>\n#include <unistd.h>
        void *rest(void *unused) { pause(); return unused; }
        void *volatile kept;
        int main(void) {
            pthread_create(&(pthread_t){0}, 0, rest, 0);
            for (int i = 0; i < 9; i++) kept = malloc(7);
        }";
    let program = compile_with("leaky", source, &["-fsanitize=leak"]);
    for flags in FLAGS {
        let output = t.run(&format!("{flags} --")).arg(&program).exits(23);
        output.complains("detected memory leaks");
    }
}

#[apply(with_a_listener)]
fn a_sandbox_runs_while_ancho_is_itself_traced(t: &Scene) {
    t.put("file", "content");
    let script = format!(
        "strace -f -o /dev/null $ANCHO run {} -r $W -- cat file",
        t.engine_flags()
    );
    assert_eq!(t.on_host(&script).succeeds(), "content");
}
