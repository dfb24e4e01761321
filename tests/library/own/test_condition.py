"""`gmooar.condition` in a caller's own loop."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gmooar
from tests.support.architectures import ROWS, SERIES, Recurrent, TiedAutoencoder

RANGE = {"up": 1, "down": (0.1, 10)}


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))


def apart(output):
    """With the weight w on `down`, the best output is (1 - w) / (1 + w)."""
    return {"up": (output - 1).square().mean(), "down": (output + 1).square().mean()}


def train(net, steps, compute=None, optimizer=None, decay=True):
    optimizer = optimizer or torch.optim.Adam(net.parameters(), 0.02, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0 if decay else 1, steps)
    for _ in range(steps):
        net.sample_preference()
        loss = net.scalarize(compute(net) if compute else apart(net(ROWS)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return net


def perturbed(module, objectives=RANGE, **options):
    net = gmooar.condition(module, objectives, **options)
    for weight in net.offsets.parameters():
        nn.init.normal_(weight, std=0.1, generator=torch.Generator().manual_seed(weight.numel()))
    return net


def gradients(net, compute):
    net.zero_grad()
    net.sample_preference()
    net.scalarize(compute(net)).backward()
    return [weight.grad for weight in net.parameters()]


def test_each_weight_gets_the_optimum_of_its_own_weighted_loss():
    net = train(gmooar.condition(mlp(), RANGE), 300)
    for weight in (0.1, 0.3, 1, 3, 10):
        net.set_preference({"down": weight})
        assert net.loss_weights == pytest.approx({"up": 1, "down": weight})
        assert net(ROWS).mean().item() == pytest.approx((1 - weight) / (1 + weight), abs=0.08)


def test_two_ranges_are_covered_in_every_combination():
    def compute(net):
        first, second = net(ROWS).unbind(1)
        return {
            "rest": (first**2 + second**2).mean(),
            "a": (first - 1).square().mean(),
            "b": (second - 1).square().mean(),
        }

    net = train(gmooar.condition(mlp(), {"rest": 1, "a": (0.2, 5), "b": (0.2, 5)}), 300, compute)
    for a, b in [(0.2, 0.2), (5, 0.2), (0.2, 5), (5, 5), (1, 1)]:
        net.set_preference({"a": a, "b": b})
        assert net(ROWS).mean(dim=0).tolist() == pytest.approx([a / (1 + a), b / (1 + b)], abs=0.08)


def test_the_loss_is_the_weighted_sum_and_the_draws_cover_the_range_in_log_space():
    net, drawn, before = gmooar.condition(mlp(), {"up": 2, "down": (10, 1000)}), [], torch.get_rng_state()
    for _ in range(96):
        weights = net.sample_preference()
        losses = apart(net(ROWS))
        assert net.scalarize(losses).item() == pytest.approx(
            (2 * losses["up"] + weights["down"] * losses["down"]).item()
        )
        drawn.append(weights["down"])
    assert (min(drawn), max(drawn)) == pytest.approx((10, 1000))
    assert torch.tensor(drawn).log10().histc(4, 1, 3).min() >= 8
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_without_a_range_both_ends_are_found_at_any_scale(scale):
    def compute(net):
        losses = apart(net(ROWS))
        return losses | {"down": scale * losses["down"]}

    net = train(gmooar.condition(mlp(), ["up", "down"]), 300, compute)
    for position, end in (([1, 0], 1), ([0, 1], -1)):
        net.set_preference(position)
        assert net(ROWS).mean().item() == pytest.approx(end, abs=0.15)


def test_a_range_that_starts_collapsed_moves_to_where_the_losses_respond():
    """The lasso's solution is 0 for any weight over 2, and its tiny first penalty puts the first range there."""
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 1e-3)

    def compute(net):
        return {"fit": (net.weight - 1).square().sum(), "l1": net.weight.abs().sum()}

    net = gmooar.condition(layer, ["fit", "l1"], steps=1600)
    optimizer = torch.optim.Adam(net.parameters(), 0.01, betas=(0.9, 0.99), fused=True)
    train(net, 1, compute, optimizer, decay=False)
    assert net.weight_ranges["l1"][0] > 2
    low, high = train(net, 1599, compute, optimizer).weight_ranges["l1"]
    assert low < 0.3 and 1 < high < 8


def test_the_reference_vectors_spread_the_solutions_from_the_losses_alone():
    net = train(gmooar.condition(mlp(), {"up": 1, "down": (1e-3, 1e3)}, solutions=9), 400)

    def measure_spread(vectors):
        points = []
        for vector in vectors:
            net.set_preference(vector)
            points.append([loss.item() for loss in apart(net(ROWS)).values()])
        gaps = torch.tensor(points).diff(dim=0).norm(dim=1)
        return gaps.std() / gaps.mean()

    even = torch.stack([torch.linspace(1, 0, 9), torch.linspace(0, 1, 9)], dim=1)
    assert measure_spread(net.reference_vectors) < 0.5 * measure_spread(even)


