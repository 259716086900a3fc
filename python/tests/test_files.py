import errno
import os
from pathlib import Path

import pytest

import ancho


def test_files_go_in_and_out(box):
    content = os.urandom(5 << 20)
    box.write_file("/tmp/a/b/data", content, parents=True)
    assert box.read_file("/tmp/a/b/data") == content
    box.write_file("note", "a long line")
    box.write_file("note", "é\r\n")
    box.write_file(Path("note"), b"more", append=True)
    assert Path("note").read_bytes() == "é\r\nmore".encode()
    assert box.read_file("note", text=True) == "é\r\nmore"
    box.write_file("note", b"")
    assert box.read_file("note") == b""


def test_only_the_sandboxs_rights_apply_even_through_a_link(box, scene):
    secret = scene / "o/secret"
    secret.write_text("hidden")
    box.run(["ln", "-s", secret, "link"], check=True)
    assert Path("link").read_text() == "hidden"
    for name in (secret, "link"):
        with pytest.raises(FileNotFoundError) as raised:
            box.read_file(name)
        assert raised.value.denials[0].path == str(secret)
        with pytest.raises(OSError):
            box.write_file(name, "changed")
    assert secret.read_text() == "hidden"


def test_a_map_is_followed(engine, scene):
    (scene / "o/file").write_text("mapped")
    with ancho.Sandbox(engine=engine, map={"/data": scene / "o"}) as box:
        assert box.read_file("/data/file") == b"mapped"


def test_what_is_endless_or_huge_fails_at_once(box):
    box.run("mkfifo fifo && truncate -s 100G huge", shell=True, check=True)
    wanted = {"fifo": errno.EINVAL, "/dev/zero": errno.EINVAL, "huge": errno.EFBIG, ".": errno.EISDIR}
    for name, number in wanted.items():
        with pytest.raises(OSError) as raised:
            box.read_file(name)
        assert (raised.value.errno, raised.value.filename) == (number, name)
    with pytest.raises(OSError, match="too large"):
        box.read_file("/proc/self/status", max_size=10)
    with pytest.raises(OSError):
        box.write_file("fifo", "x")
