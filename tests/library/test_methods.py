"""GMOOAR's own promises, and the training loop's."""

import pytest
import torch

import gmooar
from gmooar.core.muon import Muon, orthogonalize
from gmooar.errors import InputError, TrainingError
from gmooar.methods.reseeding import swap_crowded_vector
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.tables import trained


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
    trainer = Trainer(prepare_run(RunSpec(problem={"kind": "dtlz2"}, training={"steps": 240})))
    snapshots = []
    for snapshot in trainer:
        snapshots.append(snapshot)
        if snapshot.seq == 78:
            trainer.method.network.base_model.head.bias.data += 5
    model = build_model(trainer)
    (kept,) = [snapshot for snapshot in snapshots if snapshot.step == model.summary.best_step]
    assert kept.seq <= 78
    assert model.front().hypervolume == pytest.approx(max(s.hypervolume for s in snapshots), rel=0.0021)
    assert [point.preference for point in model.front().points] == kept.vectors


def test_a_loss_that_turns_nan_stops_training_with_advice():
    with pytest.raises(TrainingError, match=r"NaN.*learning_rate"):
        trained({"problem": {"kind": "dtlz2"}, "training": {"learning_rate": 1e30}})


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_training_goes_on_while_many_objectives_are_beyond_the_reference_point(preset):
    spec = {"problem": {"kind": "scaled-dtlz2", "objectives": 15}, "method": {"kind": "gmooar-hv"}, "preset": preset}
    reference = [0.2] * 8 + [2] * 7  # no objective can fall below 0.3
    _, snapshots = trained(spec | {"solutions": 4, "reference_point": reference, "training": {"steps": 30}})
    assert (snapshots[-1].step, snapshots[-1].hypervolume) == (30, 0)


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
    result = swap_crowded_vector(points, points, candidates, candidates, crowded=0.5)
    assert ([0.6, 0.4] in result.double().round(decimals=3).tolist()) == moved
    assert (result != points).any(dim=1).sum() == moved


def test_a_newer_or_broken_model_folder_is_refused(fair_model, tmp_path):
    fair_model.save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="does not hold a whole saved model"):
        gmooar.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="upgrade gmooar"):
        gmooar.load(tmp_path)


@pytest.mark.parametrize("shape", [(10, 25), (50, 20)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 5, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalize(matrix) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.25


def test_muon_follows_torchs_own_on_a_matrix():
    ours, theirs = (torch.nn.Parameter(torch.ones(8, 16)) for _ in range(2))
    optimisers = Muon([ours], 0.1, 0.9), torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1, momentum=0.9)
    optimisers[0].param_groups[0]["lr"] = 0.1
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(8, 16)
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - 1).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)
