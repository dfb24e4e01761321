import pytest

from tests.release import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_released_is_removed_or_changed(current):
    assert sorted(surface.recorded() - current) == []


def test_whatever_is_new_is_recorded_on_purpose(current):
    assert sorted(current - surface.recorded()) == [], "to keep these for good: python -m tests.release.surface"