@pytest.mark.parametrize("objectives", [RANGE, ["up", "down"]], ids=["given", "searched"])
@pytest.mark.parametrize("stop", [3, 45, 64])
def test_the_state_dict_resumes_a_run_exactly(objectives, stop):
    def start():
        torch.manual_seed(0)
        net = gmooar.condition(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)), objectives)
        return net, torch.optim.Adam(net.parameters(), 0.02, fused=True)

    (net, optimizer), (resumed, resumed_optimizer) = start(), start()
    train(net, stop, optimizer=optimizer, decay=False)
    resumed.load_state_dict(safetensors.torch.load(safetensors.torch.save(net.state_dict())))
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    train(net, 70 - stop, optimizer=optimizer, decay=False)
    train(resumed, 70 - stop, optimizer=resumed_optimizer, decay=False)
    torch.testing.assert_close(resumed.state_dict(), net.state_dict(), rtol=0, atol=0)


def test_a_state_dict_of_other_weights_is_refused():
    with pytest.raises(RuntimeError, match="other loss weights"):
        gmooar.condition(mlp(), {"up": 1, "down": (1, 2)}).load_state_dict(gmooar.condition(mlp(), RANGE).state_dict())


class Coder(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.encoder, self.decoder, self.reentrant, self.gain = mlp(), nn.Linear(2, 2), reentrant, 1.0

    def encode(self, rows):
        if self.reentrant is None:
            return self.gain * self.encoder(rows)
        return checkpoint(self.encoder, rows.clone().requires_grad_(), use_reentrant=self.reentrant)

    def forward(self, rows):
        return self.decoder(self.encode(rows))

    def penalty(self):
        return sum(weight.abs().sum() for weight in self.parameters())


def test_attributes_methods_and_names_are_the_callers():
    module = Coder()
    names = list(module.state_dict())
    net = perturbed(module)
    net.set_preference([0.2, 0.8])
    plain = net.copy_conditioner().frozen(net.preference)
    assert type(plain) is Coder and type(plain.decoder) is nn.Linear and isinstance(net.decoder, nn.Linear)
    torch.testing.assert_close(net.decoder(net.encode(ROWS)), plain(ROWS))
    torch.testing.assert_close(net.encoder[0].weight, plain.encoder[0].weight)
    assert list(module.state_dict()) == names
    assert all(any(name in own for name in names) for own, _ in net.named_parameters())
    net.gain = 0.0
    assert not net.encode(ROWS).any()
    with pytest.raises(AttributeError, match="missing"):
        net.missing  # noqa: B018


@pytest.mark.parametrize(
    "penalty",
    [
        lambda net: net.penalty(),
        lambda net: sum(weight.abs().sum() for weight in net.parameters()),
        lambda net: sum(weight.abs().sum() for _, weight in net.module.named_parameters()),
    ],
)
def test_a_penalty_on_the_parameters_is_one_on_the_solutions_weights(penalty):
    net = perturbed(Coder())
    trained = list(net.parameters())
    net.sample_preference()
    losses = {"up": net(ROWS).mean(), "down": penalty(net)}
    net.scalarize(losses)
    torch.testing.assert_close(losses["down"], net.copy_conditioner().frozen(net.preference).penalty())
    assert all(now is before for now, before in zip(net.parameters(), trained, strict=True))


def test_a_penalty_on_the_shared_weights_alone_is_refused():
    module = Coder()
    held = list(module.parameters())
    net = gmooar.condition(module, RANGE)
    net.sample_preference()
    with pytest.raises(gmooar.InputError, match="all solutions share"):
        net.scalarize({"up": net(ROWS).mean(), "down": held[0].abs().sum()})


def test_a_module_that_writes_to_a_conditioned_weight_is_refused():
    class Averaging(nn.Linear):
        def forward(self, rows):
            self.bias.data.lerp_(rows.mean(dim=0)[:2], 0.1)
            return super().forward(rows)

    with pytest.raises(gmooar.InputError, match="writes to 'bias'"):
        train(gmooar.condition(Averaging(8, 2), RANGE), 1)
    module = Averaging(8, 2)
    module.bias.requires_grad_(False)
    train(gmooar.condition(module, RANGE), 100)
    torch.testing.assert_close(module.bias.data, ROWS.mean(dim=0)[:2], atol=1e-3, rtol=0)


@pytest.mark.long
def test_a_transformers_model_trains_with_checkpointing_and_generates():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=8, n_positions=16, n_embd=16, n_layer=1, n_head=2)
    net = gmooar.condition(transformers.GPT2LMHeadModel(config), {"three": 1, "five": (0.05, 20)})
    net.gradient_checkpointing_enable()
    tokens = torch.randint(8, (8, 6))

    def compute(net):
        surprises = -net(input_ids=tokens, use_cache=False).logits.log_softmax(dim=-1)
        return {"three": surprises[..., 3].mean(), "five": surprises[..., 5].mean()}

    train(net, 60, compute).eval()
    for position, token in (([1, 0], 3), ([0, 1], 5)):
        net.set_preference(position)
        assert net.generate(tokens[:1], max_new_tokens=2, pad_token_id=0)[0, -2:].tolist() == [token, token]
    frozen = net.copy_conditioner().frozen(net.preference)
    assert frozen.lm_head.weight is frozen.transformer.wte.weight


