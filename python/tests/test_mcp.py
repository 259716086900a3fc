"""The official client, against the server as a user would start it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


def test_the_official_client_lists_and_calls_the_tools(scene):
    secret = scene / "o/secret"
    secret.write_text("hidden")
    words = ["-m", "ancho.mcp", "-w", ".", "--memory", "64M"]

    async def main():
        async with Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))) as client:

            async def run(command, **more):
                return (await client.call_tool("run_command", {"command": command, **more})).structured_content

            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "run_command",
                "read_file",
                "write_file",
            ]
            assert not (await client.call_tool("write_file", {"path": "a/note", "content": "héllo"})).is_error
            assert Path("a/note").read_text() == "héllo"
            assert (await run("cat note - >/tmp/copy", cwd="a", input="!"))["exit_code"] == 0
            assert (await client.call_tool("read_file", {"path": "/tmp/copy"})).content[0].text == "héllo!"

            refused = await client.call_tool("read_file", {"path": str(secret)})
            assert refused.is_error and "denied by the sandbox" in refused.content[0].text
            denied = await run(f"cat {secret}")
            assert (denied["stdout"], denied["notes"]) == ("", [f"denied: cat could not read {secret} (+read)"])
            assert (await run("sleep 600", timeout=0.05))["verdict"] == "timeout"
            assert len((await run("yes | head -c 1000000"))["stdout"]) == 32 << 10

            assert (await run("python3 -ISc 'import time; x = b\"x\" * 10**9; time.sleep(60)'"))["verdict"] == "memory"
            assert (await run("ls /tmp; cat a/note"))["stdout"] == "héllo"

    asyncio.run(main())


def test_a_bad_option_stops_the_server():
    words = [sys.executable, "-m", "ancho.mcp", "-r", "missing"]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (125, "")
    assert done.stderr.startswith("error: cannot grant missing")
