"""Which variants of a test are in `make test`, and which only in `make test-all`."""

import pytest


def long(*values, **options):
    """One variant, for `parametrize`, that is left to the long tier."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


def long_except(variants, quick, unpack=False):
    """All of `variants`, for `parametrize`, with those that are not among `quick` left to the long tier.

    Pass `unpack` where each variant is a tuple of several arguments.
    """
    variants = list(variants)
    unknown = [each for each in quick if each not in variants]
    assert not unknown, f"{unknown} are no variants, so the quick tier would lack them"
    return [each if each in quick else long(*each) if unpack else long(each) for each in variants]
