"""A command whose streams are read and written while it runs."""

from __future__ import annotations

import concurrent.futures
import io
import subprocess
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any, AnyStr, Generic, cast

from ._base import CHUNK, BaseProcess, Handle, content_of
from ._connection import Call, encode

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self


class StaysOpen:
    """A stream that is not closed by being dropped, which would kill a forgotten server with SIGPIPE."""

    def __del__(self) -> None:
        pass


class Stream(StaysOpen, io.RawIOBase):
    def __init__(self, handle: Handle, name: str) -> None:
        self._handle = handle
        self.name = name
        self._reading: Call | None = None
        self._unread = b""

    def readable(self) -> bool:
        return self.name != "stdin"

    def writable(self) -> bool:
        return self.name == "stdin"

    def readinto(self, buffer: Buffer) -> int:
        if not self._unread:
            # A read that was interrupted is taken up again, so nothing is lost.
            self._reading = self._reading or self._handle.call("read", stream=self.name)
            self._unread, self._reading = content_of(self._reading.result()), None
        view = memoryview(buffer).cast("B")
        length = min(len(view), len(self._unread))
        view[:length], self._unread = self._unread[:length], self._unread[length:]
        return length

    def write(self, data: Buffer) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        content = bytes(data)
        for start in range(0, len(content), CHUNK):
            self._handle.call("write", data=encode(content[start : start + CHUNK])).result()
        return len(content)

    def close(self) -> None:
        if not self.closed:
            self._handle.post("close", stream=self.name)
        super().close()


class BufferedStream(StaysOpen, io.BufferedReader):
    pass


class TextStream(StaysOpen, io.TextIOWrapper):
    pass


def open_stream(handle: Handle, name: str) -> IO[Any]:
    raw: Any = Stream(handle, name)
    binary = raw if name == "stdin" else BufferedStream(raw)
    if not handle.command.text:
        return cast("IO[bytes]", binary)
    encoding, errors = handle.command.codec
    return TextStream(binary, encoding, errors, write_through=True)


class Process(BaseProcess, Generic[AnyStr]):
    """A `subprocess.Popen` with pipes, as far as a sandbox has one. `Sandbox.spawn` makes it."""

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.stdin: IO[AnyStr] = open_stream(handle, "stdin")
        """Not buffered."""
        self.stdout: IO[AnyStr] = open_stream(handle, "stdout")
        is_apart = handle.command.stderr == subprocess.PIPE
        self.stderr: IO[AnyStr] | None = open_stream(handle, "stderr") if is_apart else None

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Its return code. After `timeout` this raises `subprocess.TimeoutExpired`, and it runs on."""
        try:
            self._handle.ending.result(timeout)
        except concurrent.futures.TimeoutError:
            raise subprocess.TimeoutExpired(self.args, timeout or 0) from None
        return cast(int, self.returncode)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Closes its streams and waits for it. After an exception, kills it first."""
        if error is not None:
            self.kill()
        for stream in (self.stdin, self.stdout, self.stderr):
            if stream is not None:
                stream.close()
        self._handle.ending.exception()
