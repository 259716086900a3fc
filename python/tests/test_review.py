import asyncio
import os
from pathlib import Path

import pytest

import ancho


def test_changes_are_held_listed_and_applied_in_parts(engine):
    Path("old").write_text("milk\n")
    with ancho.Sandbox(write=".", review=True, engine=engine) as box:
        box.run(["sh", "-c", 'echo tea >old; touch "$0"', b"\xff"], check=True)
        box.write_file("Makefile", "all:\n")
        assert (os.listdir(), box.read_file("old")) == (["old"], b"tea\n")
        found = {(it.path.name, it.change, it.marks) for it in box.changes()}
        assert found == {("old", "changed", ()), ("\udcff", "added", ()), ("Makefile", "added", ("build file",))}
        assert "-milk\n+tea\n" in box.diff()
        box.apply(only=[])
        box.apply(only=["old"])
        assert (os.listdir(), Path("old").read_text()) == (["old"], "tea\n")
    with ancho.Sandbox(write=".", continue_=box.review_id, engine=engine) as later:
        assert later.read_file("Makefile") == b"all:\n"
    later.apply()
    assert (sorted(os.listdir()), later.changes()) == (["Makefile", "old", "\udcff"], [])


def test_a_conflict_applies_nothing_and_discarding_drops_all():
    async def main():
        async with ancho.AsyncSandbox(write=".", review=True) as box:
            await box.run("echo inside | tee both >new", shell=True, check=True)
            Path("both").write_text("outside")
            with pytest.raises(ancho.ReviewError, match="both"):
                await box.apply()
            await box.discard()
            return await box.changes(), await box.diff()

    assert asyncio.run(main()) == ([], "")
    assert (os.listdir(), Path("both").read_text()) == (["both"], "outside")


def test_a_review_without_changes_is_empty_and_no_review_is_an_error():
    with ancho.Sandbox(write=".", review=True) as box:
        pass
    assert (box.changes(), box.apply()) == ([], None)
    with ancho.Sandbox() as box, pytest.raises(ancho.ReviewError, match="review=True"):
        box.changes()
