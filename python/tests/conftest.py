import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import ROOT

import ancho

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = os.path.abspath(os.environ.get("ANCHO_TEST_BINARY", TARGET / "debug/ancho"))


@pytest.fixture(autouse=True)
def scene(monkeypatch):
    """A working folder `w`, a folder `o` that is not granted, and a home. None is beneath /tmp."""
    root = Path(tempfile.mkdtemp(prefix="ancho-python-", dir=os.environ.get("ANCHO_TEST_DIR", "/var/tmp")))
    for name in ("w", "o", "home"):
        (root / name).mkdir()
    for name in [name for name in os.environ if name.startswith(("XDG_", "PYENV_", "VIRTUAL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ANCHO_BINARY", BINARY)
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.chdir(root / "w")
    yield root
    shutil.rmtree(root)


@pytest.fixture(params=["view", "agent"])
def engine(request, scene):
    if request.param == "view":
        with ancho.Sandbox() as box:
            if box.engine != "view":
                pytest.skip("this host allows no user and mount namespaces")
    return request.param


@pytest.fixture
def box(engine):
    with ancho.Sandbox(write=["."], engine=engine) as box:
        yield box
