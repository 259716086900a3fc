"""Usage: commands.py [OPTION]...

Prints the median seconds of running `true`: in a sandbox with these options, or without any by subprocess.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import ancho


def measure(run: Callable[[], object]) -> None:
    times = []
    for _ in range(200):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(statistics.median(times), file=sys.stderr)


if sys.argv[1:]:
    options = [word for word in sys.argv[1:] if word != "no-denials"]
    with ancho.Sandbox(*options, denials="no-denials" not in sys.argv) as box:
        measure(lambda: box.run(["true"], check=True))
else:
    measure(lambda: subprocess.run(["true"], capture_output=True, check=True))
