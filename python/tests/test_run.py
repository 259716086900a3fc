import errno
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import count, eventually

import ancho

SAME_AS_SUBPROCESS = [
    (["sh", "-c", "echo out; echo err >&2; exit 3"], {}),
    (["cat"], {"input": bytes(range(256)) * 2000}),
    (["true"], {"input": b"x" * 500_000}),
    (["cat"], {"input": "é\r\nb\rc", "text": True}),
    (["cat"], {"input": "é", "encoding": "latin-1"}),
    (["pwd"], {"cwd": Path("/usr")}),
    (["env"], {"env": {"A": "$b c", "É": "\udcff"}}),
    (["printf", "%s|", b"\xff", "\udcfe", "", Path("a b")], {}),
    ("echo $((1 + 2))", {"shell": True}),
    ("true", {}),
    (["sh", "-c", "kill -TERM $$"], {}),
    (["sh", "-c", "kill -KILL $$"], {}),
    (["sh", "-c", "yes | head -n 1; echo a >/dev/stderr"], {}),
    (["grep", "SigBlk", "/proc/self/status"], {}),
    (["ls", "/proc/self/fd"], {}),
]


def test_results_are_those_of_subprocess(box):
    for args, options in SAME_AS_SUBPROCESS:
        bare = subprocess.run(args, capture_output=True, check=False, **options)
        ours = box.run(args, **options)
        assert (ours.args, ours.returncode, ours.stdout, ours.stderr) == tuple(vars(bare).values())
        assert ours.verdict == ("signaled" if bare.returncode < 0 else "exited")


def test_failures_to_start_are_those_of_subprocess(box):
    Path("plain").write_text("true\n")
    for args, options in [(["missing"], {}), (["./plain"], {}), (["true"], {"cwd": "missing"}), (["a\0"], {})]:
        with pytest.raises((OSError, ValueError)) as bare:
            subprocess.run(args, check=False, **options)
        with pytest.raises(bare.type) as ours:
            box.run(args, **options)
        assert getattr(ours.value, "filename", None) == getattr(bare.value, "filename", None)
    with pytest.raises(OSError) as oversized:
        box.run(["true", "x" * (9 << 20)])
    assert oversized.value.errno == errno.E2BIG
    for options in [{"env": {"A=B": ""}}, {"max_output": -1}, {"stderr": subprocess.DEVNULL}]:
        with pytest.raises(ValueError):
            box.run(["true"], **options)
    assert box.run(["true"]).returncode == 0


def test_merged_output_keeps_its_order(box):
    assert box.run("echo 1; echo 2 >&2; echo 3", shell=True, stderr=ancho.STDOUT).stdout == b"1\n2\n3\n"


def test_check_raises_with_the_result(box):
    with pytest.raises(subprocess.CalledProcessError) as raised:
        box.run("echo said; exit 4", shell=True, check=True)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.returncode, error.stdout, error.result.verdict) == (4, b"said\n", "exited")


def test_commands_share_tmp_and_servers_but_sandboxes_do_not(engine):
    with ancho.Sandbox(engine=engine) as one, ancho.Sandbox(engine=engine) as other:
        one.run("mkfifo /tmp/pipe; (echo served >/tmp/pipe) >/dev/null 2>&1 &", shell=True, check=True)
        assert other.run(["ls", "/tmp"]).stdout == b""
        assert one.run(["cat", "/tmp/pipe"]).stdout == b"served\n"


def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(box):
    box.run("tail -f /dev/null >/dev/null 2>&1 &", shell=True, check=True)
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        box.run("(setsid sleep 600 &); echo begun; sleep 600", shell=True, timeout=1)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.stdout, error.timeout, error.result.verdict) == (b"begun\n", 1, "timeout")
    assert (count(box, "sleep"), count(box, "tail")) == (0, 1)


def test_a_background_process_that_holds_the_output_is_named_and_can_go_on_writing(box):
    os.mkfifo("go")
    with pytest.warns(ancho.OutputWarning, match="background process"):
        result = box.run("echo first; (read x <go; head -c 1000000 /dev/zero && touch done) &", shell=True)
    assert (result.stdout, result.output_held) == (b"first\n", True)
    Path("go").write_text("\n")
    eventually(Path("done").exists)


