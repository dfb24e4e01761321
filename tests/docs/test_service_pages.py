"""The pages about the service, run as printed."""

import json
import sys

import pytest

from gmooar.schema.run import RunSpec
from tests.support.docs import block, run


def test_the_references_spec_and_client(server):
    assert (
        RunSpec.model_validate_json(block("docs/reference/service.md", "json")).fill_defaults().training.steps == 1000
    )
    chosen = json.loads(run([sys.executable], block("docs/reference/service.md", "python", server)))
    assert chosen == pytest.approx([0.75**0.5, 0.5], abs=0.03)


def test_the_papers_sweep(server):
    assert len(server.client.sweep(json.loads(block("docs/paper.md", "json"))).runs) == 9
    for queued in server.client.runs(order="newest", limit=9).items:
        server.client.delete(queued.id)
