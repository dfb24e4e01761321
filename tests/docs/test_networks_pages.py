"""The pages about networks, run as printed."""

import json
import re
import sys

import pytest

from tests.support import tables
from tests.support.docs import ROOT, block, list_blocks, run


@pytest.mark.long
def test_a_loop_a_function_and_a_dataframe(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans[["id", "income", "debt", "sex", "approved"]].head(600)))
    loop, function, frame = run([sys.executable], block("docs/reference/networks.md", "python"), tmp_path).splitlines()
    weight, accuracy = map(float, loop.split())
    assert 3e-4 < weight < 1e-2 and 0.91 <= accuracy < 0.92
    assert (json.loads(function), frame in ("yes", "no")) == (pytest.approx([0.5, 0.5], abs=0.05), True)


@pytest.mark.long
def test_a_published_autoencoders_images(server):
    address, length = run([sys.executable], block("docs/how-to/show-outputs.md", "python", server)).splitlines()
    layout = server.client.preview_layout(address.rpartition("/")[2])
    assert [next(iter(each.views)) for each in layout.outputs] == ["image", "numbers"] and "'value'" in length


def test_the_trainers_five_lines_are_those_of_the_examples():
    """The examples themselves run in tests/library/integrations."""
    diffs = [code for _, code in list_blocks("docs/how-to/trainers.md")]
    for diff, name in zip(diffs, ("with_lightning.py", "with_trainer.py"), strict=True):
        numbered = re.findall(r"^ *(.*)  # \d", (ROOT / "examples" / name).read_text(), re.MULTILINE)
        assert re.findall(r"^\+ *(.*)", diff, re.MULTILINE) == numbered and len(numbered) == 5