def test_output_is_bounded_and_keeps_both_ends(box):
    result = box.run("echo start; head -c 3000000 /dev/zero; echo finish", shell=True, max_output=14)
    assert (result.stdout, result.stdout_dropped, result.truncated) == (b"start\n\0finish\n", 2999999, True)
    with pytest.warns(ancho.OutputWarning, match="1 bytes were dropped"):
        assert len(box.run(["head", "-c", str((8 << 20) + 1), "/dev/zero"]).stdout) == 8 << 20


def test_usage_is_the_commands_own(box):
    busy = "import time; x = b'x' * 50_000_000\nwhile time.process_time() < 0.2: pass"
    heavy, light = box.run(["python3", "-IS", "-c", busy], check=True), box.run(["true"])
    assert heavy.cpu_time >= 0.2 > light.cpu_time
    assert heavy.peak_memory > 50_000_000 > light.peak_memory
    assert heavy.wall_time >= 0.2


def test_each_command_gets_its_own_denials(box, scene):
    paths = [scene / f"o/secret{number}" for number in range(8)]
    for path in paths:
        path.write_text("hidden")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda path: box.run(f"(cat {path}); exit", shell=True), paths))
    for path, result in zip(paths, results, strict=True):
        assert (result.returncode, result.stdout) == (1, b"")
        [denial] = result.denials
        assert (denial.process, denial.path, denial.rights, denial.flag) == ("cat", str(path), ("read",), f"-r {path}")
    assert box.run(["true"]).denials == []
    with ancho.Sandbox(denials=False) as quiet:
        assert quiet.run(["cat", paths[0]]).denials is None


def test_a_program_that_is_not_granted_names_its_flag(box, scene):
    program = scene / "o/tool"
    program.write_bytes(Path("/bin/true").read_bytes())
    program.chmod(0o755)
    with pytest.raises(FileNotFoundError, match=f"allow with -r {program}"):
        box.run([program])


def test_many_threads_get_their_own_output(box):
    def echo(number):
        return box.run(["cat"], input=str(number) * number, text=True).stdout

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, range(100))) == [str(number) * number for number in range(100)]


def test_a_limit_ends_the_sandbox_and_is_the_verdict(engine):
    with ancho.Sandbox(engine=engine, memory="64M") as box:
        result = box.run(["python3", "-IS", "-c", "import time; x = b'x' * 200_000_000; time.sleep(60)"])
        assert (result.verdict, result.sandbox_ended) == ("memory", "the sandbox went past --memory 64M")
        with pytest.raises(ancho.SandboxClosed, match="--memory 64M"):
            box.run(["true"])
    assert box.report["verdict"] == "memory"


def test_a_command_that_kills_its_worker_ends_the_sandbox(box):
    result = box.run("read x; kill -KILL $PPID; exec sleep 600", shell=True, input=b"")
    assert (result.returncode, result.verdict) == (-signal.SIGKILL, "signaled")
    assert "killed or stalled" in result.sandbox_ended
    assert count(box, "sleep") == 0


def test_a_command_that_stops_its_worker_cannot_outlast_its_timeout():
    with ancho.Sandbox() as box:
        with pytest.raises(ancho.TimeoutExpired) as raised:
            box.run("read x; kill -STOP $PPID; exec sleep 600", shell=True, input=b"", timeout=1)
        assert "killed or stalled" in raised.value.result.sandbox_ended
        assert count(box, "sleep") == 0


def test_an_interrupt_kills_the_command_and_spares_the_sandbox():
    script = """if True:
        import ancho
        with ancho.Sandbox(write=".") as box:
            try:
                box.run("echo $$ >pid; mv pid started; exec sleep 600", shell=True)
            except KeyboardInterrupt:
                box.run("while kill -0 $(cat started); do :; done", shell=True, timeout=60)
                print("went on")
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True) as python:
        try:
            eventually(Path("started").exists)
            os.killpg(python.pid, signal.SIGINT)
            assert python.stdout.read() == b"went on\n"
        finally:
            python.kill()
