"""The arguments of `run` and `spawn`, for both kinds of sandbox."""

from __future__ import annotations

import base64
import dataclasses
import math
import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._connection import encode, to_text
from ._errors import OutputWarning
from ._results import Result, TimeoutExpired

PathLike: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Arguments: TypeAlias = "PathLike | Sequence[PathLike]"

# In base64, this much still fits in a request.
LARGEST_INPUT = 256 << 20


class SpawnOptions(TypedDict, total=False):
    cwd: PathLike | None
    env: Mapping[str, str] | None
    timeout: float | None
    shell: bool
    stderr: int


class RunOptions(SpawnOptions, total=False):
    input: str | bytes | None
    check: bool
    max_output: int | None
    capture_output: Literal[True]


@dataclasses.dataclass
class Command:
    args: Arguments
    _: dataclasses.KW_ONLY
    cwd: PathLike | None = None
    env: Mapping[str, str] | None = None
    timeout: float | None = None
    shell: bool = False
    stderr: int = subprocess.PIPE
    text: bool = False
    encoding: str | None = None
    errors: str | None = None

    def __post_init__(self) -> None:
        if self.stderr not in (subprocess.PIPE, subprocess.STDOUT):
            raise ValueError("stderr is PIPE or STDOUT")
        self.text = bool(self.text or self.encoding or self.errors)
        # A sandbox chooses its output, and `max_output` may cut it in the middle of a character.
        self.codec = (self.encoding or "utf-8", self.errors or "replace")
        "".encode(*self.codec)
        words = [self.args] if isinstance(self.args, (str, bytes, os.PathLike)) else list(self.args)
        self.words = ["/bin/sh", "-c", *words] if self.shell else words
        if not words:
            raise ValueError("there is no program to run")

    def parameters(self) -> dict[str, Any]:
        parameters: dict[str, Any] = {"args": [to_text(word) for word in self.words]}
        if self.cwd is not None:
            parameters["cwd"] = to_text(self.cwd)
        if self.env is not None:
            parameters["env"] = [[to_text(name), to_text(value)] for name, value in self.env.items()]
            parameters["clear_env"] = True
        if self.timeout is not None and self.timeout != math.inf:
            parameters["timeout"] = self.timeout
        if self.stderr == subprocess.STDOUT:
            parameters["merge_stderr"] = True
        return parameters

    def names(self) -> dict[str | None, Any]:
        return {"program": self.words[0], "cwd": self.cwd}

    def decode(self, data: bytes) -> Any:
        """Output as the caller wants it. Text has universal newlines, as in `subprocess`."""
        return data.decode(*self.codec).replace("\r\n", "\n").replace("\r", "\n") if self.text else data

    def encode(self, data: str | bytes) -> bytes:
        return data.encode(self.codec[0], self.errors or "strict") if isinstance(data, str) else data


@dataclasses.dataclass(kw_only=True)
class Run(Command):
    input: str | bytes | None = None
    check: bool = False
    max_output: int | None = None
    capture_output: Literal[True] = True

    def parameters(self) -> dict[str, Any]:
        parameters = super().parameters()
        if not self.capture_output:
            raise ValueError("output is always captured; use spawn to show it as it comes")
        if self.input is not None:
            data = self.encode(self.input)
            if len(data) > LARGEST_INPUT:
                raise ValueError("input may have 256 MiB; use spawn or write_file for more")
            parameters["input"] = encode(data)
        if self.max_output is not None:
            parameters["max_output"] = self.max_output
        return parameters

    def result(self, fields: dict[str, Any]) -> Result[Any]:
        stdout, stderr = (self.decode(base64.b64decode(fields.pop(name))) for name in ("stdout", "stderr"))
        result = Result(self.args, fields, stdout, stderr)
        # The same verdict comes of the timeout of the whole sandbox.
        if result.verdict == "timeout" and self.timeout is not None and result.wall_time >= self.timeout:
            raise TimeoutExpired(result, self.timeout)
        if result.truncated and self.max_output is None:
            dropped = result.stdout_dropped + result.stderr_dropped
            message = f"{dropped} bytes were dropped from the middle of the output; set max_output, or use spawn"
            warnings.warn(message, OutputWarning, stacklevel=3)
        if result.output_held:
            message = "a background process still holds the output, and the rest is dropped; redirect it, or use spawn"
            warnings.warn(message, OutputWarning, stacklevel=3)
        if self.check:
            result.check_returncode()
        return result
