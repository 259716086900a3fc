//! Real programs do their jobs with only the project writable.

use crate::support::*;

#[apply(each_engine_and_lean)]
fn make_and_gcc_build_a_project(t: &Scene) {
    t.put(
        "main.c",
        "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\\n\", answer()); }\n",
    );
    t.put("lib/answer.c", "int answer(void) { return 42; }\n");
    t.put("lib/Makefile", "libanswer.a: answer.o\n\t$(AR) rcs $@ $^\n");
    t.put("Makefile", "run: app\n\t./app\napp: main.o library\n\t$(CC) -o $@ main.o -Llib -lanswer\nlibrary:\n\t$(MAKE) -C lib\n");
    assert_eq!(t.run("-w . -- make -s -j2").succeeds(), "42\n");
    assert_eq!(t.command("./app").succeeds(), "42\n");
}

#[apply(each_engine_and_lean)]
fn tar_restores_modes_and_times(t: &Scene) {
    let make = "mkdir -p tree/closed; echo a >tree/closed/a; echo b >tree/b; ln tree/b tree/hard
        ln -s b tree/soft; chmod 751 tree/b; chmod 555 tree/closed
        find tree -exec touch -h -d 2001-02-03 {} +; tar czf tree.tgz tree";
    t.sh(make).current_dir(&t.o).succeeds();
    t.run("-w . -r $O/tree.tgz -- tar xpf $O/tree.tgz")
        .succeeds();
    let report = "find tree -printf '%p %y %m %n %T@ %l\\n' | sort; cat tree/soft tree/closed/a";
    assert_eq!(
        t.sh(report).succeeds(),
        t.sh(report).current_dir(&t.o).succeeds()
    );
}

#[apply(each_engine_and_lean)]
fn git_makes_a_commit(t: &Scene) {
    t.put("src/file", "text\n");
    t.put("$H/.gitconfig", "");
    let script = "set -e; git init -q; git add .
        git -c user.name=Test -c user.email=test@example.org commit -qm First; git gc -q";
    t.run_sh("-w .", script).succeeds();
    let history = t
        .sh("git fsck --strict && git log --format=%s --name-only")
        .succeeds();
    assert_eq!(history, "First\n\nsrc/file\n");
}

#[apply(each_engine)]
fn a_python_process_pool_works_and_leaves_nothing(t: &Scene) {
    let _folder = folder_in(t, "/dev/shm");
    let program = "\
import multiprocessing, os, sys
from multiprocessing import shared_memory
if __name__ == '__main__':
    print(os.path.exists(sys.argv[1]))
    for method in 'fork', 'spawn':
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    open(sys.argv[1] + '-left', 'w').close()
";
    t.put("pool.py", program);
    assert_eq!(
        t.run("-r . -- python3 pool.py $T").succeeds(),
        "False\n[1, 2]\n[1, 2]\n"
    );
    assert!(t.exists("$T") && !t.exists("$T-left"));
}

#[apply(each_engine_and_lean)]
fn asyncio_wakes_up_without_a_network(t: &Scene) {
    let program = "\
import asyncio, socket, time
async def main():
    await asyncio.to_thread(time.sleep, 1)
    child = await asyncio.create_subprocess_exec('echo', 'child', stdout=asyncio.subprocess.PIPE)
    print((await child.communicate())[0])
asyncio.run(main())
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET:
    a, b = socket.socketpair(type=kind)
    a.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
    socket.send_fds(a, [b'fd'], [0])
    data, fds, _, _ = socket.recv_fds(b, 2, 1)
    print(data, len(fds))
";
    let seen = t.run("-- python3 -c").arg(program).succeeds();
    assert_eq!(seen, "b'child\\n'\nb'fd' 1\nb'fd' 1\nb'fd' 1\n");
}

#[apply(each_engine)]
fn node_runs_and_sees_every_cpu(t: &Scene) {
    let program = "\
const fs = require('fs'), os = require('os'), { execSync } = require('child_process');
const { Worker } = require('worker_threads');
fs.promises.writeFile('out', execSync('echo child')).then(() => {
  const worker = new Worker('require(\"worker_threads\").parentPort.postMessage(7)', { eval: true });
  worker.on('message', (n) => console.log(n, os.cpus().length, fs.readFileSync('out', 'utf8')));
});
";
    t.put("main.js", program);
    let confined = t.run("-w . -- node main.js").succeeds();
    assert_eq!(t.read("out"), "child\n");
    assert_eq!(confined, t.command("node main.js").succeeds());
}

#[apply(each_engine)]
fn the_jvm_runs_and_sees_every_cpu(t: &Scene) {
    let program = "class Cpus { public static void main(String[] arguments) {
        System.out.println(Runtime.getRuntime().availableProcessors()); } }";
    t.put("Cpus.java", program);
    let java = "java -XX:TieredStopAtLevel=1 Cpus.java";
    assert_eq!(
        t.run(&format!("-r . -- {java}")).succeeds(),
        t.command(java).succeeds()
    );
}

#[apply(each_engine_and_lean)]
fn a_busy_go_program_sees_every_cpu_and_no_doubled_call(t: &Scene) {
    t.define(
        "BUSY",
        compile_go("busy", include_str!("probes/busy.go")).display(),
    );
    // The pattern sends the calls to the agent under every engine.
    let confined = t.run("-w . --deny **/.env -- $BUSY").succeeds();
    assert_eq!(confined, t.command("nproc").succeeds());
    assert!(t.list("$W").is_empty());
}

#[apply(each_engine_and_lean)]
fn bash_has_pipes_and_process_substitution(t: &Scene) {
    let script = "set -euo pipefail
        diff <(seq 3 | tac) <(printf '3\\n2\\n1\\n')
        seq 3 | tee >(wc -l >count) | tail -1; wait
        cat <<<here; file=$(mktemp); echo temporary >$file; cat $file
        coproc cat; echo back >&${COPROC[1]}; read line <&${COPROC[0]}; echo $line";
    let seen = t.run("-w . -- bash -c").arg(script).succeeds();
    assert_eq!(seen, "3\nhere\ntemporary\nback\n");
}

#[apply(each_engine_and_lean)]
fn dash_pipelines_neither_hang_nor_see_interruptions(t: &Scene) {
    // A signal cannot withdraw a call that waits in a ptrace stop, and those are slow.
    let rounds = if t.variant.flags.contains(&"ptrace") {
        50
    } else {
        500
    };
    let script = format!("for i in $(seq {rounds}); do echo a | cut -c1 | cat; done");
    let output = t.run("-- dash -c").arg(script).exits(0);
    assert_eq!(
        (output.stdout, output.stderr),
        ("a\n".repeat(rounds), String::new())
    );
}
