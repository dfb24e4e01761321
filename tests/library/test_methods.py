"""What every method promises, under each preset, on each kind of problem."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gmooar
from gmooar.errors import InputError, TrainingError
from gmooar.methods.reseeding import reseeded
from gmooar.spec.catalog import METHODS
from gmooar.spec.run import RunSpec
from gmooar.training import Trainer
from tests.support import tables
from tests.support.tables import trained

PROBLEMS = {"function": {"kind": "maf1"}, "table": tables.problem([tables.APPROVED, tables.BY_SEX, tables.AMOUNT])}


@pytest.fixture(scope="module", params=itertools.product(METHODS, ["default", "paper"], PROBLEMS), ids="-".join)
def case(request, loans_table):
    method, preset, problem = request.param
    spec = {"problem": PROBLEMS[problem], "method": {"kind": method}, "preset": preset, "solutions": 6}
    if preset == "paper" and method == "gmooar-u":
        spec["method"]["bandwidth"] = 100 if problem == "table" else 0.2
    spec["training"] = {"steps": 64}
    table = loans_table if problem == "table" else None
    return spec, table, *trained(spec, table)


def test_snapshots_are_finite_and_their_vectors_move_on_the_simplex(case):
    *_, snapshots = case
    assert [snapshot.seq for snapshot in snapshots] == list(range(65))
    assert (snapshots[0].step, snapshots[-1].progress) == (0, 1)
    vectors, objectives = (np.array([getattr(s, field) for s in snapshots]) for field in ("vectors", "objectives"))
    assert vectors.shape == objectives.shape == (65, 6, 3)
    assert np.isfinite(objectives).all()
    assert vectors.min() >= 0
    np.testing.assert_allclose(vectors.sum(axis=2), 1, atol=1e-12)
    assert np.abs(vectors[-1] - vectors[0]).max() > 0.01
    assert snapshots[-1].hypervolume > snapshots[0].hypervolume


def test_a_seed_fixes_the_run(case):
    spec, table, model, snapshots = case
    again, same_snapshots = trained(spec, table)
    assert (same_snapshots, again.front()) == (snapshots, model.front())


def test_a_saved_model_gives_each_solution_back_exactly(case, tmp_path):
    model = case[2]
    model.save(tmp_path)
    loaded = gmooar.load(tmp_path)
    for split in ("validation", "test"):
        assert [loaded.evaluate(p.preference, split) for p in model.front(split).points] == model.front(split).points


class HostReads(TorchDispatchMode):
    """Counts the operations that would make a GPU wait."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += operation in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)
        return operation(*args, **(kwargs or {}))


def test_a_step_reads_no_value_on_the_host(case):
    trainer = Trainer(RunSpec.model_validate(case[0]), case[1])
    batch = next(trainer.problem.batches(32, 0, trainer.device, 0))
    with HostReads() as reads:
        for step in range(26):
            loss = trainer.method.step(batch, step)
        loss.item()
    assert reads.count == 1


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_vector_learning_rate_of_zero_freezes_the_vectors(preset):
    spec = {"problem": {"kind": "maf1"}, "preset": preset, "training": {"steps": 120, "vector_learning_rate": 0}}
    _, snapshots = trained(spec)
    assert snapshots[-1].vectors == snapshots[0].vectors


def test_another_seed_gives_another_run():
    first, second = (
        trained({"problem": {"kind": "dtlz2"}, "seed": seed, "training": {"steps": 3}})[1] for seed in (0, 1)
    )
    assert first[-1].objectives != second[-1].objectives


def test_the_best_state_is_kept_with_its_own_vectors():
    trainer = Trainer(RunSpec(problem={"kind": "dtlz2"}, training={"steps": 240}))
    snapshots = []
    for snapshot in trainer:
        snapshots.append(snapshot)
        if snapshot.seq == 78:
            trainer.method.network.plain.head.bias.data += 5
    model = trainer.model()
    (kept,) = [snapshot for snapshot in snapshots if snapshot.step == model.summary.best_step]
    assert kept.seq <= 78
    assert model.front().hypervolume == pytest.approx(max(s.hypervolume for s in snapshots), rel=0.0021)
    assert [point.preference for point in model.front().points] == kept.vectors


def test_a_loss_that_turns_nan_stops_training_with_advice():
    with pytest.raises(TrainingError, match=r"NaN.*learning_rate"):
        trained({"problem": {"kind": "dtlz2"}, "training": {"learning_rate": 1e30}})


def test_a_hypervolume_that_json_could_not_hold_stops_training():
    with pytest.raises(TrainingError, match="reference_point"):
        trained({"problem": {"kind": "dtlz2", "objectives": 12}, "solutions": 2, "reference_point": [1e30] * 12})


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(InputError, match="device: no CUDA GPU"):
        trained({"problem": {"kind": "dtlz2"}, "device": "cuda"})


@pytest.mark.parametrize(("third", "moved"), [([0.01, 0.99], True), ([1.2, 0.1], True), ([0.45, 0.55], False)])
def test_only_a_crowded_or_dominated_vector_is_reseeded(third, moved):
    points = torch.tensor([[0.0, 1], [1, 0], third])
    candidates = torch.tensor([[0.1, 0.9], [0.6, 0.4]])
    result = reseeded(points, points, candidates, candidates)
    assert ([0.6, 0.4] in result.double().round(decimals=3).tolist()) == moved
    assert (result != points).any(dim=1).sum() == moved


def test_a_newer_or_broken_model_folder_is_refused(fair_model, tmp_path):
    fair_model.save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="does not hold a whole saved model"):
        gmooar.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade gmooar"):
        gmooar.load(tmp_path)
