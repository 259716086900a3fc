import asyncio
import gc
import signal
import subprocess
from pathlib import Path

import pytest
from support import count, eventually

import ancho


def test_a_conversation(box):
    with box.spawn(["sh", "-c", 'while read x; do echo "got $x"; done; echo end >&2; exit 5'], text=True) as process:
        for word in ("one", "zwölf"):
            print(word, file=process.stdin)
            assert process.stdout.readline() == f"got {word}\n"
        assert process.poll() is None
        process.stdin.close()
        assert list(process.stdout) == ["end\n"]
        assert process.wait() == 5
    assert (process.result.verdict, process.result.denials) == ("exited", [])


def test_errors_can_be_kept_apart(box):
    with box.spawn("echo out; echo err >&2", shell=True, stderr=ancho.PIPE) as process:
        assert (process.stdout.read(), process.stderr.read()) == (b"out\n", b"err\n")


def test_a_command_waits_for_its_reader_and_dies_without_one(box):
    with box.spawn(["yes"]) as process:
        assert process.stdout.read(1_000_000) == b"y\n" * 500_000
    assert process.returncode == -signal.SIGPIPE


def test_writing_to_a_command_that_has_ended_fails(box):
    with box.spawn(["true"]) as process:
        process.wait()
        with pytest.raises(BrokenPipeError):
            process.stdin.write(b"late")


def test_signals_and_timeouts(box):
    process = box.spawn("trap 'exit 9' USR1; (setsid sleep 600 &); echo ready; while :; do read x; done", shell=True)
    assert process.stdout.readline() == b"ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.01)
    process.kill()
    assert (process.wait(), count(box, "sleep")) == (-signal.SIGKILL, 0)
    for end, number in [(ancho.Process.terminate, signal.SIGTERM), (lambda it: it.send_signal(10), signal.SIGUSR1)]:
        process = box.spawn(["sleep", "600"])
        end(process)
        assert process.wait() == -number
    process = box.spawn(["sleep", "600"], timeout=0.05)
    process.wait()
    assert process.result.verdict == "timeout"


def test_a_forgotten_command_runs_on(box):
    box.spawn("read x; head -c 1000000 /dev/zero && touch done", shell=True, text=True)
    gc.collect()
    eventually(Path("done").exists)


def test_closing_the_sandbox_ends_a_command_that_is_waited_for(box):
    process = box.spawn("trap 'touch told; exit 1' TERM; echo ready; sleep 600 & wait", shell=True)
    process.stdout.readline()
    box.close()
    assert process.wait() != 0
    assert Path("told").exists()


def test_asyncio_runs_commands_at_once(engine):
    async def main():
        async with ancho.AsyncSandbox(engine=engine) as box:
            await box.run(["mkfifo", "/tmp/pipe"], check=True)
            read, _ = await asyncio.gather(box.run(["cat", "/tmp/pipe"]), box.run("echo met >/tmp/pipe", shell=True))
            await box.write_file("/tmp/note", read.stdout)
            return await box.read_file("/tmp/note", text=True)

    assert asyncio.run(main()) == "met\n"


def test_asyncio_streams_and_a_cancelled_read_loses_nothing():
    async def main():
        async with ancho.AsyncSandbox() as box, await box.spawn(["cat"], text=True) as process:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(process.stdout.readline(), 0.01)
            await process.stdin.write("één\r\ntwo\nlast")
            process.stdin.close()
            return [line async for line in process.stdout], await process.wait()

    assert asyncio.run(main()) == (["één\n", "two\n", "last"], 0)


def test_cancelling_a_command_kills_it():
    async def main():
        async with ancho.AsyncSandbox() as box:
            task = asyncio.create_task(box.run(["sleep", "600"]))
            await asyncio.to_thread(eventually, lambda: count(box, "sleep") == 1)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: count(box, "sleep") == 0)
            return (await box.run(["true"])).returncode

    assert asyncio.run(main()) == 0


def test_asyncio_reports_a_bad_policy():
    async def main():
        async with ancho.AsyncSandbox(memory="much"):
            pass

    with pytest.raises(ancho.PolicyError, match="^memory: "):
        asyncio.run(main())
