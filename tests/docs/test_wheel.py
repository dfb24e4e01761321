"""The wheel that the README says to install."""

import shutil
import subprocess
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.docs import ROOT

PARENTS = ("backend/", "cli/", "dashboard/", "migrations/", "worker/")


def test_the_wheel_holds_the_packages_files_and_nothing_else(tmp_path):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("it compares the wheel with what git lists")
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "gmooar/", *PARENTS]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = {
        name.split("/", 1)[1] if name.startswith(PARENTS) else name for name in listed if (ROOT / name).exists()
    }

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == expected and "gmooar/data/adult.data.gz" in held
    assert f"pip install {wheel.rpartition('/')[2]}" in (ROOT / "README.md").read_text()
