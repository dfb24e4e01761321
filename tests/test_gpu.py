"""What `make gpu-check` runs. With no GPU, the same tests run on the CPU, for one method.

A test skips, by name, what the interpreter lacks, so only training's own packages are imported up here.
"""

import contextlib
import shutil

import pytest
import torch

from gmooar.registry import METHODS
from gmooar.training.building import build_model
from tests.support import kinds, packages
from tests.support.kinds import KINDS

GPUS = torch.cuda.device_count()
DEVICE = "cuda" if GPUS else "cpu"
ONLY_GMOOAR = ["fine-tuned encoder", "language model"]
NEVER_WAITING = ["test function", "table", "pairs of images"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with kinds.inside(folder := kinds.write_files(tmp_path_factory.mktemp("kinds"))):
        yield folder


def require(*modules):
    if missing := packages.list_missing(modules):
        pytest.skip(f"needs {missing}")


def trainer_for(kind, method="gmooar-u", steps=60, checkpoint=None, **training):
    require(*packages.BY_KIND[kind], *packages.BY_METHOD.get(method, []))
    spec = {"method": {"kind": method}, "device": DEVICE, "solutions": 4, "training": {"steps": steps, **training}}
    spec |= {"reference_point": [3, 3]} if kind == "pairs of images" else {}
    return kinds.trainer_for(kind, checkpoint, **spec)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (kind, method)
        for kind in KINDS
        for method in (METHODS.built_in if GPUS else ["gmooar-hv"])
        if kind not in ONLY_GMOOAR or method.startswith("gmooar")
    ],
)
@pytest.mark.long
def test_a_run_learns_resumes_and_opens_on_a_cpu(files, tmp_path, kind, method):
    broken = trainer_for(kind, method)
    snapshots = iter(broken)
    first, _ = next(snapshots), next(snapshots)
    resumed = trainer_for(kind, method, checkpoint=broken.checkpoint())
    assert max(snapshot.hypervolume for snapshot in resumed) > first.hypervolume
    build_model(resumed).save(tmp_path, include_data=True)
    model = kinds.loaded(kind, tmp_path)
    point, bfloat16 = model.front().points[0], GPUS and kind == "language model"
    again = model.evaluate(point.preference, rows=10**6).objectives
    assert again == pytest.approx(point.objectives, abs=0.01, rel=0.05 if bfloat16 else 1e-6)
    assert (model.summary.device != "CPU") == bool(GPUS)


@contextlib.contextmanager
def refusing_to_wait():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


ON_A_GPU = pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU to wait for; a simulated one is tested elsewhere")


@pytest.mark.parametrize("guard", [contextlib.nullcontext, pytest.param(refusing_to_wait, marks=ON_A_GPU)])
@pytest.mark.parametrize("kind", NEVER_WAITING)
@pytest.mark.parametrize("method", ["gmooar-u", "gmooar-hv"] if GPUS else ["gmooar-hv"])
def test_a_step_moves_the_vectors(files, kind, method, guard):
    trainer = trainer_for(kind, method, steps=2000)
    batch = next(trainer.problem.iterate_batches(trainer.spec.training.batch_size, 0, trainer.device, 0))
    for step in range(800, 810):
        trainer.method.step(batch, step)
    before = trainer.method.vectors.detach().clone()
    with guard():
        trainer.method.step(batch, 1600)
    assert not torch.equal(trainer.method.vectors, before)


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        *((kind, "mixed_precision") for kind in ("table", "pairs of images", "own network")),
        *((kind, "compile") for kind in ("pairs of images", "own network")[: 2 if GPUS else 1]),
    ],
)
@pytest.mark.long
def test_an_accelerated_run_ends_near_the_plain_one(files, kind, option):
    if option == "compile" and not shutil.which("g++"):
        pytest.skip("needs g++")
    size = {"batch_size": 120} if kind == "pairs of images" else {}
    plain, fast = (list(trainer_for(kind, **size, **{option: on}))[-1] for on in (False, True))
    assert fast.hypervolume == pytest.approx(plain.hypervolume, rel=0.05)
    assert fast.objectives != plain.objectives  # or the option did nothing


@pytest.mark.long
def test_an_encoder_learns_in_mixed_precision(files):
    """So short a run of it ends by chance, so its first gradients are compared."""

    def gradient(on):
        trainer = trainer_for("fine-tuned encoder", mixed_precision=on)
        trainer.method.step(next(trainer.problem.iterate_batches(32, 0, trainer.device, 0)), 0)
        updates = trainer.method.network.updates.parameters()
        return torch.cat([weight.grad.flatten() for weight in updates if weight.grad is not None])

    plain, fast = gradient(False), gradient(True)
    assert 0 < (fast - plain).norm() < 0.1 * plain.norm()


@pytest.mark.long
def test_a_worker_trains_on_the_device(request):
    require(*packages.SERVICE)
    server = request.getfixturevalue("server")
    run = server.client.submit({"problem": KINDS["pairs of images"](), "device": DEVICE, "training": {"steps": 40}})
    assert (ended := run.wait(300)).status == "succeeded", ended.error
    assert (server.client.summary(run.id).device != "CPU") == bool(GPUS)


if GPUS > 1:  # on the CPU, both test_processes.py do the same

    def test_two_gpus_train_as_one(files):
        require(*packages.PRETRAINED, *packages.SERVICE)
        from tests.support import shared_fits

        names = ["table", "fair decision", "network", "pairs of images", "fine-tuning", "language model"]
        shared_fits.launched(files, [*names, "mixed precision", "dropout and batch norm"], "cuda")
        for name in (*names, "mixed precision", "dropout and batch norm"):
            first, second = shared_fits.of_each_process(files, name)
            torch.testing.assert_close(first.weights, second.weights, atol=0, rtol=0)
            assert (first.summary.processes, first.summary.device != "CPU") == (2, True)
            if name in names:  # a GPU's kernels, and so its rounding, depend on the batch's size
                ours, one = (each.snapshots[-1] for each in (first, shared_fits.fitted(files, name, "cuda")))
                torch.testing.assert_close(
                    torch.tensor(ours.objectives), torch.tensor(one.objectives), atol=0.02, rtol=0.05
                )

    def test_a_worker_shares_a_run_between_two_gpus(tmp_path):
        require(*packages.SERVICE)
        from tests.support.server import Server, Worker

        spec = {"problem": KINDS["pairs of images"](), "device": "cuda", "training": {"steps": 40, "processes": 2}}
        with Server(tmp_path, "--workers", "0") as server, Worker(tmp_path, device="cuda:0,cuda:1"):
            run = server.client.submit(spec).wait(300)
            assert run.status == "succeeded", run.error
            assert server.client.summary(run.id).processes == 2
