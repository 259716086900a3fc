"""Usage: commands.py JOB WAY [WORD]...

Prints the median seconds of JOB: `true` in a sandbox that is up, `cat` of 20 MB there, or `true` in
a `new` sandbox. WAY is `subprocess` with words to put before the command, `ancho` with its options,
or `sandlock` with the folders to read.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import ancho

job, way, *words = sys.argv[1:]
command, data, count = (["cat"], b"x" * 20_000_000, 3) if job == "cat" else (["true"], None, 30)


@contextlib.contextmanager
def sandbox() -> Iterator[Callable[[], bytes]]:
    """Gives a function that runs the command, and returns its output."""
    if way == "subprocess":
        yield lambda: subprocess.run(words + command, input=data, capture_output=True, check=True).stdout
    elif way == "ancho":
        with ancho.Sandbox(*words) as box:
            yield lambda: box.run(command, input=data, max_output=64 << 20, check=True).stdout
    else:
        yield run_in_sandlock


def run_in_sandlock() -> bytes:
    import sandlock  # type: ignore[import-not-found]

    result = sandlock.Sandbox(fs_readable=words, fs_writable=["/dev/null", "/tmp", "."]).run(command)
    assert result.success, result
    return bytes(result.stdout)


def run_in_new_sandbox() -> bytes:
    with sandbox() as run:
        return run()


def measure(run: Callable[[], bytes]) -> None:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        output = run()
        times.append(time.perf_counter() - start)
        assert output == (data or b"")
    print(statistics.median(times), file=sys.stderr)


if job == "new":
    measure(run_in_new_sandbox)
else:
    with sandbox() as running:
        measure(running)
