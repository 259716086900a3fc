"""The examples, and the manual's page, as they are written."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

GRADING = ROOT / "examples/parallel-grading"


def steps(page):
    """The commands of a page's console block, and all that they print."""
    block = re.search(r"```console\n(.*?)```", page.read_text(), re.DOTALL)[1]
    lines = block.replace("/home/you", os.environ["HOME"]).splitlines(keepends=True)
    script = "".join(line[2:] for line in lines if line.startswith("$ "))
    return script.replace("python ", f"{sys.executable} "), "".join(line for line in lines if line[:2] != "$ ")


def test_the_pages_of_the_examples():
    for folder in (GRADING, ROOT / "examples/model-tool"):
        script, shown = steps(folder / "README.md")
        assert subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True) == shown


def test_the_same_grades_come_from_a_cluster():
    shutil.copytree(GRADING / "class", "class", ignore=shutil.ignore_patterns("endless.c"))
    shown = [line for line in steps(GRADING / "README.md")[1].splitlines() if not line.startswith("endless")]
    assert subprocess.check_output([sys.executable, GRADING / "cluster.py", "class"], text=True).splitlines() == shown


def test_a_submission_cannot_read_the_answers_and_a_greedy_one_only_harms_itself():
    grade = runpy.run_path(str(GRADING / "grade.py"))["grade"]
    answer = GRADING / "class/tests/small.out"
    cheat = f'#include <stdlib.h>\nint main(void) {{ return system("cat {answer}") != 0; }}'.encode()
    Path("cheat.c").write_bytes(cheat)
    assert subprocess.check_output("cc cheat.c && ./a.out", shell=True) == b"3\n"
    assert grade(cheat, {"small": (b"1 2", b"3")}) == {"small": "wrong"}
    greedy = b"#include <stdlib.h>\nint main(void) { for (;;) *(volatile char *)malloc(4000) = 1; }"
    assert grade(greedy, {"one": (b"", b""), "two": (b"", b"")}) == {"one": "memory", "two": "not run"}


def test_the_manual(scene):
    (scene / "home/diary").write_text("private")
    page = (ROOT / "docs/python.md").read_text().replace("/home/you", str(scene / "home")).replace("```", "")
    test = doctest.DocTestParser().get_doctest(page, {}, "python.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert failed == 0 and attempted > 10
