"""Whole runs on a simulated GPU, which computes what the CPU does, and refuses what a GPU would."""

import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import gmooar
from gmooar.function.test_functions import compute_cumulative_products
from gmooar.paper.datasets.celeba import CelebaProblem
from gmooar.paper.datasets.image_specs import CelebaSpec, MultiDigitsSpec
from gmooar.paper.datasets.pairs import PairsProblem
from gmooar.pareto.slider import Slider
from gmooar.runtime import devices
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.device_choice import choose_device
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import tables
from tests.support.faces import write_celeba
from tests.support.rules import all_tables_large, with_rule
from tests.support.simulated_gpu import simulated_gpu
from tests.support.tiers import long, long_except

PROBLEMS = {
    "function": {"kind": "maf1"},
    "many objectives": {"kind": "dtlz2", "objectives": 6},
    "table": tables.problem([tables.APPROVED, tables.GRADE, tables.BY_SEX, tables.AMOUNT]),
    "weighted table": tables.problem(
        [tables.APPROVED, tables.BY_SEX, tables.AMOUNT, tables.BY_SEX | {"name": "means", "of": "amount"}],
        weights="age",
    ),
    "pictures": {"kind": "multi-digits"},
}


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(MultiDigitsSpec, "pairs", {"train": 128, "validation": 8, "test": 8})
    with all_tables_large():
        yield


class Reader(nn.Module):
    def __init__(self, spare=1):
        super().__init__()
        self.recurrent, self.head = nn.LSTM(3, 8, num_layers=2, dropout=0.3, batch_first=True), nn.Linear(8, 4)
        self.spare = nn.Parameter(torch.zeros(spare), requires_grad=False)

    def forward(self, series):
        return self.head(self.recurrent(series)[0][:, -1])


def own(weights=None, objectives=2, model=Reader):
    random = torch.Generator().manual_seed(0)
    batches = [(torch.randn(16, 5, 3, generator=random), torch.randint(2, (16,), generator=random)) for _ in range(2)]
    losses = {"label": lambda output, batch: functional.cross_entropy(output[:, :2], batch[1], weights)}
    losses |= {f"near {k}": lambda output, _, k=k: (output - k).square().mean() for k in range(1, objectives)}
    return gmooar.Problem(model, losses, batches, batches)


def front(model):
    return torch.tensor([point.objectives for point in model.front().points])


def test_the_simulation_refuses_what_a_gpu_would():
    with simulated_gpu() as gpu:
        there = torch.ones(2, 5, 3, device="cuda", requires_grad=True)
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(RuntimeError, match="cudnn RNN"):
            Reader().cuda().eval()(there).sum().backward()
        gpu.waits.clear()
        there.cumprod(1).sum().item()
        assert gpu.waits == ["cumprod", "item"]
    with simulated_gpu("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(2, device="mps").double()


@pytest.mark.parametrize(
    ("problem", "method"),
    long_except(
        itertools.product(PROBLEMS, ["gmooar-u", "gmooar-hv"]),
        [("function", "gmooar-hv"), ("table", "gmooar-u")],
        unpack=True,
    ),
)
def test_no_step_waits_for_the_gpu(loans_table, problem, method):
    spec = RunSpec(problem=PROBLEMS[problem], method={"kind": method}, solutions=4, training={"steps": 2000})
    with simulated_gpu() as gpu:
        trainer = Trainer(prepare_run(spec, loans_table))
        batch = next(trainer.problem.iterate_batches(trainer.spec.training.batch_size, 0, trainer.device, 0))
        trainer.method.step(batch, 768)
        gpu.waits.clear()
        for step in (0, 800, 1600):
            trainer.method.step(batch, step)
    assert (trainer.device.type, gpu.waits) == ("cuda", [])


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        *(long("table", method) for method in ("gmooar-hv", "cosmos", "phn-epo", "epo", "moo-svgd")),
        long("weighted table", "gmooar-u"),
        ("function", "gmooar-u"),
        long("pictures", "gmooar-u"),
    ],
)
def test_a_run_on_the_gpu_resumes_and_ends_as_on_the_cpu(loans_table, problem, method):
    spec = RunSpec(problem=PROBLEMS[problem], method={"kind": method}, solutions=3, training={"steps": 3})
    with simulated_gpu():
        broken = Trainer(prepare_run(spec, loans_table))
        list(zip(range(2), broken, strict=False))
        resumed = Trainer(prepare_run(spec, loans_table, checkpoint=broken.checkpoint()))
        list(resumed)
        model = build_model(resumed)
    assert model.summary.device == "Simulated"
    torch.testing.assert_close(front(model), front(tables.trained(spec, loans_table)[0]), atol=1e-4, rtol=1e-4)


