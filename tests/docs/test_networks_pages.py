"""The pages about networks, run as printed."""

import re
import sys

import pytest

from tests.support.docs import ROOT, block, list_blocks, run


def run_for_numbers(code, folder):
    """The numbers in each line that the code prints."""
    lines = run([sys.executable], code, folder).splitlines()
    return [[float(number) for number in re.findall(r"\b\d+(?:\.\d+)?", line)] for line in lines]


@pytest.mark.long
def test_the_tutorial_ships_a_sparse_and_accurate_classifier(tmp_path):
    count_active = "\nprint(*(int(evaluate(each)['active']) for each in (model.freeze([1, 0]), shipped, sparser)))"
    printed = run_for_numbers(block("docs/tutorials/network.md", "python") + count_active, tmp_path)
    (weight, chosen), (refined,), (shipped,), (densest, active, sparser) = printed[-4:]
    assert 5e-4 < weight <= 1e-2 and 0.95 <= chosen < 0.97
    assert shipped == refined > 0.92
    assert max(active, sparser) < 0.75 * densest


@pytest.mark.long
def test_a_codec_meets_each_budget_and_its_exported_slider_changes_the_rate(tmp_path):
    *levels, (fewest_bits,), (most_bits,) = run_for_numbers(block("docs/how-to/compression.md", "python"), tmp_path)
    (low, _, _), (middle, _, _), (high, _, _) = levels
    assert low <= 0.3 < middle <= 0.6 < high <= 0.9
    psnrs = [psnr for _, psnr, _ in levels]
    assert psnrs[0] + 1 < psnrs[1] < psnrs[2] - 1 and psnrs[0] > 14  # the mean image has 11 dB
    assert most_bits > 2 * fewest_bits and (tmp_path / "codec.pt").exists()


@pytest.mark.long
def test_a_student_pays_in_accuracy_for_agreeing_with_its_teacher(tmp_path):
    printed = run_for_numbers(block("docs/how-to/distillation.md", "python"), tmp_path)
    agreements, accuracies = zip(*printed, strict=True)
    assert all(agreement >= floor for agreement, floor in zip(agreements, (0.75, 0.85, 0.9), strict=True))
    assert accuracies[0] > 0.88 and accuracies[0] - 0.03 > accuracies[2] > 0.75
    assert (tmp_path / "student.pt").exists()


@pytest.mark.long
def test_obeying_a_rough_equation_costs_fit_to_the_data(tmp_path):
    best, strict = run_for_numbers(block("docs/how-to/physics-loss.md", "python"), tmp_path)
    assert best[0] < 0.003 and 1.5 * best[0] < strict[0] < 0.02  # the temperature's variance is 0.05
    assert strict[1] <= 0.005 < best[1] and best[2] < strict[2]
    assert (tmp_path / "temperature.pt").exists()


@pytest.mark.long
def test_fit_comes_near_the_least_error_that_a_limit_on_size_allows(tmp_path):
    """The target's mean size is 1.38 and its variance 3, so shrinking it to a size of 1 leaves an error of 0.23."""
    ((error, size),) = run_for_numbers(block("docs/reference/fit.md", "python"), tmp_path)
    assert size <= 1 and 0.15 < error < 0.35


@pytest.mark.long
def test_a_functions_chosen_design_is_the_known_optimum(tmp_path):
    (design,) = run_for_numbers(block("docs/reference/functions.md", "python"), tmp_path)
    assert design == pytest.approx([0.5, 0.5], abs=0.05)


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
