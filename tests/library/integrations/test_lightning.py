"""A `LightningModule` with `ConditionedMixin`, beside a plain loop around `gmooar.condition`."""

import importlib
import pickle
import runpy
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gmooar
from gmooar.integrations.lightning import ConditionedMixin
from tests.support.launching import torchrun

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|but have no `validation_step)")

EXAMPLE = Path(__file__).parents[3] / "examples" / "with_lightning.py"
RANGE = {"error": 1, "size": (0.01, 1)}
GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(210, 6, generator=GENERATOR)
Y = X @ torch.randn(6, 1, generator=GENERATOR)
TRAIN, VALIDATION = DataLoader(TensorDataset(X[:160], Y[:160]), 16), DataLoader(TensorDataset(X[160:], Y[160:]), 16)


def compute_losses(module, batch):
    error = (module(batch[0]) - batch[1]).square().mean()
    return {"error": error, "size": sum(weight.square().sum() for weight in module.parameters())}


def make_layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))


class Steps(ConditionedMixin):
    def __init__(self, objectives=RANGE):
        super().__init__()
        self.layers = make_layers()
        self.condition(objectives)

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch, index):
        loss = self.scalarize(compute_losses(self, batch))
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.layers.parameters(), 0.02)  # which holds no offsets


class Ridge(Steps, lightning.LightningModule):
    pass


class Validated(Ridge):
    def __init__(self, objectives=RANGE):
        super().__init__(objectives)
        self.mae = torchmetrics.MeanAbsoluteError()

    def validation_step(self, batch, index):
        self.mae(self(batch[0]), batch[1])
        self.log_dict({"val_loss": self.scalarize(compute_losses(self, batch)), "mae": self.mae})


def make_trainer(package=lightning, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "enable_checkpointing": "callbacks" in settings, "max_epochs": 6}
    return package.Trainer(**quiet | defaults | settings)


def predict_at(module, preference):
    module.conditioned.set_preference(preference)
    return module(X).detach()


@pytest.mark.parametrize(("package", "objectives"), [("lightning", RANGE), ("pytorch_lightning", ["error", "size"])])
def test_it_trains_as_a_plain_loop_does(package, objectives):
    package = importlib.import_module(package)
    module = type("Ridge", (Steps, package.LightningModule), {})(objectives)
    make_trainer(package).fit(module, TRAIN)

    net = gmooar.condition(make_layers(), objectives, steps=60)
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for batch in list(TRAIN) * 6:
        net.sample_preference()
        loss = net.scalarize(compute_losses(net, batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for preference in ([1, 0], [0.4, 0.6], [0, 1]):
        net.set_preference(preference)
        torch.testing.assert_close(predict_at(module, preference), net(X).detach(), atol=1e-4, rtol=0)
    assert (predict_at(module, [1, 0]) - predict_at(module, [0, 1])).abs().max() > 0.1


@pytest.mark.compatibility
def test_loggers_and_checkpoints_work_and_a_resumed_run_equals_an_unbroken_one(tmp_path):
    whole, saving = Validated(["error", "size"]), ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    logger = CSVLogger(tmp_path)
    make_trainer(callbacks=[saving], logger=logger, log_every_n_steps=5).fit(whole, TRAIN, VALIDATION)
    logged = pd.read_csv(Path(logger.log_dir) / "metrics.csv").count()
    assert (logged["train_loss"], logged["val_loss"]) == (12, 6)

    resumed = Validated(["error", "size"])
    make_trainer().fit(resumed, TRAIN, VALIDATION, ckpt_path=tmp_path / "epoch=2.ckpt")
    loaded = Validated.load_from_checkpoint(tmp_path / "epoch=5.ckpt", objectives=["error", "size"])
    for other in (resumed, loaded, pickle.loads(pickle.dumps(whole))):
        assert other.conditioned.loss_weights == pytest.approx(whole.conditioned.loss_weights)
    for other in (resumed, loaded):
        torch.testing.assert_close(predict_at(other, [0.2, 0.8]), predict_at(whole, [0.2, 0.8]))


@pytest.mark.compatibility
@pytest.mark.parametrize("kind", [Ridge, Validated])
def test_the_models_figures_are_those_of_its_frozen_modules(kind, tmp_path):
    module = kind()
    make_trainer().fit(module, TRAIN)
    model = module.to_model(VALIDATION)
    point = model.front().points[3]
    frozen = model.freeze(point.preference)
    assert type(frozen) is kind and frozen.state_dict().keys() == {
        f"layers.{key}" for key in make_layers().state_dict()
    }
    with torch.no_grad():
        losses = compute_losses(frozen, (X[160:], Y[160:]))  # the last batch is short, so means need their weights
        assert point.objectives == pytest.approx([losses["error"].item(), losses["size"].item()], rel=1e-5)
        if kind is Validated:
            assert point.metrics["mae"] == pytest.approx((frozen(X[160:]) - Y[160:]).abs().mean().item(), rel=1e-5)
            (logged,) = make_trainer().validate(frozen, VALIDATION, verbose=False)
            weighted = losses["error"] + point.weights["size"] * losses["size"]
            assert logged["val_loss"] == pytest.approx(weighted.item(), rel=1e-5)
    assert "train_loss" not in point.metrics

    fresh = kind()
    fresh.load_state_dict(frozen.state_dict())
    torch.testing.assert_close(predict_at(fresh, [1, 0]), frozen(X).detach())
    model.save(tmp_path / "model")
    again = kind()
    reopened = gmooar.load(tmp_path / "model", again, evaluate=again.build_evaluate(VALIDATION))
    assert reopened.evaluate([0.37, 0.63]).objectives == pytest.approx(model.evaluate([0.37, 0.63]).objectives)


def test_a_score_at_loss_weights_that_the_range_has_left_is_not_kept_as_the_best(tmp_path):
    scores = {}

    class Drifting(Validated):
        def on_validation_end(self):
            scores[self.current_epoch] = self.trainer.callback_metrics["val_loss"].item()

        def on_train_epoch_start(self):
            self.conditioned._slider.ranges[1] = (0.01, 1) if self.current_epoch < 2 else (10, 1000)

    saving, stopping = ModelCheckpoint(tmp_path, "{epoch}", monitor="val_loss"), EarlyStopping("val_loss", patience=1)
    trainer = make_trainer(callbacks=[saving, stopping], max_epochs=4)
    trainer.fit(Drifting(), TRAIN, VALIDATION)
    best = min(2, 3, key=scores.get)
    assert scores[1] < scores[best]
    assert trainer.current_epoch == 4 and [path.name for path in tmp_path.iterdir()] == [f"epoch={best}.ckpt"]


def test_batch_norm_is_measured_anew_though_the_step_never_calls_forward():
    class Normed(Ridge):
        def __init__(self):
            lightning.LightningModule.__init__(self)
            self.layers = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8, momentum=0.001), nn.Linear(8, 1))
            self.condition(RANGE)

        def training_step(self, batch):
            return self.scalarize(compute_losses(self.layers, (batch[0] + 5, batch[1])))

    module = Normed()
    make_trainer().fit(module, TRAIN)
    first, norm, _ = module.to_model(VALIDATION).freeze([1, 0]).layers
    torch.testing.assert_close(norm.running_mean, first(X[:160] + 5).mean(dim=0), atol=0.15, rtol=0)


def test_a_layer_that_is_frozen_after_conditioning_stays_as_it_was():
    module = Ridge()
    module.configure_optimizers = lambda: torch.optim.Adagrad(module.parameters(), 0.1)
    module.layers[0].requires_grad_(False)
    make_trainer(max_epochs=1).fit(module, TRAIN)
    assert module.layers[0].weight.equal(make_layers()[0].weight)
    assert not module.layers[2].weight.equal(make_layers()[2].weight)


def test_mistakes_are_refused_with_the_way_to_go():
    class OwnCallbacks(Ridge):
        def configure_callbacks(self):
            return []

    with pytest.raises(gmooar.InputError, match=r"include `super\(\).configure_callbacks"):
        make_trainer().fit(OwnCallbacks(), TRAIN)
    with pytest.raises(gmooar.InputError, match="needs `LightningModule`"):
        Steps()
    with pytest.raises(gmooar.InputError, match="one DataLoader"):
        Ridge().to_model([VALIDATION, VALIDATION])

    class Plain(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.forward = make_layers()

    problem = gmooar.Problem(Plain, {"a": nn.functional.mse_loss, "b": nn.functional.l1_loss}, TRAIN, VALIDATION)
    with pytest.raises(gmooar.InputError, match=r"would ignore its `training_step`.*ConditionedMixin"):
        gmooar.fit(problem, steps=1)


def check_example(folder):
    example = runpy.run_path(str(EXAMPLE))
    points = gmooar.load(folder / "autoencoder", example["Autoencoder"]()).front().points
    dense, *_, sparse = sorted(points, key=lambda point: point.weights["activity"])
    assert dense.objectives[0] < 0.7 * sparse.objectives[0]
    assert sparse.metrics["active units"] < 0.7 * dense.metrics["active units"]


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what `seed_everything` sets is undone afterwards
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    check_example(tmp_path)


@pytest.mark.long
def test_the_example_in_two_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torchrun(tmp_path / "log", EXAMPLE) as launcher:
        assert launcher.wait(200) == 0, (tmp_path / "log").read_text()
    assert "Starting with 2 processes" in (tmp_path / "log").read_text()
    check_example(tmp_path)
