import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmooar.schema.defaults import DataFacts
from gmooar.schema.description import format_significant
from gmooar.schema.preference import format_preference, normalize_preference, parse_preference
from gmooar.schema.run import RunSpec
from gmooar.tabular.defaults import choose_table_defaults


def checked(**spec):
    return RunSpec.model_validate(spec).fill_defaults()


def test_defaults_are_filled_in_and_survive_json():
    spec = checked(problem={"kind": "maf1"})
    assert (spec.solutions, spec.reference_point, spec.method.kind) == (36, [2, 2, 2], "gmooar-u")
    assert RunSpec.model_validate_json(spec.model_dump_json()).fill_defaults() == spec


def test_the_paper_preset_has_the_published_settings():
    spec = checked(problem={"kind": "dtlz2"}, preset="paper")
    assert (spec.method.penalty, spec.method.kernel, spec.method.bandwidth) == (5, "gaussian", 0.02)
    assert (spec.training.steps, spec.training.learning_rate, spec.training.vector_learning_rate) == (5000, 0.01, 0.005)


def test_steps_replace_the_default_epochs_and_zero_is_not_unset():
    training = checked(problem={"kind": "adult"}, training={"steps": 7, "vector_learning_rate": 0}).training
    assert (training.steps, training.epochs, training.vector_learning_rate) == (7, None, 0)


@pytest.mark.parametrize("rows", [300, 3_000, 50_000, 1_000_000])
@pytest.mark.parametrize(("fair_decision", "fewest", "most"), [(False, 300, 3000), (True, 60, 1500)])
def test_a_table_of_any_size_gets_enough_steps_and_no_more_than_it_needs(rows, fair_decision, fewest, most):
    run, facts = checked(problem={"kind": "adult"}), DataFacts(0.7 * rows, objectives=2)
    training = choose_table_defaults(run, facts, run.problem.as_table(), fair_decision).spec.training
    assert fewest <= training.epochs * 0.7 * rows / training.batch_size <= most


@given(st.lists(st.floats(0, 1e308), min_size=2, max_size=6).filter(any))
def test_a_normalised_preference_sums_to_one_and_comes_back_bit_for_bit(weights):
    names = ["f"] * len(weights)
    once = normalize_preference(weights, names)
    assert sum(once) == pytest.approx(1)
    assert normalize_preference(parse_preference(format_preference(once)), names) == once


def test_compiling_is_refused_where_a_pass_is_differentiated_twice():
    with pytest.raises(ValueError, match="only for GMOOAR on images"):
        checked(problem={"kind": "dtlz2"}, training={"compile": True})


def test_three_significant_digits():
    values = [0, 0.012345, 3, 85.97, 99.96, 12345]
    assert [format_significant(value) for value in values] == ["0", "0.0123", "3.00", "86.0", "100", "12,300"]


def test_the_api_and_the_command_start_without_torch():
    code = "import sys, gmooar, gmooar_cli.server, gmooar_worker.app; gmooar.Client; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
