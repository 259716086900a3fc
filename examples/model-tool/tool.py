"""Usage: python tool.py FOLDER

A shell for a language model, which can change FOLDER and nothing else. Reads tool calls, one JSON
object a line, and prints each answer.
"""

import json
import sys
from pathlib import Path
from typing import Any

import ancho

# What to tell the model. Some APIs call `input_schema` `parameters`.
TOOL = {
    "name": "shell",
    "description": "Run a shell command in the project. Files and background processes last between calls.",
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def sandbox_for(folder: Path) -> ancho.Sandbox:
    return ancho.Sandbox(write=[folder], cwd=folder, policy=["python"], loopback=True, memory="2G", processes=256)


def shell(box: ancho.Sandbox, arguments: dict[str, Any], seconds: float = 60) -> str:
    """Answers one call, with all that the model needs to correct itself."""
    command = arguments.get("command")
    if not isinstance(command, str) or "\0" in command:
        return "[`command` must be a line for the shell]"
    try:
        result = box.run(command, shell=True, text=True, stderr=ancho.STDOUT, timeout=seconds, max_output=16 << 10)
        notes = [f"exit status {result.returncode}"] if result.returncode else []
    except ancho.TimeoutExpired as late:
        result, notes = late.result, [f"killed after {seconds:g} s"]
    if result.truncated:
        notes.append(f"{result.stdout_dropped} bytes are missing from the middle")
    if result.sandbox_ended:
        notes.append(result.sandbox_ended)
    if result.returncode:
        notes += [f"denied: {denial}" for denial in (result.denials or [])[:3]]
    return "\n".join([*result.stdout.splitlines(), *(f"[{note}]" for note in notes)])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with sandbox_for(Path(sys.argv[1]).absolute()) as box:
        for line in sys.stdin:
            if line.strip():
                print(shell(box, json.loads(line)), flush=True)
