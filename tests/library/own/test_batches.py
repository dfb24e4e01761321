"""Batches, loaders and networks as people have them."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import gmooar
from gmooar import limits
from tests.support.architectures import APART, IMAGES, ROWS, TOKENS, bert, gpt2, with_lora
from tests.support.programs import program
from tests.support.tiers import long

MASK = (ROWS > 0).float()


def fit(model, batches, objectives=APART, inputs=None, **options):
    problem = gmooar.Problem(model, objectives, batches, batches, inputs=inputs)
    return gmooar.fit(problem, **{"solutions": 2, "steps": 4} | options)


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(8, 2)

    def forward(self, rows, attention_mask=None):
        assert attention_mask is not None
        return super().forward(rows * attention_mask)


class Paired(Masked):
    def forward(self, rows, mask):
        return super().forward(rows, mask)


class Listed(Masked):
    def forward(self, parts, targets=None):
        assert targets is None and isinstance(parts, list)
        return super().forward(*parts)


@dataclasses.dataclass(frozen=True)
class Record:
    rows: torch.Tensor
    mask: torch.Tensor


@pytest.mark.parametrize("option", ["mixed_precision", long("compile")])
def test_an_accelerated_network_gets_all_of_a_dict(option):
    if option == "compile":
        program(["g++"], "g++")
    batches = [{"rows": ROWS, "attention_mask": MASK, "label": 0}]
    plain, fast = (fit(Masked, batches, steps=20, **{option: on}).evaluate([1, 1]).objectives for on in (False, True))
    assert fast == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize(
    ("model", "batch", "inputs"),
    [
        (Paired, [[ROWS, MASK], 0], None),
        (Paired, [ROWS, MASK, 0], None),
        (Paired, [ROWS, MASK, 0], lambda batch: batch[:2]),
        (Masked, [[ROWS, MASK], 0], None),
        (Masked, [ROWS, MASK, 0], lambda batch: batch[:2]),
        (Listed, [[ROWS, MASK], 0], None),
        (Masked, ({"rows": ROWS, "attention_mask": MASK, "note": "x"}, 0), None),
        (Paired, Record(ROWS, MASK), lambda batch: (batch.rows, batch.mask)),
    ],
)
def test_a_list_is_unpacked_where_the_network_wants_that(model, batch, inputs):
    trained = fit(model, [batch], inputs=inputs)
    wanted = nn.Linear.forward(trained.freeze([1, 2]), ROWS * MASK)
    torch.testing.assert_close(trained.predict([ROWS, MASK], preference=[1, 2]), wanted)
    assert trained.evaluate([1, 2]).objectives[0] == pytest.approx(APART["up"](wanted, None).item())
    assert trained.summary.rows == {"train": 6, "validation": 6}


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = bert()

    def forward(self, **encoded):
        return self.inner(**encoded)


@pytest.mark.parametrize("model", [bert, long(lambda: with_lora(bert(), task_type="SEQ_CLS")), Wrapper])
def test_a_batch_encoding_keeps_its_attributes_and_its_token_types(model):
    from transformers import BatchEncoding

    encoded = TOKENS | {"token_type_ids": torch.ones(6, 7).long()}
    batch = BatchEncoding(encoded | {"target": torch.ones(6, 2)})
    batch.source = "reviews"

    def loss(out, batch):
        assert (batch.source, batch.is_fast) == ("reviews", False)
        return (out.logits - batch.target).square().mean()

    trained = fit(model, [batch], APART | {"up": loss})
    right, untyped = (trained.freeze([1, 2])(**given).logits for given in (encoded, TOKENS))
    assert trained.predict(batch, preference=[1, 2]).logits.equal(right) and not untyped.allclose(right, atol=1e-4)
    assert trained.evaluate([1, 2]).objectives[0] == pytest.approx((right - 1).square().mean().item(), rel=1e-6)


class Recomputed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant
        self.first, self.block = (
            nn.Linear(8, 8),
            nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 8)),
        )

    def forward(self, rows):
        features = self.first(rows)
        for _ in range(2):
            plain = self.reentrant is None
            features = self.block(features) if plain else checkpoint(self.block, features, use_reentrant=self.reentrant)
        return features


@pytest.mark.parametrize("options", [{}, {"conditioning": "film"}, {"method": "cosmos"}, {"method": "epo"}])
@pytest.mark.compatibility
def test_gradient_checkpointing_changes_nothing(options):
    plain, *others = (
        fit(lambda kind=kind: Recomputed(kind), [ROWS], steps=12, **options).evaluate([1, 3]).objectives
        for kind in (None, False, True)
    )
    assert others == [pytest.approx(plain, rel=1e-5)] * 2


@pytest.mark.compatibility
def test_a_torch_that_checkpoints_in_another_way_refuses_only_networks_that_use_it(monkeypatch):
    usual = torch.utils.checkpoint._CheckpointFrame
    monkeypatch.setattr(torch.utils.checkpoint, "_CheckpointFrame", lambda changed, *more: usual(changed, *more))
    fit(lambda: Recomputed(None), [ROWS])
    for reentrant in (False, True):
        with pytest.raises((RuntimeError, gmooar.InputError), match="does not support gradient checkpointing on torch"):
            fit(lambda reentrant=reentrant: Recomputed(reentrant), [ROWS])


def test_transformers_own_gradient_checkpointing_changes_nothing():
    def recomputed():
        network = gpt2()
        network.gradient_checkpointing_enable()
        return network

    plain, other = (fit(model, [TOKENS], steps=8).evaluate([1, 3]).objectives for model in (gpt2, recomputed))
    assert other == pytest.approx(plain, rel=1e-5)


class Stream(IterableDataset):
    def __init__(self, rows=None):
        self.rows, self.read = rows, 0

    def __iter__(self):
        for _ in itertools.islice(itertools.count(), self.rows):
            self.read += 1
            yield torch.randn(8)


def test_an_endless_stream_trains_for_steps_and_is_refused_for_epochs_or_validation(monkeypatch):
    monkeypatch.setattr(limits, "UNSIZED_BATCHES", 500)
    endless = DataLoader(Stream(), 2)
    problem = gmooar.Problem(lambda: nn.Linear(8, 2), APART, endless, [ROWS])
    summary = gmooar.fit(problem, solutions=2, steps=30).summary
    assert (summary.steps, summary.rows) == (30, {"validation": 6}) and endless.dataset.read < 500
    with pytest.raises(gmooar.InputError, match=r"train: it has no length.*give `steps`"):
        gmooar.fit(problem)
    with pytest.raises(gmooar.InputError, match="validation: it has no length"):
        gmooar.Problem(lambda: nn.Linear(8, 2), APART, [ROWS], endless)
    long = gmooar.Problem(lambda: nn.Linear(8, 2), APART, DataLoader(Stream(601), 2), [ROWS])
    summary = gmooar.fit(long, solutions=2, epochs=1).summary
    assert (summary.steps, summary.rows["train"]) == (301, 601)


class Augmented(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + torch.rand(()) + np.random.rand() + random.random()


def channels_last():
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.ReLU(), nn.Conv2d(4, 2, 3))
    return network.to(memory_format=torch.channels_last)


RESUMED = {
    "channels last": lambda: (channels_last, IMAGES.split(2), [IMAGES]),
    "random augmentation": lambda: (lambda: nn.Linear(8, 2), DataLoader(Augmented(ROWS), 1, shuffle=True), [ROWS]),
    "a generator": lambda: (lambda: nn.Linear(8, 2), DataLoader(ROWS, 1, True, generator=torch.Generator()), [ROWS]),
    "an endless stream": lambda: (lambda: nn.Linear(8, 2), DataLoader(Stream(), 2), [ROWS]),
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_resumed_run_is_the_unbroken_one(name, tmp_path):
    def run(**options):
        model, train, validation = RESUMED[name]()
        return gmooar.fit(gmooar.Problem(model, APART, train, validation), solutions=3, steps=40, **options)

    assert run(checkpoint=tmp_path, callback=lambda snapshot: snapshot.step == 20).summary.steps == 20
    assert run(checkpoint=tmp_path).snapshots == run().snapshots


def test_a_gradient_in_one_row_reaches_channels_last_weights_in_their_order():
    def contiguous():
        return channels_last().to(memory_format=torch.contiguous_format)

    found, wanted = (
        fit(m, [IMAGES], method="phn-epo").evaluate([1, 3]).objectives for m in (channels_last, contiguous)
    )
    assert found == pytest.approx(wanted, rel=1e-4)


def test_the_callers_random_numbers_go_on_and_the_factory_is_called_once(tmp_path):
    made = []

    def factory():
        made.append(nn.Sequential(nn.Linear(8, 2), nn.Dropout()))
        return made[-1]

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    problem = gmooar.Problem(factory, APART, DataLoader(Augmented(ROWS), 2, shuffle=True), [ROWS])
    model = gmooar.fit(problem, solutions=2, steps=4, seed=7, callback=lambda _: torch.rand(1))
    assert (len(made), states()) == (1, before)
    model.save(tmp_path)
    gmooar.load(tmp_path, problem).predict(ROWS, preference=[1, 1])
    assert (len(made), states()) == (2, before)
    assert gmooar.fit(problem, solutions=2, steps=4, seed=7).front() == model.front()
    gmooar.fit(problem, solutions=2, steps=4, seed=8)
    assert made[2][0].weight.equal(made[0][0].weight) and not made[3][0].weight.equal(made[0][0].weight)


def test_lazy_layers_and_sparse_embeddings():
    def model():
        return nn.Sequential(nn.Embedding(40, 4, sparse=True), nn.Flatten(), nn.LazyLinear(2))

    trained = fit(model, [TOKENS["input_ids"]], steps=30)
    assert trained.evaluate([1, 0]).objectives[0] < trained.evaluate([0, 1]).objectives[0]
    assert trained.freeze([1, 0])[2].in_features == 28
