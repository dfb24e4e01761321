"""A network of your own trains, saves and freezes with only the packages that the manual lists."""

import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

pytestmark = pytest.mark.compatibility
MANUAL = Path(__file__).parents[3] / "docs/reference/networks.md"
PROGRAM = """
import sys

for name in sys.argv[1:]:
    sys.modules.setdefault(name, None)

import torch
from torch import nn
from torch.nn import functional

import gmooar


def make():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


def near(target):
    return lambda output, batch: functional.mse_loss(output, torch.full_like(output, target))


rows = torch.randn(64, 3)
for targets in ([0, 1], [0, 1, 2], [0, 1, 2, 3]):
    objectives = {f"near {target}": near(target) for target in targets}
    problem = gmooar.Problem(make, objectives, list(rows.split(16)), [rows])
    model = gmooar.fit(problem, steps=20, checkpoint=f"checkpoint {len(targets)}")
    choice = model.select(minimize="near 0").point.preference
    model.save(f"model {len(targets)}")
    loaded = gmooar.load(f"model {len(targets)}", problem)
    torch.testing.assert_close(loaded.freeze(choice)(rows), model.predict(rows, preference=choice))
"""


def add_with_requirements(name, found):
    if canonicalize_name(name) in found:
        return
    found.add(canonicalize_name(name))
    try:
        requirements = [Requirement(line) for line in requires(name) or []]
    except PackageNotFoundError:
        return
    for requirement in requirements:
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            add_with_requirements(requirement.name, found)


@pytest.mark.long
def test_fit_select_save_load_and_freeze_need_only_the_listed_packages(tmp_path):
    listed = re.search(r"pip install (torch .*)", MANUAL.read_text())[1].split()
    allowed = {"gmooar"}
    for name in listed:
        add_with_requirements(name, allowed)
    blocked = [
        module
        for module, owners in packages_distributions().items()
        if allowed.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"pandas", "scipy", "moocore", "psutil", "PIL", "onnx", "httpx", "plotly"} <= set(blocked)
    done = subprocess.run([sys.executable, "-c", PROGRAM, *blocked], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
