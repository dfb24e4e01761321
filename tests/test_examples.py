"""The examples, run as they are."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parents[1] / "examples"


def pairs(name, folder, *flags):
    """The first two numbers of each line that it prints."""
    printed = subprocess.check_output([sys.executable, EXAMPLES / name, *flags], cwd=folder, text=True, timeout=600)
    return [[float(number) for number in re.findall(r"\d+\.\d+", line)] for line in printed.splitlines()]


def test_autoencoder(tmp_path):
    sharpest, *_, shortest = pairs("autoencoder.py", tmp_path)
    assert sharpest[0] < 0.8 * shortest[0] and shortest[1] < 0.1 * sharpest[1]


def test_pretrained(tmp_path):
    assert max(digit for digit, _ in pairs("pretrained.py", tmp_path, "--offline")) < 1.5  # chance is 2.3


def test_beam(tmp_path):
    """By Lagrange, the lightest beam that sags 5 mm has heights in proportion to the fourth root of leverage."""
    ((mass, sag, *_),) = pairs("beam.py", tmp_path)
    roots = sum((0.4**3 * (k**3 - (k - 1) ** 3) / 3) ** 0.25 for k in range(1, 6))
    lightest = 7850 * 0.4 * 0.05 * roots * (5000 * 12 * roots / (200e9 * 0.05 * 0.005)) ** (1 / 3)
    assert sag <= 5 and mass == pytest.approx(lightest, rel=0.03)
