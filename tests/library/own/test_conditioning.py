"""Low-rank conditioning, who gets it, and how far the front then reaches."""

import copy

import pytest
import torch
from pydantic import TypeAdapter
from torch import nn
from torch.nn.functional import l1_loss, mse_loss

import gmooar
from gmooar.core.conditioner import build_conditioner
from gmooar.core.weights import find_target_weights
from gmooar.schema.run import RunSpec, StoredSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.storage.upgrade import upgrade_spec
from tests.support.architectures import APART, ROWS, SERIES, Recurrent, TiedAutoencoder, reused
from tests.support.cases import OwnOptimiserSpec
from tests.support.tiers import long


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))


def low_rank(make):
    config = {"kind": "low-rank", "objectives": 3, "weights": find_target_weights(make()), "rank": 2, "gain": 2**0.5}
    family = build_conditioner(make, config)
    for weight in family.updates.parameters():
        nn.init.normal_(weight, std=0.3)
    return family


def test_a_weight_is_the_shared_one_plus_a_weighted_sum_of_products():
    family, vector = low_rank(lambda: nn.Conv1d(4, 5, 3, bias=False)), torch.tensor([0.2, 0.3, 0.5])
    (update,) = family.updates
    products = [up @ down for up, down in zip(update.lora_B.split(2, dim=1), update.lora_A.split(2), strict=True)]
    wanted = family.base_model.weight + sum(r * product for r, product in zip(vector, products, strict=True)).view(
        5, 4, 3
    )
    torch.testing.assert_close(family.frozen(vector).weight, wanted)


@pytest.mark.parametrize(
    ("make", "inputs", "in_one_pass"),
    [
        (mlp, ROWS, True),
        (mlp, SERIES, True),
        (reused, ROWS, True),
        (TiedAutoencoder, ROWS, False),
        (lambda: nn.Sequential(nn.Linear(8, 4), nn.LayerNorm(4)), ROWS, False),
        (lambda: Recurrent(nn.GRU), SERIES, False),
    ],
)
def test_a_preference_for_each_row_equals_the_merged_weights(make, inputs, in_one_pass):
    family, vectors, passes = low_rank(make), torch.rand(len(inputs), 3).softmax(dim=1), []
    merged = torch.stack([family.at(vector, row[None]) for vector, row in zip(vectors, inputs, strict=True)])
    family.base_model.register_forward_hook(lambda *_: passes.append(None))
    by_row = family.forward_per_row(inputs, vectors)
    torch.testing.assert_close(by_row, merged)
    found, wanted = (torch.autograd.grad(out.sin().sum(), list(family.parameters())) for out in (by_row, merged))
    torch.testing.assert_close(found, wanted)
    assert (len(passes) == 1) == in_one_pass


class Followed(nn.Module):
    """Its second layer is a moving average of its first, as in BYOL."""

    def __init__(self):
        super().__init__()
        self.leader = nn.Linear(8, 2)
        self.follower = copy.deepcopy(self.leader).requires_grad_(False)

    def forward(self, rows):
        if self.training:
            self.follower.weight.data.lerp_(self.leader.weight.data, 0.1)
        return self.leader(rows) + 0 * self.follower(rows)


@pytest.mark.parametrize("conditioning", ["low-rank", "film"])
def test_weights_that_the_network_writes_to_itself_keep_what_it_writes(conditioning):
    start = Followed()
    model = gmooar.fit(gmooar.Problem(start, APART, [ROWS], [ROWS]), conditioning=conditioning, solutions=2, steps=40)
    first, last = (model.freeze(preference).follower.weight for preference in ([1, 0], [0, 1]))
    assert first.equal(last) and not first.equal(start.follower.weight)


def problem_of(**options):
    return gmooar.Problem(mlp, APART, [ROWS], [ROWS], **options)


@pytest.mark.parametrize(
    ("layers", "options", "kind", "rank"),
    [
        (None, {}, "offsets", 8),
        (None, {"rank": 1}, "offsets", 1),
        (None, {"conditioning": "film"}, "film", None),
        (None, {"preset": "paper"}, "film", None),
        (None, {"preset": "paper", "conditioning": "low-rank"}, "low-rank", 8),
        (None, {"method": OwnOptimiserSpec()}, "film", None),
        (["2"], {}, "offsets", 8),
        (["2"], {"conditioning": "film"}, "film", None),
    ],
)
def test_who_gets_which_conditioning(layers, options, kind, rank):
    model = gmooar.fit(problem_of(layers=layers), solutions=2, steps=2, **options)
    stored = model.conditioned.recipe.conditioner
    assert (stored["kind"], stored.get("rank")) == (kind, rank)
    assert (model.spec.conditioning, model.spec.rank) == ("low-rank" if rank else "film", rank)
    if layers and rank:
        assert stored["weights"] == ["2.weight", "2.bias"]


