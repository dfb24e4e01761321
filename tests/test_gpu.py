"""What `make gpu-check` runs. With no GPU, the same tests run on the CPU, for one method."""

import contextlib

import pytest
import torch

import gmooar
from gmooar.spec.catalog import METHODS
from gmooar.spec.run import RunSpec
from gmooar.training import Trainer
from tests.support import tables
from tests.support.programs import program

pytestmark = pytest.mark.slow

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
PROBLEMS = {"function": {"kind": "maf1"}, "table": tables.problem(), "pictures": {"kind": "multi-digits"}}


def trainer_for(table, problem, method="gmooar-u", steps=60, checkpoint=None, **training):
    spec = {"problem": PROBLEMS[problem], "method": {"kind": method}, "device": DEVICE, "solutions": 4}
    spec |= {"reference_point": [3, 3]} if problem == "pictures" else {}
    return Trainer(
        RunSpec(**spec, training={"steps": steps, **training}),
        table if problem == "table" else None,
        checkpoint=checkpoint,
    )


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("method", list(METHODS) if GPU else ["gmooar-hv"])
def test_a_run_learns_resumes_and_opens_on_a_cpu(loans_table, tmp_path, problem, method):
    broken = trainer_for(loans_table, problem, method)
    snapshots = iter(broken)
    first, _ = next(snapshots), next(snapshots)
    resumed = trainer_for(loans_table, problem, method, checkpoint=broken.checkpoint())
    assert max(snapshot.hypervolume for snapshot in resumed) > first.hypervolume
    resumed.model().save(tmp_path)
    model = gmooar.load(tmp_path)
    point = model.front().points[0]
    assert model.evaluate(point.preference, rows=10**6).objectives == pytest.approx(point.objectives, abs=0.01)
    assert (model.summary.device != "CPU") == GPU


@contextlib.contextmanager
def refusing_to_wait():
    if GPU:
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if GPU:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("method", ["gmooar-u", "gmooar-hv"] if GPU else ["gmooar-hv"])
def test_a_step_moves_the_vectors_with_no_wait(loans_table, problem, method):
    trainer = trainer_for(loans_table, problem, method, steps=2000)
    batch = next(trainer.problem.batches(trainer.spec.training.batch_size, 0, trainer.device, 0))
    for step in range(800, 810):
        trainer.method.step(batch, step)
    before = trainer.method.vectors.detach().clone()
    with refusing_to_wait():
        trainer.method.step(batch, 1600)
    assert not torch.equal(trainer.method.vectors, before)


@pytest.mark.parametrize("option", ["mixed_precision", "compile"])
def test_an_accelerated_run_ends_near_the_plain_one(option):
    if option == "compile":
        program(["g++"], "g++")
    plain, fast = (list(trainer_for(None, "pictures", batch_size=120, **{option: on}))[-1] for on in (False, True))
    assert fast.hypervolume == pytest.approx(plain.hypervolume, rel=0.05)
    assert fast.objectives != plain.objectives  # or the option did nothing


def test_a_worker_trains_on_the_device(server):
    run = server.client.submit({"problem": PROBLEMS["pictures"], "device": DEVICE, "training": {"steps": 40}}).wait(300)
    assert run.status == "succeeded", run.error
    assert (server.client.summary(run.id).device != "CPU") == GPU
