import datetime
import os
import pickle
from pathlib import Path

import pytest

import ancho


@pytest.mark.parametrize(
    ("policy", "key", "words"),
    [
        ({"wirte": ["."]}, "wirte", "did you mean `write`"),
        ({"write": ["."], "memory": "much"}, "memory", "much"),
        ({"read": ["missing"], "timeout": 5}, "read", "no such file"),
        ({"file_size": True}, "file_size", "expected"),
        ({"connect": ["no port"]}, "connect", "no port"),
        ({"policy": ["pyton"]}, "policy", "python"),
        ({"engine": "veiw"}, "engine", "view"),
        ({"read": object()}, "read", "cannot hold"),
        ({"read": [None]}, "read", ""),
        ({"read": ["\udcff"]}, "read", "UTF-8"),
        ({"keep_fd": [987]}, "keep_fd", "not open"),
        ({"limits": {"cpu": "soon"}}, "limits", "soon"),
        ({"memory": 100}, None, "64K of memory"),
        ({"ask": True}, None, "cannot ask"),
        ({"read": ["x" * 100] * 20_000}, None, "too large"),
    ],
)
def test_a_bad_policy_names_its_key(policy, key, words, capfd):
    with pytest.raises(ancho.PolicyError) as raised:
        ancho.Sandbox(**policy)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.key == key
    assert str(error).startswith(f"{key}: " if key else "") and words in str(error)
    assert capfd.readouterr().err == ""


def test_values_are_taken_as_they_are(scene):
    folder = scene / 'o/$HOME "é"\n\x7f\\'
    folder.mkdir()
    (folder / "file").write_text("read")
    (scene / "home/own").write_text(" and own")
    value = "$HOME ${A:-b} $$ 😀"
    minute = datetime.timedelta(minutes=1)
    with ancho.Sandbox(read=(folder, "~/own"), env={"A": value}, timeout=minute, cpu=None) as box:
        assert box.run(["cat", folder / "file", scene / "home/own"]).stdout == b"read and own"
        assert box.run(["printenv", "A"], text=True).stdout == value + "\n"
        assert box.env["A"] == value


def test_rules_keep_their_regular_expressions():
    for name in ("a.key", "a.keys"):
        Path(name).touch()
    with ancho.Sandbox(write=".", rules=[{"calls": ["unlink"], "path": r"\.key$", "action": "deny"}]) as box:
        box.run(["rm", "a.key", "a.keys"])
    assert os.listdir() == ["a.key"]


def test_flags_and_descriptors_are_passed(scene):
    Path("file").write_text("by flag ")
    (scene / "o/held").write_text("by descriptor")
    with open(scene / "o/held") as held, ancho.Sandbox("-r", ".", keep_fd=[held.fileno()]) as box:
        assert box.run(["bash", "-c", f"cat file - <&{held.fileno()}"]).stdout == b"by flag by descriptor"


def test_the_sandbox_may_nest_only_if_it_is_told_to():
    inner = [os.environ["ANCHO_BINARY"], "run", "--", "echo", "nested"]
    with ancho.Sandbox(nest=True) as box:
        assert box.run(inner).stdout == b"nested\n"
    with ancho.Sandbox() as box:
        refused = box.run(inner)
        assert (refused.returncode, refused.stdout) == (125, b"")
