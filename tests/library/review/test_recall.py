"""One class's recall and the worst class's, on a plain table."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.metrics import recall_score

from gmooar.errors import InputError
from gmooar.schema.run import RunSpec
from gmooar.tabular.analysis.bounds import LeastRate
from gmooar.tabular.analysis.intervals import compute_least_rate_interval
from tests.support import tables
from tests.support.rules import all_tables_large
from tests.support.tiers import long

WORST = {"name": "worst", "type": "worst_class", "of": "grade"}


@pytest.fixture(scope="module")
def frame(loans):
    """With one class rare, so that the most accurate model neglects it."""
    rare = sorted(loans.grade.unique())[1]
    kept = loans[(loans.grade != rare) | (np.arange(len(loans)) % 4 == 0)]
    return kept.assign(weight=1 + kept.age / 40), rare


@pytest.fixture(scope="module", params=[long(None), "weight"])
def trained(frame, request):
    rows, rare = frame
    objectives = [tables.GRADE, {"name": "rare", "type": "recall", "of": "grade", "label": rare.swapcase()}, WORST]
    spec = {"problem": tables.problem(objectives, weights=request.param), "training": {"steps": 200}}
    with all_tables_large():
        return tables.trained(spec, tables.table_of(rows))[0], request.param


def test_the_figures_are_scikit_learns_in_evidence_and_in_an_audit(frame, trained):
    (rows, rare), (model, weights) = frame, trained
    found = model.evidence([2, 1, 1], examples=10_000)
    later = rows[:500]
    cases = [
        ({k: v.value for k, v in found.headline.items()}, [e.cells for e in found.examples]),
        (model.audit(later, [2, 1, 1]).measures, tables.rows_of(later)),
    ]
    for figures, cells in cases:
        truth, weight = (np.array([row.get(name, 1) for row in cells]) for name in ("grade", weights))
        said = np.array([each["grade"]["label"] for each in model.predict(cells, preference=[2, 1, 1])])
        by_class = recall_score(truth, said, average=None, sample_weight=weight)
        others = recall_score(truth, said, labels=sorted({*truth} - {rare}), average="micro", sample_weight=weight)
        wanted = {"rare.recall": by_class[1], "rare.miss_rate": 1 - by_class[1], "rare.others_recall": others}
        wanted |= {"worst.recall": by_class.min(), "worst.mean_recall": by_class.mean()}
        assert {key: figures[key] for key in wanted} == pytest.approx(wanted, rel=2e-5)
    assert all(each.low <= each.value <= each.high for each in found.headline.values())


def test_an_audit_cannot_tell_the_worst_class_without_every_class(frame, trained):
    rows, rare = frame
    audit = trained[0].audit(rows[rows.grade != rare], [1, 0, 0], {"at_least": {"worst.recall": 0.3}})
    assert audit.holds is None and any(f"no audited rows of {rare!r}" in said for said in audit.warnings)


def test_each_objective_is_bought_with_accuracy_and_can_be_guaranteed(trained):
    model, _ = trained
    accurate, rare, even = (model.evaluate(corner, "test").metrics for corner in np.eye(3).tolist())
    assert rare["rare.recall"] > accurate["rare.recall"] + 0.3
    assert even["worst.recall"] > (accurate["worst.recall"] + accurate["worst.mean_recall"]) / 2
    assert accurate["grade.accuracy"] > max(rare["grade.accuracy"], even["grade.accuracy"])
    for key in ("rare.recall", "worst.recall"):
        chosen = model.select(maximize="grade.accuracy", at_least={key: 0.15}, confidence=0.9)
        assert chosen.feasible and 0.15 <= chosen.bounds[key] < chosen.point.metrics[key]


@pytest.mark.parametrize("rates", [[0.8] * 10, [0.5, *[0.9] * 9]])
def test_the_worst_recalls_interval_covers_it(rates):
    drawn = np.random.default_rng(0).binomial(40, rates, (300, 1, 10))
    intervals = [compute_least_rate_interval(LeastRate(hits, np.full(10, 40))) for hits in drawn]
    assert np.mean([each.low <= min(rates) <= each.high for each in intervals]) >= 0.95
    assert np.mean([each.high - each.low for each in intervals]) < 0.45


def test_it_needs_a_classification_and_one_of_its_classes(loans_table):
    with pytest.raises(ValidationError, match="not a classification"):
        RunSpec(problem=tables.problem([tables.AMOUNT, WORST | {"of": "amount"}]))
    with pytest.raises(InputError, match="never holds 'Z'"):
        RunSpec(problem=tables.problem([tables.GRADE, WORST | {"type": "recall", "label": "Z"}])).fill_defaults(
            loans_table
        )