def test_a_slider_of_three_objectives_finds_its_levels_without_waiting():
    slider, position = Slider([None] * 3), torch.tensor([0.2, 0.5, 0.3])
    with simulated_gpu() as gpu:
        levels = slider.compute_levels(position.cuda())
    assert gpu.waits == ["cuda"]
    torch.testing.assert_close(levels, slider.compute_levels(position))


@given(st.integers(1, 41), st.integers(0, 99))
def test_running_products_on_a_gpu_are_cumprods(count, seed):
    factors = torch.randn(3, count, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    factors[0, seed % count] = 0
    expected = factors.requires_grad_().cumprod(1)
    with simulated_gpu():
        products = compute_cumulative_products(factors.cuda())
    slopes = [torch.autograd.grad(values.sum(), factors)[0] for values in (products, expected)]
    torch.testing.assert_close((products, slopes[0]), (expected, slopes[1]))


@pytest.mark.parametrize("kind", ["cuda", long("mps")])
def test_a_recurrent_network_whose_loss_holds_a_tensor_on_the_gpu(tmp_path, kind):
    weights, options = torch.tensor([1.0, 3.0]), {"steps": 12, "solutions": 3}
    expected = gmooar.fit(own(weights), **options)
    with simulated_gpu(kind):
        model = gmooar.fit(own(weights.to(kind)), **options)
        model.save(tmp_path)
        for held in (model, gmooar.load(tmp_path, own(weights.to(kind)))):
            assert held.evaluate([0.3, 0.7]).objectives == pytest.approx(expected.evaluate([0.3, 0.7]).objectives)
            assert held.predict(torch.zeros(1, 5, 3), preference=[1, 1]).is_cpu
        with pytest.raises(gmooar.InputError, match=f"holds tensors on {kind}"):
            gmooar.fit(own(weights.to(kind)), device="cpu")
    assert model.summary.device != "CPU"


def test_a_loss_that_holds_a_tensor_on_the_cpu_trains_there_and_says_so():
    with simulated_gpu(), pytest.warns(UserWarning, match="trains on the CPU.*same device"):
        assert gmooar.fit(own(torch.tensor([1.0, 3.0])), steps=2, solutions=2).summary.device == "CPU"


@pytest.mark.parametrize(
    ("method", "objectives"),
    [({"kind": "gmooar-hv"}, 4), long({"kind": "gmooar-u", "region": {"min_angle": 25, "max_angle": 75}}, 2)],
)
def test_auto_gives_apples_gpu_a_large_network_and_no_float64(method, objectives):
    with simulated_gpu("mps"):
        large = gmooar.fit(own(objectives=objectives, model=lambda: Reader(10**6)), method, steps=8, solutions=3)
        small = [
            Trainer(prepare_run(RunSpec(problem={"kind": "dtlz2"}))).device.type,
            gmooar.fit(own(), steps=1).summary.device,
        ]
    assert (large.summary.device, small) == ("MPS", ["cpu", "CPU"])


@pytest.mark.long
def test_faces_go_to_apples_gpu_and_images_are_scored_with_no_float64_there(tmp_path, monkeypatch):
    write_celeba(tmp_path, 2, 2, 2)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    faces = CelebaProblem.from_spec(CelebaSpec(), None)
    for member in ("runs_well_on", "scoring_device"):  # the same code, on a far smaller network
        monkeypatch.setattr(PairsProblem, member, getattr(CelebaProblem, member), raising=False)
    spec = RunSpec(problem=PROBLEMS["pictures"], solutions=2, training={"steps": 2})
    with simulated_gpu("mps"), with_rule({"scoring": {"snapshots": [4, 80], "curve_points": 0}}):
        assert choose_device("auto", faces) == devices.MPS
        assert tables.trained(spec)[0].summary.device == "MPS"
        assert Trainer(prepare_run(spec, cpu_only=True)).device == devices.CPU


def test_a_driver_that_is_too_old_leaves_auto_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", mock.Mock(side_effect=RuntimeError("driver is too old")))
    with pytest.warns(UserWarning, match="driver is too old"):
        assert Trainer(prepare_run(RunSpec(problem={"kind": "dtlz2"}))).device.type == "cpu"
    with pytest.raises(gmooar.TrainingError, match="driver is too old"):
        Trainer(prepare_run(RunSpec(problem={"kind": "dtlz2"}, device="cuda")))


def test_a_step_that_cannot_fit_the_gpu_is_refused_before_it_is_tried():
    spec = RunSpec(problem={"kind": "adult", "protocol": "paper"}, solutions=200, training={"batch_size": 65_536})
    with simulated_gpu(memory=2e9), pytest.raises(gmooar.InputError, match=r"at least 4.4 GB.*has 2.0 GB"):
        Trainer(prepare_run(spec))
