"""The README and the pages about the service, run as printed."""

import json
import sys

import pytest

from gmooar.schema.run import RunSpec
from tests.support.docs import block, run


def test_the_readmes_curl_lines(server):
    answer = json.loads(run(["bash", "-e"], block("README.md", "bash", server)))
    assert answer["preference"] == [0.7, 0.3]
    assert answer["predictions"][0]["income"]["probabilities"].keys() == {"<=50K", ">50K"}


def test_the_references_spec_and_client(server):
    assert (
        RunSpec.model_validate_json(block("docs/reference/service.md", "json")).fill_defaults().training.steps == 1000
    )
    chosen = json.loads(run([sys.executable], block("docs/reference/service.md", "python", server)))
    assert chosen == pytest.approx([0.75**0.5, 0.5], abs=0.03)


def test_the_readmes_own_model(server):
    error, size = json.loads(run([sys.executable], block("README.md", "python", server)))
    # Shrinking a normal of variance 3 until its mean size is 1 costs at least 0.16, by soft thresholding.
    assert 0.8 < size <= 1 and 0.1 < error < 0.45
    assert server.client.runs(search="error against size").total == 1


def test_the_papers_sweep(server):
    assert len(server.client.sweep(json.loads(block("docs/paper.md", "json"))).runs) == 9
    for queued in server.client.runs(order="newest", limit=9).items:
        server.client.delete(queued.id)
