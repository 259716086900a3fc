"""Usage: python -m ancho.mcp [OPTION]...

Serves one sandbox, made with the options of `ancho run`, over the Model Context Protocol on the
standard streams. Its tools run a command, and read and write a file.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Annotated

import ancho

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
    from pydantic import BaseModel, Field
except ImportError as error:
    raise ImportError("ancho.mcp needs the MCP library\n  help: install ancho with its extra, as ancho[mcp]") from error

# A model has to read all that it is given.
MOST_OUTPUT = 32 << 10
LARGEST_FILE = 256 << 10
MOST_DENIALS = 5

INSTRUCTIONS = """\
These tools work in one sandbox. Its /tmp and its background processes last from call to call. \
It has only the files and hosts that the user granted, and anything else looks missing."""


class CommandResult(BaseModel):
    exit_code: int = Field(description="Negative if a signal killed the command")
    verdict: str = Field(description="exited, signaled, timeout, or the limit that ended the sandbox")
    stdout: str
    stderr: str
    notes: list[str] = Field(description="What the sandbox denied, and what is missing from the output")


class Keeper:
    """Holds the sandbox, and starts another once a limit has ended it."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        self._replacing = asyncio.Lock()
        self.box = ancho.AsyncSandbox(*options)

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[ancho.AsyncSandbox]:
        """The sandbox. What it raises becomes an error for the model to read."""
        try:
            async with self._replacing:
                if self.box.closed:
                    await self.box.close()
                    self.box = ancho.AsyncSandbox(*self._options, continue_=self.box.review_id)
                    await self.box.start()
            yield self.box
        except (ancho.Error, OSError, ValueError) as error:
            causes = [error, *(getattr(error, "denials", None) or [])[:MOST_DENIALS]]
            raise ToolError("\n".join(map(str, causes))) from error


def describe(result: ancho.Result[str]) -> CommandResult:
    notes = [f"denied: {denial}" for denial in (result.denials or [])[:MOST_DENIALS]]
    for name, dropped in [("stdout", result.stdout_dropped), ("stderr", result.stderr_dropped)]:
        if dropped:
            notes.append(f"{dropped} bytes are missing from the middle of {name}")
    if result.output_held:
        notes.append("a background process still holds the output, and what it prints from now on is dropped")
    if result.sandbox_ended:
        notes.append(f"{result.sandbox_ended}; the next call starts it again, with an empty /tmp")
    return CommandResult(
        exit_code=result.returncode, verdict=result.verdict, stdout=result.stdout, stderr=result.stderr, notes=notes
    )


def server_of(keeper: Keeper) -> MCPServer:
    server = MCPServer("ancho", instructions=INSTRUCTIONS, log_level="WARNING")

    @server.tool()
    async def run_command(
        command: Annotated[str, Field(description="A line for /bin/sh")],
        timeout: Annotated[float, Field(description="Seconds until it is killed", gt=0)] = 60,
        cwd: Annotated[str | None, Field(description="The directory to start in")] = None,
        input: Annotated[str | None, Field(description="Its standard input")] = None,
    ) -> CommandResult:
        """Run a shell command in the sandbox. To leave a server running, end it with `>/tmp/log 2>&1 &`."""
        async with keeper.use() as box:
            try:
                result = await box.run(
                    command, shell=True, text=True, timeout=timeout, cwd=cwd, input=input, max_output=MOST_OUTPUT
                )
            except ancho.TimeoutExpired as late:
                result = late.result
            if result.sandbox_ended:
                await box.close()
            return describe(result)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def read_file(path: str) -> str:
        """Read a UTF-8 file of up to 256 KiB in the sandbox. For part of a larger one, run sed or tail."""
        async with keeper.use() as box:
            return await box.read_file(path, text=True, max_size=LARGEST_FILE)

    @server.tool()
    async def write_file(path: str, content: str) -> str:
        """Create or replace a file in the sandbox, with the directories that lead to it."""
        async with keeper.use() as box:
            await box.write_file(path, content, parents=True)
        return f"wrote {len(content.encode())} bytes to {path}"

    return server


async def serve(options: Sequence[str]) -> None:
    keeper = Keeper(options)
    try:
        await keeper.box.start()
        await server_of(keeper).run_stdio_async()
    finally:
        await keeper.box.close()


def main() -> int:
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__, end="")
        return 0
    try:
        asyncio.run(serve(sys.argv[1:]))
    except ancho.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 125
    return 0


if __name__ == "__main__":
    sys.exit(main())
