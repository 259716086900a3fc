import contextlib
import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IS_SOAK = bool(os.environ.get("ANCHO_TEST_SOAK"))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def family(pid):
    """`pid` and its descendants, zombies included."""
    found = [pid]
    for parent in found:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with contextlib.suppress(OSError):
                    found += map(int, Path(f"/proc/{parent}/task/{thread}/children").read_text().split())
    return found


def status(pid, field):
    """The first word of a field of a process's status, unless it has gone."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return next((line.split()[1] for line in lines if line.startswith(field + ":")), None)


def is_alive(pid):
    return status(pid, "State") not in (None, "Z", "X")


def count(box, name):
    """How many of the sandbox's live processes have this name."""
    return sum(status(pid, "Name") == name and is_alive(pid) for pid in family(box.pid))
