"""`ancho serve`, as a client in another language sees it."""

import json
import os
import re
import subprocess

import pytest
from support import ROOT


@pytest.fixture
def serve():
    words = [os.environ["ANCHO_BINARY"], "serve"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def ask(line):
            process.stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
            return json.loads(process.stdout.readline())

        process.ask = ask
        yield process


START = {"id": 0, "method": "start", "params": {"version": 1}}


def test_another_version_is_refused_and_the_right_one_may_follow(serve):
    error = serve.ask({"id": 0, "method": "start", "params": {"version": 2, "new": True}})["error"]
    assert (error["code"], error["data"]) == (1, {"versions": [1]})
    assert serve.ask({"id": 1, "method": "run", "params": {"args": ["true"]}})["error"]["code"] == -32600
    assert serve.ask(b"\xef\xbb\xbf" + json.dumps(START).encode() + b"\r")["result"]["version"] == 1


def test_bad_requests_are_answered_and_harm_nothing(serve):
    serve.ask(START)
    for line, code, words in [
        (b"{", -32700, "EOF"),
        (b"\xff", -32700, ""),
        (b"[" * 100_000, -32700, "recursion"),
        (b"7", -32600, ""),
        ({"id": 1, "method": "jump"}, -32601, "jump"),
        ({"id": 1, "method": "run", "params": {"args": []}}, -32602, "empty"),
        ({"id": 1, "method": "run", "params": {"args": ["true"], "timeuot": 1}}, -32602, "timeuot"),
        ({"id": 1, "method": "run", "params": {"args": ["true"], "input": "!"}}, -32602, "base64"),
        ({"id": 1, "method": "wait", "params": {"process": 9}}, -32602, "no command"),
        (START, -32600, "already"),
    ]:
        error = serve.ask(line)["error"]
        assert error["code"] == code and words in error["message"], line
    assert serve.ask({"id": 1, "method": "run", "params": {"args": ["true"]}})["result"]["exit_code"] == 0


def test_the_end_of_the_input_ends_the_sandbox(serve):
    serve.ask(START)
    serve.stdin.close()
    ended = json.loads(serve.stdout.read())
    assert (ended["method"], ended["params"]["report"]["verdict"], serve.wait()) == ("ended", "exited", 0)


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[name], value) for name, value in part.items() if name != "pid")
    return whole == part


def test_the_manuals_exchange(serve):
    lines = re.findall(r"^([<>]) (\{.*)$", (ROOT / "docs/protocol.md").read_text(), re.MULTILINE)
    assert len(lines) > 6
    for direction, line in lines:
        if direction == ">":
            serve.stdin.write(line.encode() + b"\n")
        else:
            assert contains(json.loads(serve.stdout.readline()), json.loads(line.replace(", ...", ""))), line