def test_a_loop_that_never_scalarizes_still_clips_and_clears_what_trains():
    net = perturbed(mlp())
    net.sample_preference()
    net(ROWS).sum().backward()
    assert all(weight.is_leaf and weight.grad is not None for weight in net.parameters())


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_changes_no_gradient(reentrant):
    found, wanted = (gradients(perturbed(Coder(each)), lambda net: apart(net(ROWS))) for each in (reentrant, None))
    torch.testing.assert_close(found, wanted)


def twice(net):
    return net(ROWS) + net(ROWS.flip(0)) ** 2


def around_a_checkpoint(net):
    return net(ROWS) + checkpoint(net, ROWS.flip(0), use_reentrant=False) ** 2 + net(2 * ROWS)


def around_an_update(net):
    """As a GAN updates its critic, and then runs it again for the generator's loss."""
    hidden, last = net[1](net[0](ROWS)), net[2]
    shared = last._parameters["weight"]
    (gradient,) = torch.autograd.grad(last(hidden.detach()).square().mean(), shared)
    shared.data -= gradient
    return last(hidden)


def with_other_weights(net):
    """As meta-learning runs the network with adapted weights."""
    adapted = {"2.weight": 2 * net[2]._parameters["weight"].detach()}
    return net(ROWS) + torch.func.functional_call(net.module, adapted, ROWS) ** 2


def after_a_transform(net):
    return torch.func.vmap(torch.func.jacrev(net))(ROWS).sum(dim=2) + net(ROWS)


@pytest.mark.parametrize("run", [twice, around_a_checkpoint, around_an_update, with_other_weights, after_a_transform])
def test_a_weight_that_a_step_reads_again_is_as_if_merged_anew(run):
    """Outside a training step, every read merges anew."""
    sampled, placed = perturbed(mlp()), perturbed(mlp())
    sampled.sample_preference()
    placed.set_preference(sampled.preference.tolist())
    outputs = [run(net) for net in (sampled, placed)]
    for output in outputs:
        output.square().mean().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*([weight.grad for weight in net.parameters()] for net in (sampled, placed)))


def test_a_step_merges_each_matrix_once_and_can_be_copied_meanwhile():
    net = train(perturbed(mlp()), 1)
    net.sample_preference()
    first = net[0].weight
    assert net[0].weight is first
    torch.testing.assert_close(copy.deepcopy(net)(ROWS), net(ROWS))
    net.sample_preference()
    assert not torch.equal(net[0].weight, first)


def test_autocast_and_a_cast_module_keep_the_sampler_exact():
    def compute(net):
        with torch.autocast("cpu", torch.bfloat16):
            return apart(net(ROWS))

    found, wanted = gradients(perturbed(mlp()), compute), gradients(perturbed(mlp()), lambda net: apart(net(ROWS)))
    torch.testing.assert_close(found, wanted, rtol=0.05, atol=0.02)
    net = train(gmooar.condition(mlp(), RANGE).bfloat16(), 40, lambda net: apart(net(ROWS.bfloat16())))
    assert net.weight_ranges["down"] == (0.1, 10)


@pytest.mark.long
def test_a_compiled_module_is_one_graph_for_all_preferences():
    def make():
        return perturbed(nn.Sequential(mlp(), nn.BatchNorm1d(2)))

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled, eager = torch.compile(make(), backend=backend, fullgraph=True), make()
    for net in (compiled, eager):
        train(net, 40, optimizer=torch.optim.SGD(net.parameters(), 0.01))
    torch.testing.assert_close(
        list(compiled.state_dict().values()), list(eager.state_dict().values()), atol=1e-4, rtol=1e-3
    )
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (TiedAutoencoder, ROWS),
        (lambda: Recurrent(nn.LSTM), SERIES),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), SERIES),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 2)), ROWS),
    ],
)
def test_a_trained_module_equals_its_frozen_form_and_its_copies(make, inputs):
    net = train(gmooar.condition(make(), RANGE), 5, lambda net: apart(net(inputs))).eval()
    net.set_preference([0.3, 0.7])
    wanted = net(inputs)
    torch.testing.assert_close(net.copy_conditioner().frozen(net.preference)(inputs), wanted)
    duplicate = copy.deepcopy(net)
    net.set_preference([1, 0])
    torch.testing.assert_close(duplicate(inputs), wanted)
    assert not torch.allclose(net(inputs), wanted)


