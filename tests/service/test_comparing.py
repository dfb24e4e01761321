"""Sweeps, comparisons and images over REST."""

import csv
import io

import moocore
import pytest

from gmooar import ApiError
from tests.support.server import QUICK, until


@pytest.fixture(scope="module")
def sweep(server):
    grid = {"methods": ["gmooar-u", "cosmos"], "seeds": [0, 1], "values": {"training.vector_learning_rate": [0, 0.05]}}
    sweep = server.client.sweep({"spec": QUICK | {"name": "=grid"}, **grid})
    until(lambda: not server.client.compare(sweep=sweep.id).unfinished, 240)
    return sweep


def test_a_sweep_is_its_grid_and_a_method_skips_settings_that_it_lacks(server, sweep):
    mixes = [(r.spec.method.kind, r.spec.training.vector_learning_rate, r.spec.seed) for r in sweep.runs]
    variants = [("gmooar-u", 0), ("gmooar-u", 0.05), ("cosmos", None)]
    assert mixes == [(*variant, seed) for seed in (0, 1) for variant in variants]
    assert server.client.runs(sweep=sweep.id).total == 6


def test_a_comparison_groups_seeds(server, sweep):
    comparison = server.client.compare(sweep=sweep.id)
    assert ([len(v.runs) for v in comparison.variants], comparison.swept) == (
        [2, 2, 2],
        ["training.vector_learning_rate"],
    )
    fronts = [[p.objectives for p in server.client.front(run.id, "test").points] for run in sweep.runs[::3]]
    expected = sum(moocore.hypervolume(front, ref=[2, 2]) for front in fronts) / 2
    assert comparison.variants[0].hypervolume.mean == pytest.approx(expected)
    table = server.http.get("/compare", params={"sweep": sweep.id, "format": "csv"}).content.decode("utf-8-sig")
    assert len(list(csv.DictReader(io.StringIO(table)))) == 3


def test_runs_whose_objectives_differ_are_not_compared(server, sweep, loans_run):
    with pytest.raises(ApiError, match="objectives") as refusal:
        server.client.compare([sweep.runs[0].id, loans_run.id])
    assert refusal.value.status == 422


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"seeds": list(range(300)), "methods": ["epo", "cosmos"]}, "600 runs, and the limit is 500"),
        ({"values": {"training.learning_rate": [0.1, -1]}}, "greater than 0"),
        ({"spec": {"problem": {"kind": "celeba"}}, "methods": ["cosmos", "phn-ls"]}, "too large"),
        ({"values": {"method.region": [{"min_angle": 60, "max_angle": 80}]}}, "45"),
    ],
)
def test_a_sweep_with_one_wrong_run_queues_none(server, grid, cause):
    before = server.client.runs().total
    with pytest.raises(ApiError, match=cause):
        server.client.sweep({"spec": QUICK} | grid)
    assert server.client.runs().total == before


@pytest.mark.long
def test_a_shown_image_gets_the_same_answer_when_it_is_sent_back(server, digits_run):
    shown = server.client.pictures(digits_run.id, [1, 2], count=3)
    answers = server.client.predict(
        digits_run.id, [{"image": image.image} for image in shown], preference=[1, 2]
    ).predictions
    for image, answer in zip(shown, answers, strict=True):
        for task, said in image.prediction.items():
            assert answer[task]["probabilities"] == pytest.approx(said["probabilities"], abs=0.02)
    with pytest.raises(ApiError, match=r"inputs\.0"):
        server.client.predict(digits_run.id, [{"image": "bm90IGEgcGljdHVyZQ=="}], preference=[1, 2])
