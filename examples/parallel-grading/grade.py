"""Usage: python grade.py CLASS

Grades each CLASS/submissions/NAME.c on every CLASS/tests/NAME.in, several submissions at once.
"""

import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ancho

SECONDS = 2

# Each test's input and expected output, by its name.
Tests = dict[str, tuple[bytes, bytes]]


def grade(source: bytes, tests: Tests) -> dict[str, str]:
    """The mark for each test. The sandbox is granted no file, so the answers never enter it."""
    marks = dict.fromkeys(tests, "not run")
    with ancho.Sandbox(memory="256M", processes=32, file_size="16M", denials=False) as box:
        box.write_file("/tmp/main.c", source)
        if run(box, ["cc", "-O1", "-o", "main", "main.c"], b"", 30).returncode != 0:
            return dict.fromkeys(tests, "does not compile")
        for name, (given, expected) in tests.items():
            try:
                result = run(box, ["./main"], given, SECONDS)
            except (ancho.SandboxClosed, OSError):
                # An earlier test went past a limit, or removed the program.
                break
            if result.verdict != "exited":
                marks[name] = result.verdict
            elif result.returncode == 0 and not result.truncated and result.stdout.split() == expected.split():
                marks[name] = "pass"
            else:
                marks[name] = "wrong"
    return marks


def run(box: ancho.Sandbox, words: list[str], given: bytes, seconds: float) -> ancho.Result[bytes]:
    try:
        return box.run(words, cwd="/tmp", input=given, timeout=seconds, max_output=1 << 20)
    except ancho.TimeoutExpired as late:
        return late.result


def read_class(folder: Path) -> tuple[dict[str, bytes], Tests]:
    sources = {path.stem: path.read_bytes() for path in sorted(folder.glob("submissions/*.c"))}
    inputs = sorted(folder.glob("tests/*.in"))
    if not sources or not inputs:
        sys.exit(f"error: {folder} needs submissions/NAME.c, and tests/NAME.in with NAME.out")
    return sources, {path.stem: (path.read_bytes(), path.with_suffix(".out").read_bytes()) for path in inputs}


def show(names: Iterable[str], grades: Iterable[dict[str, str]]) -> None:
    for name, marks in zip(names, grades, strict=True):
        faults = [f"{test}: {mark}" for test, mark in marks.items() if mark != "pass"]
        print(f"{name:10} {len(marks) - len(faults)}/{len(marks)}  {', '.join(faults)}".rstrip())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sources, tests = read_class(Path(sys.argv[1]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        show(sources, pool.map(lambda source: grade(source, tests), sources.values()))
