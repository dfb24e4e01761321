"""The exported slider, in ONNX Runtime and in a process that has no torch."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import gmooar
from gmooar.core.onnx_capture import Capture, NoGraphError
from tests.support.architectures import APART, ARCHITECTURES, called

RUN_WITHOUT_TORCH = """
import sys

sys.modules["torch"] = sys.modules["gmooar"] = None
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("slider.onnx")
images, preferences = np.load("images.npy"), np.load("preferences.npy")
np.save("outputs.npy", [session.run(None, {"images": images, "preference": each})[0] for each in preferences])
"""
IMAGES = torch.randn(32, 1, 6, 6, generator=torch.Generator().manual_seed(0))


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Flatten(), nn.Linear(64, 2))

    def forward(self, images):
        return self.layers(images)


def make_losses(count):
    return lambda output, batch: {f"near {at}": (output - at).square().mean() for at in range(count)}


def train_in_a_loop(weights):
    torch.manual_seed(0)
    net, losses = gmooar.condition(Small(), weights, solutions=3), make_losses(len(weights))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(40):
        net.sample_preference()
        optimizer.zero_grad()
        net.scalarize(losses(net(IMAGES), None)).backward()
        optimizer.step()
    return net.to_model(lambda module: losses(module(IMAGES), None), example=IMAGES[:4])


def fit(**options):
    return gmooar.fit(gmooar.Problem(Small, make_losses(2), [IMAGES], [IMAGES]), steps=40, solutions=3, **options)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: train_in_a_loop({"near 0": 1, "near 1": (0.1, 10)}), id="a loop"),
        pytest.param(lambda: train_in_a_loop(["near 0", "near 1", "near 2"]), id="three", marks=pytest.mark.long),
        pytest.param(fit, id="fit", marks=pytest.mark.long),
        pytest.param(lambda: fit(conditioning="film"), id="film", marks=pytest.mark.long),
    ],
)
def test_the_slider_matches_predict_at_ten_preferences_without_torch(make, tmp_path):
    model = make()
    exported = model.export(slider=True)
    random = np.random.default_rng(1)
    images = random.normal(size=(7, 1, 6, 6)).astype(np.float32)
    preferences = 3 * random.dirichlet([1] * model.problem.objectives, 10).astype(np.float32)
    (tmp_path / "slider.onnx").write_bytes(exported)
    np.save(tmp_path / "images.npy", images)
    np.save(tmp_path / "preferences.npy", preferences)
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_TORCH], cwd=tmp_path, check=True)

    expected = np.stack([model.predict(images, preference=each.tolist()).numpy() for each in preferences])
    assert np.ptp(expected, axis=0).max() > 0.05
    np.testing.assert_allclose(np.load(tmp_path / "outputs.npy"), expected, rtol=0, atol=1e-4)
    metadata = {each.key: json.loads(each.value) for each in onnx.load_from_string(exported).metadata_props}
    assert [point["weights"] for point in metadata["points"]] == [point.weights for point in model.summary.curve]
    assert metadata["limits"] == []
    for arguments in ({}, {"preference": [1] * model.problem.objectives, "slider": True}):
        with pytest.raises(gmooar.InputError, match="either a preference, or `slider=True`"):
            model.export(**arguments)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The export", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["LSTM", "torch's transformer", "tied autoencoder", "weight norm by hook"])
def test_other_architectures_leave_with_their_slider(name):
    make, inputs = ARCHITECTURES[name]
    net = gmooar.condition(make(), {"up": 1, "down": (0.1, 10)}, solutions=2)
    optimizer = torch.optim.Adam(net.parameters(), 0.02)

    def compute_losses(module):
        return {key: loss(module(inputs), None) for key, loss in APART.items()}

    for _ in range(10):
        net.sample_preference()
        optimizer.zero_grad()
        net.scalarize(compute_losses(net)).backward()
        optimizer.step()
    model = net.to_model(compute_losses)
    session, slider = onnxruntime.InferenceSession(model.export(slider=True)), model.slider()
    for preference in ([0.9, 0.1], [0.23, 0.77]):
        net.eval().set_preference(preference)
        feeds = {session.get_inputs()[0].name: inputs.numpy(), "preference": np.array(preference, np.float32)}
        np.testing.assert_allclose(session.run(None, feeds)[0], called(net, inputs), rtol=0, atol=1e-4)
        torch.testing.assert_close(slider(inputs, preference=preference), called(net, inputs))


class ExportsOtherwise(nn.Module):
    """It rounds, but its graph is that of `exported`."""

    def __init__(self, exported):
        super().__init__()
        self.exported = exported

    def forward(self, x):
        return (self.exported(x) if torch.jit.is_tracing() else x.round(),)


def capture_graph(module, x):
    capture = Capture(module, [({"x": x}, {"y": module(x)[0]})], {"y": "y"})
    return capture.export_verified_graph(shapes_may_be_fixed=False, tracing_first=True).graph


@pytest.fixture
def tracing_alone(monkeypatch):
    monkeypatch.setattr(Capture, "_export_with_dynamo", Capture._export_by_tracing)


@pytest.mark.filterwarnings("ignore:The export was traced")
def test_a_slider_that_only_tracing_can_export_follows_the_preference(tracing_alone):
    module = nn.Sequential(nn.Linear(8, 300), nn.BatchNorm1d(300), nn.Linear(300, 300), nn.Linear(300, 2))
    net, rows = gmooar.condition(module, {"up": 1, "down": (0.1, 10)}, solutions=2), torch.randn(4, 8)
    for weight in net.offsets.parameters():
        nn.init.normal_(weight, std=0.05)
    net.set_preference([0.3, 0.7])
    net.scalarize({key: loss(net(rows), None) for key, loss in APART.items()})
    model = net.to_model(lambda module: {key: loss(module(rows), None) for key, loss in APART.items()})
    session = onnxruntime.InferenceSession(model.export(slider=True))
    found = session.run(None, {"input": rows.numpy(), "preference": np.array([0.3, 0.7], np.float32)})[0]
    np.testing.assert_allclose(found, called(net.eval(), rows), rtol=0, atol=1e-4)


ROUNDED = torch.tensor([[0.2], [2.5], [3.4995], [7.1]])


def test_a_tie_that_the_graph_rounds_the_other_way_passes_the_check(tracing_alone):
    graph = capture_graph(ExportsOtherwise(lambda x: (x + 0.5).floor()), ROUNDED)
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": ROUNDED.numpy()})[0]
    assert found[1] == 3 and ROUNDED.round()[1] == 2


@pytest.mark.parametrize(
    ("exported", "error"),
    [
        (lambda x: x.round() + 0.002 * (x > 7), "0.002"),
        (lambda x: (x + 0.501).floor(), "1"),  # near a step, and not on it
        (lambda x: x.round() + 2 * (x == 2.5), "2"),  # on a step, and beyond its other side
    ],
)
def test_one_wrong_row_fails_the_check(tracing_alone, exported, error):
    with pytest.raises(NoGraphError, match=f"off by {error}$"):
        capture_graph(ExportsOtherwise(exported), ROUNDED)


def test_a_likelihood_far_in_the_tail_is_exported_exactly(tracing_alone):
    class Bits(nn.Module):
        def forward(self, x):
            return (-(torch.sigmoid(x + 0.5) - torch.sigmoid(x - 0.5)).clamp(min=1e-9).log2(),)

    graph = capture_graph(Bits(), torch.zeros(2, 1))
    unseen = torch.linspace(-19, 5, 97)[:, None]
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = np.concatenate([session.run(None, {"x": row.expand(2, 1).numpy()})[0][:1] for row in unseen])
    np.testing.assert_allclose(found, Bits()(unseen.double())[0], rtol=0, atol=1e-4)
