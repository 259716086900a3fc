"""A sandbox whose methods block."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from ._base import BaseSandbox, Handle, content_of
from ._command import Arguments, Command, PathLike, Run, RunOptions, SpawnOptions
from ._policy import Value
from ._process import Process
from ._results import Result
from ._review import Change

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Sandbox(BaseSandbox):
    """A sandbox that stays up until it is closed, or this process ends. Any thread may use it.

    The keywords are the keys of a policy file, with `_` for `-`, and `options` are flags of
    `ancho run`. `denials=False` leaves denials out of results, which makes file calls faster.
    """

    def __init__(self, *options: str, denials: bool = True, **policy: Value) -> None:
        super().__init__(options, denials, policy)
        try:
            self._start.result()
        except BaseException:
            self.close()
            raise

    @overload
    def run(self, args: Arguments, *, text: Literal[False] = ..., **options: Unpack[RunOptions]) -> Result[bytes]: ...
    @overload
    def run(
        self,
        args: Arguments,
        *,
        text: Literal[True] = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    @overload
    def run(self, args: Arguments, *, text: bool, **options: Unpack[RunOptions]) -> Result[Any]: ...
    def run(self, args: Arguments, **options: Any) -> Result[Any]:
        """Runs a command to its end, as `subprocess.run(args, capture_output=True)` would.

        It takes input, cwd, env, timeout, text, encoding, errors, check, shell and stderr. Of each
        output it keeps the first and the last bytes, `max_output` in all: 8 MiB unless told.
        """
        command = Run(args, **options)
        with self._command("run", command.parameters(), command.names()) as call:
            fields = call.result()
        return command.result(fields)

    @overload
    def spawn(
        self, args: Arguments, *, text: Literal[False] = ..., **options: Unpack[SpawnOptions]
    ) -> Process[bytes]: ...
    @overload
    def spawn(
        self,
        args: Arguments,
        *,
        text: Literal[True] = ...,
        encoding: str | None = ...,
        errors: str | None = ...,
        **options: Unpack[SpawnOptions],
    ) -> Process[str]: ...
    def spawn(self, args: Arguments, **options: Any) -> Process[Any]:
        """Starts a command, and returns at once. Its errors go to `stdout` unless `stderr=PIPE`."""
        command = Command(args, **{"stderr": subprocess.STDOUT, **options})
        with self._command("spawn", command.parameters(), command.names()) as call:
            call.result()
            return Process(Handle(self, command, call))

    @overload
    def read_file(self, path: PathLike, *, text: Literal[False] = ..., max_size: int | None = ...) -> bytes: ...
    @overload
    def read_file(self, path: PathLike, *, text: Literal[True], max_size: int | None = ...) -> str: ...
    def read_file(self, path: PathLike, *, text: bool = False, max_size: int | None = None) -> Any:
        """A file as the sandbox sees it. One of more than `max_size`, 64 MiB unless told, gives EFBIG."""
        with self._reading(path, max_size) as call:
            return content_of(call.result(), text)

    def write_file(self, path: PathLike, data: str | bytes, *, append: bool = False, parents: bool = False) -> None:
        """Writes a file with the sandbox's own rights. `parents` makes the directories that lead to it."""
        for writing in self._writings(path, data, append, parents):
            with writing as call:
                call.result()

    def changes(self) -> list[Change]:
        """What `review=True` has held back so far."""
        return self._review().changes()

    def diff(self) -> str:
        """Those changes as a patch that `git apply` accepts."""
        return self._review().diff()

    def apply(self, only: Iterable[str | os.PathLike[str]] | None = None) -> None:
        """Makes the changes real: all, or those at and beneath `only`. After a conflict, applies none."""
        self._review().apply(only)

    def discard(self) -> None:
        """Closes the sandbox, and drops its changes."""
        review = self._review()
        self.close()
        review.discard()

    def close(self) -> None:
        """Ends the sandbox. Its processes get SIGTERM, and a second later SIGKILL."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