def test_a_spec_that_was_stored_before_there_was_a_choice_keeps_film():
    stored = RunSpec(problem=OwnSpec(outline=problem_of().signature)).model_dump(exclude={"conditioning", "rank"})
    assert TypeAdapter(StoredSpec).validate_python(upgrade_spec(stored)).fill_defaults().conditioning == "film"


@pytest.mark.parametrize(
    ("problem", "options", "cause"),
    [
        ("dtlz2", {"conditioning": "low-rank"}, "conditioning: it is a choice only on your own network"),
        ("dtlz2", {"method": {"kind": "gmooar-u", "scalariser": "tchebycheff"}}, "scalariser: it is a choice only"),
        (problem_of(), {"method": "cosmos", "rank": 2}, "rank: it is a choice only"),
        (problem_of(), {"conditioning": "film", "rank": 2}, "rank: only `low-rank`"),
        (problem_of(layers=["1"]), {"rank": 2}, "layers: they have no weights"),
    ],
)
def test_a_choice_that_would_have_no_effect_is_refused(problem, options, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        gmooar.fit(problem, **options)


@pytest.mark.parametrize("scale", [long(1e-4), 1e4])
def test_an_lstm_reaches_both_ends_whatever_their_scales(scale):
    """It has no layer for FiLM. Its outputs can be brought to either target, so both ends are 0."""
    objectives = {
        "up": lambda out, _: (out - 0.5).square().mean(),
        "down": lambda out, _: scale * (out + 0.5).square().mean(),
    }
    model = gmooar.fit(
        gmooar.Problem(lambda: Recurrent(nn.LSTM), objectives, [SERIES], [SERIES]), solutions=5, steps=200
    )
    assert model.evaluate([1, 0]).objectives[0] < 0.01 and model.evaluate([0, 1]).objectives[1] < 0.01 * scale


@pytest.mark.long
def test_tchebycheff_reaches_a_concave_front_where_a_weighted_sum_jumps():
    """The front is a quarter of the unit circle."""
    angle = lambda out: out.mean().sigmoid() * torch.pi / 2  # noqa: E731
    objectives = {"x": lambda out, _: angle(out).cos(), "y": lambda out, _: angle(out).sin()}

    def angles(scalariser):
        method = {"kind": "gmooar-u", "scalariser": scalariser}
        model = gmooar.fit(gmooar.Problem(mlp, objectives, [ROWS], [ROWS]), method, solutions=7, steps=600)
        return [torch.tensor(model.evaluate([k, 40 - k]).objectives[1]).asin().rad2deg().item() for k in range(41)]

    smooth, jumping = angles("tchebycheff"), angles("weighted-sum")
    assert sum(15 < angle < 75 for angle in smooth) >= 12 and sum(15 < angle < 75 for angle in jumping) <= 3
    assert min(smooth) < 15 and max(smooth) > 75


def flat_note(objectives, model=mlp, **options):
    rows = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    batches = list(zip(rows.split(64), (rows[:, :2] + 0.3 * rows[:, 2:4].flip(0)).split(64), strict=True))
    return gmooar.fit(gmooar.Problem(model, objectives, batches, batches), solutions=3, **options).summary.notes[-1]


def test_barely_conflict_is_said_only_after_a_check():
    agreeing = {"a": lambda out, batch: mse_loss(out, batch[1]), "b": lambda out, batch: l1_loss(out, batch[1])}
    assert "barely conflict" in flat_note(agreeing, lambda: nn.Linear(8, 2), steps=600)
    assert "too short to check" in flat_note(agreeing, lambda: nn.Linear(8, 2), steps=150, learning_rate=1e-6)
    assert "no better at a than the untrained" in flat_note(agreeing, steps=300, learning_rate=1e-7)


def test_a_front_that_is_flat_because_nothing_steers_it_is_said_to_stop_short():
    class Unsteered(nn.Module):
        def __init__(self):
            super().__init__()
            self.level, self.idle = nn.Parameter(torch.tensor(3.0)), nn.Linear(8, 1)

        def forward(self, rows):
            return self.level + 0 * self.idle(rows)

    note = flat_note(APART, Unsteered, conditioning="film", steps=400, learning_rate=0.05)
    assert "stops short" in note and "barely" not in note
