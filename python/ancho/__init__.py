"""Run command after command in a sandbox that has only the files and hosts that you hand it.

with ancho.Sandbox(write=["."], policy=["python"], memory="1G") as box:
    result = box.run(["pytest", "-q"], timeout=60)
"""

from subprocess import PIPE, STDOUT

from ._async import AsyncProcess, AsyncReader, AsyncSandbox, AsyncWriter
from ._errors import Error, OutputWarning, PolicyError, ReviewError, SandboxClosed
from ._process import Process
from ._results import CalledProcessError, Denial, Result, TimeoutExpired, Verdict
from ._review import Change
from ._sandbox import Sandbox

# Tracebacks name these as their users do.
for _kind in (Error, OutputWarning, PolicyError, ReviewError, SandboxClosed, CalledProcessError, TimeoutExpired):
    _kind.__module__ = __name__

__all__ = [
    "PIPE",
    "STDOUT",
    "AsyncProcess",
    "AsyncReader",
    "AsyncSandbox",
    "AsyncWriter",
    "CalledProcessError",
    "Change",
    "Denial",
    "Error",
    "OutputWarning",
    "PolicyError",
    "Process",
    "Result",
    "ReviewError",
    "Sandbox",
    "SandboxClosed",
    "TimeoutExpired",
    "Verdict",
]
