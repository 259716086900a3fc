"""How a command ended."""

from __future__ import annotations

import dataclasses
import subprocess
from typing import Any, AnyStr, Generic, Literal

Verdict = Literal["exited", "signaled", "timeout", "cpu", "memory", "file-size"]


@dataclasses.dataclass(frozen=True)
class Denial:
    """Something that the sandbox refused a command. At most one of path, address, call and url is set."""

    message: str
    process: str
    rights: tuple[str, ...]
    count: int
    path: str | None = None
    address: str | None = None
    call: str | None = None
    url: str | None = None
    flag: str | None = None
    """The narrowest flag of `ancho run` that would allow it."""
    obstacle: str | None = None
    """Why no flag would."""

    def __str__(self) -> str:
        return self.message


def denials_of(records: list[dict[str, Any]] | None) -> list[Denial] | None:
    if records is None:
        return None
    names = [field.name for field in dataclasses.fields(Denial) if field.name != "rights"]
    return [Denial(rights=tuple(it["rights"]), **{name: it[name] for name in names if name in it}) for it in records]


class Result(subprocess.CompletedProcess[AnyStr], Generic[AnyStr]):
    """A `subprocess.CompletedProcess`, with the verdict, what was used and what was denied."""

    def __init__(self, args: Any, fields: dict[str, Any], stdout: Any, stderr: Any) -> None:
        super().__init__(args, -fields["signal"] if fields["signal"] else fields["exit_code"], stdout, stderr)
        self.verdict: Verdict = fields["verdict"]
        self.wall_time: float = fields["wall_time"]
        self.cpu_time: float | None = fields["cpu_time"]
        """Seconds, over the command's processes that have ended. None if the sandbox ended first."""
        self.peak_memory: int | None = fields["peak_memory"]
        """Bytes, of the largest of those processes."""
        self.denials = denials_of(fields["denials"])
        """The likeliest cause of a failure first. None if the sandbox has `denials=False`."""
        self.stdout_dropped: int = fields.get("stdout_dropped", 0)
        """How many bytes `max_output` took from the middle of stdout."""
        self.stderr_dropped: int = fields.get("stderr_dropped", 0)
        self.output_held: bool = fields.get("output_held", False)
        """Whether a background process still held stdout or stderr, whose later output is dropped."""
        self.sandbox_ended: str | None = fields["sandbox_ended"]
        """Why the whole sandbox ended, if it did so beneath the command."""

    @property
    def truncated(self) -> bool:
        """Whether `max_output` took anything out."""
        return bool(self.stdout_dropped or self.stderr_dropped)

    def check_returncode(self) -> None:
        if self.returncode:
            raise CalledProcessError(self)

    def __repr__(self) -> str:
        names = ["args", "returncode", "verdict", "stdout", "stderr", "denials"]
        return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class CalledProcessError(subprocess.CalledProcessError):
    """A command failed under `check=True`. `result` has the rest."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result.returncode, result.args, result.stdout, result.stderr)
        self.result = result

    def __str__(self) -> str:
        causes = [self.result.sandbox_ended, *(self.result.denials or [])[:3]]
        return super().__str__() + "".join(f"\n  {cause}" for cause in causes if cause)


class TimeoutExpired(subprocess.TimeoutExpired):
    """A command's time ran out, and all that it had started was killed. `result` has the rest."""

    def __init__(self, result: Result[Any], timeout: float) -> None:
        super().__init__(result.args, timeout, result.stdout, result.stderr)
        self.result = result
