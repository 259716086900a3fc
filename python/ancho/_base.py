"""What `Sandbox` and `AsyncSandbox` share: everything but the waiting."""

from __future__ import annotations

import base64
import contextlib
import os
import signal
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ._command import Command, PathLike
from ._connection import Call, Connection, encode, from_text, to_text
from ._errors import Error, ReviewError
from ._policy import Value, descriptors_of, keys_of
from ._results import Result
from ._review import Review

PROTOCOL = 1
# How much of a file or of a command's input one request carries.
CHUNK = 4 << 20


class BaseSandbox:
    def __init__(self, options: Sequence[str], denials: bool, policy: Mapping[str, Value]) -> None:
        keys = keys_of(policy)
        self._environment = dict(os.environ)
        self._connection = Connection(options, descriptors_of(keys))
        weakref.finalize(self, self._connection.hang_up)
        self._start = self._connection.call("start", {"version": PROTOCOL, "policy": keys, "denials": denials})

    def _started(self, name: str) -> Any:
        if not self._start.done():
            raise Error("the sandbox has not started yet: use `async with`, or await its start()")
        return self._start.result()[name]

    @property
    def engine(self) -> str:
        """The engine that enforces the policy: view, agent or lean."""
        return str(self._started("engine"))

    @property
    def env(self) -> dict[str, str]:
        """A copy of the variables that a command gets unless it is given `env`."""
        return {from_text(name): from_text(value) for name, value in self._started("env")}

    @property
    def review_id(self) -> str | None:
        """The ID of the review that holds the changes, for `ancho diff` and the like."""
        found: str | None = self._started("review")
        return found

    @property
    def pid(self) -> int:
        """The sandbox's ancho process."""
        return self._connection.process.pid

    @property
    def closed(self) -> bool:
        """Whether the sandbox has ended, or has been told to."""
        return self._connection.reason is not None

    @property
    def report(self) -> dict[str, Any] | None:
        """Once it has ended, what `ancho run --report` would write of the whole sandbox."""
        return self._connection.report

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sandbox belongs to one process: send its policy, and make the sandbox there")

    @contextlib.contextmanager
    def _command(self, method: str, parameters: dict[str, Any], names: dict[str | None, Any]) -> Iterator[Call]:
        """Asks for a command, which is killed if the wait for it is interrupted or cancelled."""
        call = self._connection.call(method, parameters, names)
        try:
            yield call
        except BaseException:
            self._connection.post("kill", process=call.id)
            self._connection.post("release", process=call.id)
            raise

    def _reading(self, path: PathLike, max_size: int | None) -> contextlib.AbstractContextManager[Call]:
        return self._command("read_file", {"path": to_text(path), "max_size": max_size}, {None: path})

    def _writings(
        self, path: PathLike, data: str | bytes, append: bool, parents: bool
    ) -> Iterator[contextlib.AbstractContextManager[Call]]:
        content = data.encode() if isinstance(data, str) else data
        for start in range(0, max(len(content), 1), CHUNK):
            chunk = encode(content[start : start + CHUNK])
            parameters = {"path": to_text(path), "data": chunk, "append": append or start > 0, "parents": parents}
            yield self._command("write_file", parameters, {None: path})

    def _review(self) -> Review:
        if self.review_id is None:
            raise ReviewError("the sandbox holds no changes back\n  help: make it with review=True")
        return Review(self.review_id, self._environment)


def content_of(answer: dict[str, str], text: bool = False) -> Any:
    data = base64.b64decode(answer["data"])
    return data.decode() if text else data


class Handle:
    """A spawned command. Once nothing refers to this, the command runs on and its output is dropped."""

    def __init__(self, sandbox: BaseSandbox, command: Command, spawn: Call) -> None:
        # The sandbox would end with its last reference.
        self._sandbox = sandbox
        self._connection = sandbox._connection
        self._id = spawn.id
        self.command = command
        self.pid: int = spawn.result()["pid"]
        self.ending = self.call("wait")
        weakref.finalize(self, self._connection.post, "release", process=self._id)

    def call(self, method: str, **parameters: Any) -> Call:
        return self._connection.call(method, {"process": self._id, **parameters})

    def post(self, method: str, **parameters: Any) -> None:
        self._connection.post(method, process=self._id, **parameters)


class BaseProcess:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.args = handle.command.args
        self.pid = handle.pid
        """Its number as the sandbox's other commands see it."""

    @property
    def result(self) -> Result[Any] | None:
        """Once it has ended, its verdict, what it used and its denials. The output in it is empty."""
        if not self._handle.ending.done():
            return None
        empty = self._handle.command.decode(b"")
        return Result(self.args, self._handle.ending.result(), empty, empty)

    @property
    def returncode(self) -> int | None:
        result = self.result
        return None if result is None else result.returncode

    def send_signal(self, number: int) -> None:
        """Signals the command's own process."""
        if not 1 <= number <= signal.SIGRTMAX:
            raise ValueError(f"there is no signal {number}")
        self._handle.post("signal", signal=int(number))

    def terminate(self) -> None:
        """Sends SIGTERM to the command's process group."""
        self._handle.post("signal", signal=int(signal.SIGTERM), group=True)

    def kill(self) -> None:
        """Kills the command, and all that it has started."""
        self._handle.post("kill")
