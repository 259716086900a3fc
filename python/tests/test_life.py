"""A sandbox ends with Python, and leaks nothing. `make soak` runs these at full size."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import IS_SOAK, eventually, family, is_alive, status

import ancho

pytestmark = pytest.mark.timeout(3000 if IS_SOAK else 120)

OWNER = """if True:
    import ancho, os, select, signal, sys
    box = ancho.Sandbox(engine=sys.argv[1])
    box.run("setsid sleep 600 >/dev/null 2>&1 &", shell=True)
    process = box.spawn(["sleep", "600"])
    if os.fork() == 0:
        # This child holds the connection open, and must neither use nor end the sandbox.
        try:
            box.run(["true"])
        except ancho.SandboxClosed:
            box.close()
            os.write(1, b"%d\\n" % box.pid)
        sys.stdin.read()
        os._exit(0)
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    os.write(1, b"%d\\n" % box.pid)
    while select.select([0], [], [], 0.05)[0] == []:
        pass
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR1])
def test_the_sandbox_ends_when_python_does(engine, number):
    words = [sys.executable, "-W", "ignore", "-c", OWNER, engine]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        pid = int(python.stdout.readline())
        assert int(python.stdout.readline()) == pid
        eventually(lambda: sum(status(member, "Name") == "sleep" for member in family(pid)) == 2)
        members = family(pid)
        python.send_signal(number)
        eventually(lambda: not any(map(is_alive, members)))


def test_the_sandbox_outlives_its_thread_and_ends_with_its_last_reference():
    with ThreadPoolExecutor(1) as pool:
        box = pool.submit(ancho.Sandbox).result()
    assert box.run(["true"]).returncode == 0
    members = family(box.pid)
    del box
    gc.collect()
    eventually(lambda: not any(map(is_alive, members)))


def test_killing_ancho_fails_the_calls(box):
    process = box.spawn(["sleep", "600"])
    members = family(box.pid)
    os.kill(box.pid, signal.SIGKILL)
    for call in (process.wait, lambda: box.run(["true"])):
        with pytest.raises(ancho.SandboxClosed, match="status -9"):
            call()
    eventually(lambda: not any(map(is_alive, members)))


def holdings(pids):
    """The processes, descriptors and threads of `pids`."""
    try:
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    except OSError:
        return None
    return len(pids), descriptors, sum(int(status(pid, "Threads") or 0) for pid in pids)


def kilobytes(pids):
    return sum(int(status(pid, "RssAnon") or 0) for pid in pids)


@pytest.fixture
def plain_malloc(monkeypatch):
    """Each thread's cache and arena fill with freed memory for many thousands of commands, which looks like a leak."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1")


@pytest.mark.usefixtures("plain_malloc")
def test_many_commands_leak_nothing(box, scene):
    assert b"tcache_count=0" in Path(f"/proc/{box.pid}/environ").read_bytes()
    (scene / "o/secret").touch()

    def work(commands):
        for _ in range(commands // 10):
            for _ in range(4):
                box.run(["true"], check=True)
            assert box.run(["cat"], input=b"x" * 10_000).stdout == b"x" * 10_000
            assert box.run(["cat", scene / "o/secret"]).denials
            box.run("true >/dev/null 2>&1 &", shell=True, check=True)
            with pytest.raises(FileNotFoundError):
                box.run(["missing"])
            with pytest.raises(ancho.TimeoutExpired):
                box.run(["sleep", "600"], timeout=0)
            with box.spawn(["echo"]) as process:
                process.stdout.read()
        gc.collect()

    def everyone():
        return [os.getpid(), *family(box.pid)]

    # The fast path keeps notes on the last 4,096 threads, so the soak fills that table first.
    work(5000 if IS_SOAK else 50)
    before, memory = holdings(everyone()), kilobytes(everyone())
    work(10_000 if IS_SOAK else 200)
    # Up to two workers stay idle, and the agent and the protocol keep a few threads.
    limits = [sum(pair) for pair in zip(before, (1, 12, 4), strict=True)]
    eventually(lambda: (now := holdings(everyone())) and all(a <= b for a, b in zip(now, limits, strict=True)))
    grown = kilobytes(everyone()) - memory
    print(f"processes, descriptors, threads: {before} -> {holdings(everyone())}; memory grew by {grown} kB")
    assert grown < 2000


def test_many_sandboxes_at_once_leak_nothing(engine, scene, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scene / "o"))
    many = 100 if IS_SOAK else 8
    barrier = threading.Barrier(many)

    def use(number):
        with ancho.Sandbox(engine=engine) as box:
            box.write_file("/tmp/own", str(number))
            barrier.wait(600)
            assert box.run(["cat", "/tmp/own"], text=True).stdout == str(number)
            return family(box.pid)

    def round_of_all():
        with ThreadPoolExecutor(many) as pool:
            members = [pid for pids in pool.map(use, range(many)) for pid in pids]
        eventually(lambda: not any(map(is_alive, members)) and threading.active_count() == threads)
        gc.collect()

    threads, descriptors, children = threading.active_count(), len(os.listdir("/proc/self/fd")), family(os.getpid())
    round_of_all()
    memory = kilobytes([os.getpid()])
    round_of_all()
    assert (len(os.listdir("/proc/self/fd")), family(os.getpid())) == (descriptors, children)
    assert os.listdir(scene / "o") == []
    print(f"memory grew by {kilobytes([os.getpid()]) - memory} kB")
    assert kilobytes([os.getpid()]) - memory < 3000


def test_endless_output_costs_no_more_than_its_bound():
    size = 10_000_000_000 if IS_SOAK else 200_000_000
    script = f"""if True:
        import ancho
        def peak(pid):
            return int(open(f"/proc/{{pid}}/status").read().split("VmHWM:")[1].split()[0])
        with ancho.Sandbox() as box:
            box.run(["true"])
            before = peak("self"), peak(box.pid)
            result = box.run(["head", "-c", "{size}", "/dev/zero"], max_output=1 << 20)
            print(len(result.stdout) + result.stdout_dropped, peak("self") - before[0], peak(box.pid) - before[1])
    """
    seen, in_python, in_ancho = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    print(f"the peak grew by {in_python} kB in Python, and {in_ancho} kB in ancho")
    assert seen == size
    assert in_python < 6000 and in_ancho < 10_000
