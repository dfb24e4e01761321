"""The Python reference, which is generated from the docstrings."""

import pytest

import gmooar
from docs.python_reference import FOLDER, Reference


@pytest.fixture(scope="module")
def reference():
    return Reference()


def test_the_pages_are_up_to_date(reference):
    stored = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    assert stored == reference.pages, "run `python -m docs.python_reference`"


def test_everything_public_is_described(reference):
    assert reference.undescribed == []


def test_each_export_and_each_method_of_the_client_has_a_heading(reference):
    text = "".join(reference.pages.values())
    methods = [f"Client.{name}" for name in dir(gmooar.Client) if not name.startswith("_")]
    assert [name for name in [*gmooar.__all__, *methods] if f"# `{name}`\n" not in text] == []
