"""Errors reach the caller whole, also from another process."""

import pickle

import pytest

from gmooar.errors import InputError, MissingDataError, WrongDataError


@pytest.mark.parametrize(
    "error",
    [
        InputError(("problem", "dataset"), "is empty", code="empty", fields=["rows"]),
        MissingDataError("select"),
        WrongDataError("other rows"),
    ],
)
def test_an_input_error_survives_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
