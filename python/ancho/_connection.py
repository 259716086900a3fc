"""One `ancho serve` process, and the JSON-RPC that it speaks."""

from __future__ import annotations

import atexit
import base64
import collections
import contextlib
import functools
import itertools
import json
import os
import socket
import subprocess
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ._errors import Error, PolicyError, SandboxClosed
from ._results import denials_of

# The error codes of the protocol.
REFUSED, SYSTEM, ENDED, BAD_PARAMETERS = 2, 3, 4, -32602

_open: set[Connection] = set()


def binary() -> str:
    """The `ancho` that was installed with this package, or the one that ANCHO_BINARY names."""
    return os.environ.get("ANCHO_BINARY") or _installed_binary()


@functools.cache
def _installed_binary() -> str:
    # This import is slow, and only the first sandbox needs it.
    from importlib import metadata

    site = Path(__file__).parent.parent
    files = [file for found in metadata.distributions(name="ancho", path=[str(site)]) for file in found.files or []]
    # `pip install --target` puts programs beside the packages, and does not record that.
    for path in [site / "bin/ancho", *(site / file for file in files if file.parts[-2:] == ("bin", "ancho"))]:
        if path.is_file():
            return str(path.resolve())
    raise Error("ancho's program is missing\n  help: install the package with pip, or set ANCHO_BINARY to the program")


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def to_text(value: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str | dict[str, str]:
    """An argument, path or variable as the protocol carries it."""
    data = os.fsencode(value)
    if b"\0" in data:
        raise ValueError("embedded null byte")
    return data.decode("ascii") if data.isascii() else {"base64": encode(data)}


def from_text(value: str | dict[str, str]) -> str:
    return os.fsdecode(value.encode() if isinstance(value, str) else base64.b64decode(value["base64"]))


def exception_of(error: dict[str, Any], names: dict[str | None, Any]) -> Exception:
    """The exception for an error of the protocol. `names` has the file of each step that can fail."""
    code, message, data = error["code"], error["message"], error["data"]
    if code == SYSTEM:
        name, denials = names.get(data.get("step")), denials_of(data.get("denials"))
        cause = os.strerror(data["errno"])
        # What is not granted looks missing, which would puzzle whoever sees it there.
        if denials and denials[0].flag:
            cause += f" (denied by the sandbox; allow with {denials[0].flag})"
        exception = OSError(data["errno"], cause, *([] if name is None else [os.fspath(name)]))
        exception.denials = denials  # type: ignore[attr-defined]
        return exception
    if code == REFUSED:
        return PolicyError(message, data["help"], data["key"] and data["key"].replace("-", "_"))
    kinds: dict[int, type[Exception]] = {ENDED: SandboxClosed, BAD_PARAMETERS: ValueError}
    return kinds.get(code, Error)(message)


class Call(Future[Any]):
    """A request that has not been answered yet."""

    def __init__(self, id: int, names: dict[str | None, Any]) -> None:
        super().__init__()
        self.id = id
        self.names = names
        # Only the answer ends a call, even if its caller has gone.
        self.set_running_or_notify_cancel()


class Connection:
    """Any thread may use it. A thread of its own reads the answers, and reaps the process."""

    def __init__(self, options: Sequence[str], descriptors: Iterable[int]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.settimeout(None)
        with theirs, contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._socket)
            # In a session of its own, Ctrl-C interrupts a call and does not end the sandbox.
            self.process = subprocess.Popen(
                [binary(), "serve", *options],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=tuple(descriptors),
                start_new_session=True,
            )
            cleanup.pop_all()
        self._owner = os.getpid()
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._sending = threading.Lock()
        self._posted: collections.deque[bytes] = collections.deque()
        self.reason: str | None = None
        """Why no more can be asked."""
        self.report: dict[str, Any] | None = None
        self.ended = Call(0, {})
        _open.add(self)
        threading.Thread(target=self._read, name="ancho", daemon=True).start()

    def call(self, method: str, parameters: dict[str, Any], names: dict[str | None, Any] | None = None) -> Call:
        if os.getpid() != self._owner:
            raise SandboxClosed("the sandbox belongs to the process that made it, so make another after a fork")
        call = Call(next(self._ids), names or {})
        line = self._line({"id": call.id, "method": method, "params": parameters})
        with self._sending:
            if self.reason:
                raise SandboxClosed(self.reason)
            self._calls[call.id] = call
            self._send(line)
        self._flush()
        return call

    def post(self, method: str, **parameters: Any) -> None:
        """Asks without an answer. It waits for no lock, so a finalizer may call it."""
        if os.getpid() == self._owner and not self.reason:
            self._posted.append(self._line({"method": method, "params": parameters}))
            self._flush()

    def hang_up(self) -> None:
        """Has the sandbox end. It waits for nothing, so a finalizer may call it."""
        if os.getpid() == self._owner:
            self.reason = self.reason or "the sandbox was closed"
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Ends the sandbox, and waits until all its processes have gone."""
        self.hang_up()
        if os.getpid() == self._owner:
            self.ended.result()

    @staticmethod
    def _line(message: dict[str, Any]) -> bytes:
        # The first line feed ends a request that KeyboardInterrupt has cut short.
        return b"\n%b\n" % json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False).encode()

    def _send(self, line: bytes) -> None:
        # If ancho has gone, the reader fails every call.
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(line, socket.MSG_NOSIGNAL)

    def _flush(self) -> None:
        while self._posted and self._sending.acquire(blocking=False):
            try:
                line = self._posted.popleft() if self._posted else b""
                if not self.reason:
                    self._send(line)
            finally:
                self._sending.release()

    def _read(self) -> None:
        try:
            with self._socket.makefile("rb") as lines, contextlib.suppress(ConnectionError):
                while self._receive(lines.readline()):
                    pass
        finally:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            status = self.process.wait()
            with self._sending:
                self.reason = self.reason or f"ancho ended with status {status}"
                self._socket.close()
            _open.discard(self)
            while self._calls:
                self._calls.popitem()[1].set_exception(SandboxClosed(self.reason))
            self.ended.set_result(None)

    def _receive(self, line: bytes) -> bool:
        """Takes one message, and says whether more can come."""
        if not line.endswith(b"\n"):
            return False
        message = json.loads(line)
        if message.get("method") == "ended":
            self.report = message["params"]["report"]
            self.reason = self.reason or message["params"]["reason"]
            return False
        if call := self._calls.pop(message.get("id"), None):
            if "error" in message:
                call.set_exception(exception_of(message["error"], call.names))
            else:
                call.set_result(message["result"])
        return True


@atexit.register
def _close_all() -> None:
    connections = list(_open)
    for connection in connections:
        connection.hang_up()
    for connection in connections:
        connection.close()
