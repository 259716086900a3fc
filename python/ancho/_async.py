"""The twin of `Sandbox` for asyncio. Cancelling a command kills it."""

from __future__ import annotations

import asyncio
import codecs
import io
import os
import subprocess
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, AnyStr, Generic, Literal, cast, overload

from ._base import CHUNK, BaseProcess, BaseSandbox, Handle, content_of
from ._command import Arguments, Command, PathLike, Run, RunOptions, SpawnOptions
from ._connection import Call, encode
from ._policy import Value
from ._results import Result
from ._review import Change

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# A longer line comes in pieces, since the sandbox chooses its length.
LONGEST_LINE = 1 << 20


class AsyncReader(Generic[AnyStr]):
    """An output of a command. `async for` gives its lines. A read that is cancelled loses nothing."""

    def __init__(self, handle: Handle, name: str) -> None:
        self._handle = handle
        self._name = name
        self._reading: Call | None = None
        self._unread: Any = handle.command.decode(b"")
        self._line_feed = handle.command.decode(b"\n")
        encoding, errors = handle.command.codec
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
        self._decoder = decoder if handle.command.text else None

    async def _fill(self) -> bool:
        """Adds to what is unread, and says whether more can come."""
        self._reading = self._reading or self._handle.call("read", stream=self._name)
        data = content_of(await asyncio.wrap_future(self._reading))
        self._reading = None
        self._unread += self._decoder.decode(data, final=not data) if self._decoder else data
        return bool(data)

    def _take(self, length: int) -> AnyStr:
        taken, self._unread = self._unread[:length], self._unread[length:]
        return cast(AnyStr, taken)

    async def read(self, size: int = -1) -> AnyStr:
        """Up to `size` of what has come, or without one all to the end."""
        while size != 0 and (size < 0 or not self._unread) and await self._fill():
            pass
        return self._take(len(self._unread) if size < 0 else size)

    async def readline(self) -> AnyStr:
        while self._line_feed not in self._unread and len(self._unread) < LONGEST_LINE and await self._fill():
            pass
        return self._take(self._unread.find(self._line_feed) + 1 or len(self._unread))

    def close(self) -> None:
        self._handle.post("close", stream=self._name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyStr:
        if line := await self.readline():
            return line
        raise StopAsyncIteration


class AsyncWriter(Generic[AnyStr]):
    """The input of a command."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def write(self, data: AnyStr) -> None:
        content = self._handle.command.encode(data)
        for start in range(0, len(content), CHUNK):
            await asyncio.wrap_future(self._handle.call("write", data=encode(content[start : start + CHUNK])))

    def close(self) -> None:
        self._handle.post("close", stream="stdin")


class AsyncProcess(BaseProcess, Generic[AnyStr]):
    """A command that is running. `AsyncSandbox.spawn` makes it."""

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.stdin: AsyncWriter[AnyStr] = AsyncWriter(handle)
        self.stdout: AsyncReader[AnyStr] = AsyncReader(handle, "stdout")
        is_apart = handle.command.stderr == subprocess.PIPE
        self.stderr: AsyncReader[AnyStr] | None = AsyncReader(handle, "stderr") if is_apart else None

    async def wait(self) -> int:
        """Its return code."""
        await asyncio.wrap_future(self._handle.ending)
        return cast(int, self.returncode)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Closes its streams and waits for it. After an exception, kills it first."""
        if error is not None:
            self.kill()
        for stream in (self.stdin, self.stdout, self.stderr):
            if stream is not None:
                stream.close()
        await asyncio.gather(self.wait(), return_exceptions=True)


class AsyncSandbox(BaseSandbox):
    """`Sandbox`, with each method a coroutine. A bad policy raises at `async with`, or at the first call."""

    def __init__(self, *options: str, denials: bool = True, **policy: Value) -> None:
        super().__init__(options, denials, policy)

    async def start(self) -> None:
        """Waits until the sandbox can run commands."""
        if self._start.done():
            self._start.result()
        else:
            await asyncio.wrap_future(self._start)

    @overload
    async def run(
        self, args: Arguments, *, text: Literal[False] = ..., **options: Unpack[RunOptions]
    ) -> Result[bytes]: ...
    @overload
    async def run(
        self,
        args: Arguments,
        *,
        text: Literal[True] = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    @overload
    async def run(self, args: Arguments, *, text: bool, **options: Unpack[RunOptions]) -> Result[Any]: ...
    async def run(self, args: Arguments, **options: Any) -> Result[Any]:
        """See `Sandbox.run`."""
        command = Run(args, **options)
        await self.start()
        with self._command("run", command.parameters(), command.names()) as call:
            fields = await asyncio.wrap_future(call)
        return command.result(fields)

    @overload
    async def spawn(
        self, args: Arguments, *, text: Literal[False] = ..., **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[bytes]: ...
    @overload
    async def spawn(
        self,
        args: Arguments,
        *,
        text: Literal[True] = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        **options: Unpack[SpawnOptions],
    ) -> AsyncProcess[str]: ...
    async def spawn(self, args: Arguments, **options: Any) -> AsyncProcess[Any]:
        """See `Sandbox.spawn`."""
        command = Command(args, **{"stderr": subprocess.STDOUT, **options})
        await self.start()
        with self._command("spawn", command.parameters(), command.names()) as call:
            await asyncio.wrap_future(call)
            return AsyncProcess(Handle(self, command, call))

    @overload
    async def read_file(self, path: PathLike, *, text: Literal[False] = ..., max_size: int | None = ...) -> bytes: ...
    @overload
    async def read_file(self, path: PathLike, *, text: Literal[True], max_size: int | None = ...) -> str: ...
    async def read_file(self, path: PathLike, *, text: bool = False, max_size: int | None = None) -> Any:
        """See `Sandbox.read_file`."""
        await self.start()
        with self._reading(path, max_size) as call:
            return content_of(await asyncio.wrap_future(call), text)

    async def write_file(
        self, path: PathLike, data: str | bytes, *, append: bool = False, parents: bool = False
    ) -> None:
        """See `Sandbox.write_file`."""
        await self.start()
        for writing in self._writings(path, data, append, parents):
            with writing as call:
                await asyncio.wrap_future(call)

    async def changes(self) -> list[Change]:
        """See `Sandbox.changes`."""
        await self.start()
        return await asyncio.to_thread(self._review().changes)

    async def diff(self) -> str:
        """See `Sandbox.diff`."""
        await self.start()
        return await asyncio.to_thread(self._review().diff)

    async def apply(self, only: Iterable[str | os.PathLike[str]] | None = None) -> None:
        """See `Sandbox.apply`."""
        await self.start()
        await asyncio.to_thread(self._review().apply, only)

    async def discard(self) -> None:
        """See `Sandbox.discard`."""
        await self.start()
        review = self._review()
        await self.close()
        await asyncio.to_thread(review.discard)

    async def close(self) -> None:
        """See `Sandbox.close`."""
        self._connection.hang_up()
        await asyncio.wrap_future(self._connection.ended)

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
