"""The changes that a sandbox with `review=True` holds back."""

from __future__ import annotations

import dataclasses
import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from ._connection import binary
from ._errors import ReviewError


@dataclasses.dataclass(frozen=True)
class Change:
    path: Path
    change: Literal["added", "changed", "removed"]
    type: Literal["file", "directory", "link", "fifo", "socket", "device"]
    marks: tuple[str, ...]
    """Why it could run later, as a hook or a new executable could."""
    conflict: bool
    """Whether it was also changed outside."""


def change_of(record: dict[str, Any]) -> Change:
    path = os.fsdecode(bytes.fromhex(record["path_hex"])) if "path_hex" in record else record["path"]
    return Change(Path(path), record["change"], record["type"], tuple(record["marks"]), record["conflict"])


@dataclasses.dataclass(frozen=True)
class Review:
    id: str
    environment: dict[str, str]
    """The variables with which the sandbox was started, which say where reviews are kept."""

    def changes(self) -> list[Change]:
        output = self._ancho("changes", "--json")
        return [change_of(record) for record in json.loads(output)["changes"]] if output else []

    def diff(self) -> str:
        return self._ancho("diff").decode(errors="surrogateescape")

    def apply(self, only: Iterable[str | os.PathLike[str]] | None) -> None:
        paths = [only] if isinstance(only, (str, os.PathLike)) else only
        flags = [f"--only={os.fspath(path)}" for path in paths or []]
        # An empty selection is not everything.
        if flags or only is None:
            self._ancho("apply", *flags)

    def discard(self) -> None:
        self._ancho("discard")

    def _ancho(self, action: str, *flags: str) -> bytes:
        """The command's output, or none if nothing is held: a review goes once it is empty and its sandbox has ended."""
        done = self._run(action, self.id, *flags)
        if done.returncode == 0:
            return done.stdout
        kept = self._run("changes", "--list", "--json")
        if kept.returncode == 0 and all(review["id"] != self.id for review in json.loads(kept.stdout)):
            return b""
        raise ReviewError(done.stderr.decode(errors="replace").strip().removeprefix("error: "))

    def _run(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [binary(), *words]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=self.environment, check=False)
