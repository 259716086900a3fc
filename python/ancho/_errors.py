"""What ancho itself raises. A call that fails in the sandbox raises the usual OSError."""


class Error(Exception):
    """ancho failed or refused."""


class PolicyError(Error, ValueError):
    """The policy is wrong, or this host cannot enforce it. `key` is the keyword at fault, if one alone is."""

    def __init__(self, message: str, help: str | None = None, key: str | None = None) -> None:
        super().__init__(message, help, key)
        self.message = message
        self.help = help
        self.key = key

    def __str__(self) -> str:
        key = f"{self.key}: " if self.key else ""
        return f"{key}{self.message}" + (f"\n  help: {self.help}" if self.help else "")


class SandboxClosed(Error):
    """The sandbox has ended: it was closed, or went past a limit."""


class ReviewError(Error):
    """Held changes could not be listed, applied or discarded."""


class OutputWarning(UserWarning):
    """A result lacks some of the command's output, and the caller had not asked for that."""