def test_it_pickles():
    net, file = perturbed(Coder()), io.BytesIO()
    pickle.dump(train(net, 3), file)
    torch.testing.assert_close(pickle.loads(file.getvalue())(ROWS), net(ROWS))


def test_each_solution_has_its_own_batch_norm_statistics():
    net = gmooar.condition(nn.Sequential(nn.Linear(8, 2), nn.BatchNorm1d(2)), RANGE)
    with torch.no_grad():
        net.get_parameter("offsets.0.bias.full").copy_(torch.tensor([-6.0, -3, 3, 9]))
    rows = torch.randn(512, 8)
    for _ in range(400):
        net.sample_preference()
        net(rows)
    for position in ([1, 0], [0.3, 0.7], [0, 1]):
        net.set_preference(position)
        assert net.eval()(rows).mean(dim=0).abs().max() < 0.1


def test_frozen_weights_get_no_offsets_unless_named_and_then_low_rank_ones():
    def make():
        return nn.Sequential(nn.Linear(200, 200).requires_grad_(False), nn.Linear(200, 2))

    assert not any(name.startswith("offsets.0") for name in gmooar.condition(make(), RANGE).state_dict())
    net = gmooar.condition(make(), RANGE, layers=["0"], rank=2)
    assert sum(weight.numel() for weight in net.offsets.parameters()) < 200 * 200 / 5
    before, rows = net.get_parameter("module.1.bias").clone(), torch.randn(4, 200)
    frozen = net.module[0]._parameters["weight"].clone()
    train(net, 40, lambda net: apart(net(rows)))
    assert net.module[0]._parameters["weight"].equal(frozen) and not net[1].bias.equal(before)
    ends = [net.set_preference(position) or net(rows).mean() for position in ([1, 0], [0, 1])]
    assert ends[0] > ends[1] + 0.5


def test_validation_and_steps_that_overflow_teach_it_nothing():
    net, seen = gmooar.condition(mlp(), ["up", "down"]), []
    net.register_step_hook(lambda _, losses: seen.append(losses))
    for step in range(70):
        net.sample_preference()
        net.scalarize(apart(net(ROWS) * (torch.inf if step % 9 == 0 else 1)))
        with torch.no_grad():
            net.scalarize(apart(net(ROWS) + 100))
    assert len(seen) == 70 and net.estimate_losses(torch.eye(2)).max() < 2


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: gmooar.condition(mlp, RANGE), "must be an nn.Module"),
        (lambda: gmooar.condition(mlp(), "ab"), "2 to 40 names"),
        (lambda: gmooar.condition(mlp(), ["a", "a"]), "same name"),
        (lambda: gmooar.condition(mlp(), {"a": 1, "b": (0, 1)}), "b.weight: .*log space"),
        (lambda: gmooar.condition(mlp(), {"a": 1, "b": (3, 2)}), "low <= high"),
        (lambda: gmooar.condition(mlp(), {"a": 1, "b": 2}), "every weight is fixed"),
        (lambda: gmooar.condition(mlp(), RANGE, layers=["9"]), "has no '9'"),
        (lambda: gmooar.condition(mlp().requires_grad_(False), RANGE), "no weights that train"),
        (lambda: gmooar.condition(nn.LazyLinear(2), RANGE), "lazy"),
        (lambda: gmooar.condition(gmooar.condition(mlp(), RANGE).module, RANGE), "conditioned already"),
        (lambda: gmooar.condition(mlp(), RANGE).scalarize(apart(mlp()(ROWS))), "sample_preference"),
        (lambda: gmooar.condition(mlp(), RANGE).scalarize({"up": torch.ones(())}), "'down' is missing"),
        (lambda: gmooar.condition(mlp(), RANGE).scalarize({"up": 1.0, "down": 1.0}), "must be a tensor"),
        (lambda: gmooar.condition(mlp(), RANGE).scalarize({"up": ROWS, "down": ROWS}), "one number"),
        (lambda: gmooar.condition(mlp(), RANGE).set_preference({"down": 11}), "outside the ranges"),
        (lambda: gmooar.condition(mlp(), RANGE).set_preference([1, 2, 3]), "must be 2 numbers"),
    ],
)
def test_a_mistake_is_named(act, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        act()
