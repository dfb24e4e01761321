"""What leaves a model of a caller's network is what it predicts."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import pytest
import torch
from torch import nn

import gmooar
from gmooar.errors import NotInStateDictWarning
from tests.support.architectures import APART, ARCHITECTURES, ROWS, TOKENS, called, gpt2, logits, with_lora
from tests.support.rules import with_rule
from tests.support.tiers import long, long_except

PREFERENCE = [0.8, 0.2]
ONLY_RECURRENT = ["LSTM", "GRU, both ways"]
KEEP_A_HOOK = ["transposed convolutions", "weight norm", "weight norm by hook"]
SMALL = ["torch's transformer", "tied autoencoder", "a layer used twice", "bfloat16", *KEEP_A_HOOK]


def fitted(make, inputs, learning_rate=0.01, **options):
    problem = gmooar.Problem(make, APART, [inputs], [inputs])
    with with_rule({"scoring": {"snapshots": [1, 1], "curve_points": 0}}):
        return gmooar.fit(problem, solutions=2, steps=8, learning_rate=learning_rate, vector_learning_rate=0, **options)


def reloaded(make, module, folder):
    torch.save(module.state_dict(), folder / "weights.pt")
    fresh = make().eval()
    fresh.load_state_dict(torch.load(folder / "weights.pt"))
    return fresh


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def run_onnx(graph, inputs):
    session = onnxruntime.InferenceSession(graph)
    given = inputs if isinstance(inputs, dict) else {session.get_inputs()[0].name: inputs}
    return torch.tensor(session.run(None, {name: tensor.numpy() for name, tensor in given.items()})[0])


def some_rows(inputs):
    return {name: tensor[1:5] for name, tensor in inputs.items()} if isinstance(inputs, dict) else inputs[1:5]


@pytest.mark.filterwarnings("error::gmooar.errors.NotInStateDictWarning")
@pytest.mark.parametrize("name", long_except(ARCHITECTURES, ["tied autoencoder", "transposed convolutions"]))
def test_a_fresh_instance_and_onnx_give_what_predict_gives(name, tmp_path):
    make, inputs = ARCHITECTURES[name]
    rate = 0.001 if "SqueezeNet" in name else 0.01  # it ends in a ReLU, which larger steps turn off for good
    model, rows = fitted(make, inputs, rate), some_rows(inputs)
    predicted = logits(model.predict(rows, preference=PREFERENCE))
    assert (predicted - logits(model.predict(rows, preference=[0, 1]))).abs().max() > 2e-3
    assert_same(called(reloaded(make, model.freeze(PREFERENCE), tmp_path), rows), predicted)
    if name == "bfloat16":  # ONNX Runtime has no such kernels for a CPU
        with pytest.raises(gmooar.InputError, match="cannot write this network as ONNX"):
            model.export(PREFERENCE)
    else:
        assert_same(run_onnx(model.export(PREFERENCE), rows), predicted)


@pytest.mark.parametrize("in_weights", [True, False], ids=["new", "stored"])
@pytest.mark.parametrize("name", long_except([name for name in ARCHITECTURES if name not in ONLY_RECURRENT], SMALL))
def test_films_module_is_right_and_it_warns_just_where_its_state_dict_is_not(name, in_weights, tmp_path):
    make, inputs = ARCHITECTURES[name]
    with with_rule({"problem": {"film_in_weights": in_weights}}):
        model = fitted(make, inputs, conditioning="film")
    with warnings.catch_warnings(record=True, action="always") as said:
        module = model.freeze(PREFERENCE)
    lost = [str(warning.message) for warning in said if warning.category is NotInStateDictWarning]
    predicted = logits(model.predict(inputs, preference=PREFERENCE))
    assert_same(called(module, inputs), predicted)
    if in_weights:
        assert bool(lost) == (name in KEEP_A_HOOK)
    assert all('conditioning="low-rank"' in message for message in lost)
    if not any("`state_dict` does not hold" in message for message in lost):
        assert_same(called(reloaded(make, module, tmp_path), inputs), predicted)


@pytest.mark.parametrize("conditioning", ["low-rank", long("film")])
def test_a_peft_adapter_alone_holds_the_choice(conditioning, tmp_path):
    import peft

    def base():
        torch.manual_seed(5)
        return gpt2()

    model = fitted(
        lambda: with_lora(base(), task_type="CAUSAL_LM", fan_in_fan_out=True), TOKENS, conditioning=conditioning
    )
    model.freeze(PREFERENCE).save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(base(), tmp_path).eval()
    assert_same(called(loaded, TOKENS), model.predict(TOKENS, preference=PREFERENCE).logits)
    assert (called(loaded, TOKENS) - called(base().eval(), TOKENS)).abs().max() > 0.01


class Odd(nn.Linear):
    def __init__(self, after):
        super().__init__(8, 2)
        self.after, self.drawn = after, torch.randn(2)

    def forward(self, rows):
        return self.after(self, super().forward(rows))


def test_a_module_that_would_differ_is_refused_and_the_report_says_so():
    model = fitted(lambda: Odd(lambda _, out: out + random.random()), ROWS)
    for ship in (model.freeze, model.export):
        with pytest.raises(gmooar.InputError, match=r"would differ from `predict`.*off by"):
            ship(PREFERENCE)
    assert "It cannot be frozen" in model.report(PREFERENCE)


def test_a_random_tensor_that_is_not_saved_is_warned_of_and_made_again_on_loading(tmp_path):
    def make():
        return Odd(lambda self, out: out + self.drawn)

    model = fitted(make, ROWS, seed=3)
    with pytest.warns(NotInStateDictWarning, match="persistent buffer"):
        model.freeze(PREFERENCE)
    model.save(tmp_path)
    loaded = gmooar.load(tmp_path, gmooar.Problem(make, APART, [ROWS], [ROWS]))
    assert loaded.predict(ROWS, preference=PREFERENCE).equal(model.predict(ROWS, preference=PREFERENCE))


def test_a_network_that_draws_random_numbers_freezes_but_has_no_export_to_check():
    model = fitted(lambda: Odd(lambda _, out: out + torch.randn_like(out)), ROWS)
    assert isinstance(model.freeze(PREFERENCE), Odd)
    with pytest.raises(gmooar.InputError, match="draws random numbers"):
        model.export(PREFERENCE)


@pytest.mark.long
@pytest.mark.compatibility
def test_a_branch_on_the_data_is_never_fixed_in_silence():
    def make():
        return Odd(lambda _, out: out if out.abs().max() < 50 else -out)

    with pytest.raises(gmooar.InputError, match=r"line \d+ of test_shipping\.py reads a value .* `torch\.where`"):
        fitted(make, ROWS).export(PREFERENCE)
    model = gmooar.fit(gmooar.Problem(make, APART, [ROWS], [ROWS, 1000 * ROWS]), solutions=2, steps=2)
    with pytest.raises(gmooar.InputError, match=r"line \d+ of test_shipping.py reads a value that depends"):
        model.export(PREFERENCE)


def test_an_assertion_on_the_data_is_no_branch():
    def checked(_, out):
        assert out.isfinite().all()
        return out

    model = fitted(lambda: Odd(checked), ROWS)
    assert_same(
        run_onnx(model.export(PREFERENCE), 1000 * ROWS) / 1000, model.predict(1000 * ROWS, preference=PREFERENCE) / 1000
    )


def sum_steps_in_a_loop(rows):
    total = 0
    for step in range(rows.shape[1]):
        total = total / 2 + rows[:, step]
    return total


class Pooled(nn.Linear):
    def __init__(self, pool):
        super().__init__(2, 2)
        self.pool = pool

    def forward(self, series):
        return self.pool(super().forward(series))


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        pytest.param(sum_steps_in_a_loop, {"preference": PREFERENCE}, marks=pytest.mark.compatibility),
        long(sum_steps_in_a_loop, {"slider": True}),
        long(lambda rows: rows[:, -1] if rows.shape[1] > 40 else rows.mean(dim=1), {"preference": PREFERENCE}),
        long(lambda rows: rows[:, -1] if rows.shape[1] % 2 else rows.mean(dim=1), {"preference": PREFERENCE}),
    ],
    ids=["loop", "loop, slider", "branch far away", "branch on parity"],
)
def test_an_export_refuses_the_lengths_at_which_it_would_be_wrong(pool, options):
    series = torch.randn(6, 45, 2, generator=torch.Generator().manual_seed(0))
    model = fitted(lambda: Pooled(pool), series[:, :4])
    with warnings.catch_warnings(action="ignore"):
        graph = model.export(**options)
    given = {"preference": torch.tensor(PREFERENCE)} if "slider" in options else {}
    limits = onnxruntime.InferenceSession(graph).get_modelmeta().custom_metadata_map["limits"]
    assert "takes only" in limits
    wanted = model.predict(series[:3, :4], preference=PREFERENCE)
    assert_same(run_onnx(graph, given | {"series": series[:3, :4]}), wanted)
    with pytest.raises(Exception, match="invalid dimensions for input: series"):
        run_onnx(graph, given | {"series": series})


@pytest.mark.long
@pytest.mark.compatibility
def test_an_export_takes_other_lengths_and_holds_no_path_of_the_callers():
    model, shorter = fitted(gpt2, TOKENS), {name: tensor[:3, :4] for name, tensor in TOKENS.items()}
    graph = model.export(PREFERENCE)
    assert_same(run_onnx(graph, shorter), model.predict(shorter, preference=PREFERENCE).logits)
    assert b"site-packages" not in graph


@pytest.mark.compatibility
def test_the_report_has_the_choice_its_figures_and_the_check():
    names = dict(zip(["<b>up</b>", "down"], APART.values(), strict=True))
    model = gmooar.fit(gmooar.Problem(lambda: nn.Linear(8, 2), names, [ROWS], [ROWS], [2 * ROWS]), steps=40)
    goal = {"minimize": "down", "at_most": {"<b>up</b>": 1.5}}
    chosen = model.select(**goal)
    page = model.report(chosen.point.preference, goal)
    assert "<b>" not in page and "The lowest down with &lt;b&gt;up&lt;/b&gt; at most 1.50" in page
    assert all(f"<td>{point.objectives[1]:#.3g}</td>" in page for point in (chosen.point, chosen.test))
    assert "<code>Linear</code> with 18 parameters" in page and "so does a new instance" in page


def test_outputs_in_brief_do_not_grow_with_the_output():
    model = fitted(lambda: nn.Sequential(nn.Linear(8, 50_000), nn.Unflatten(1, (10, -1))), ROWS)
    rows, whole = model.outputs(PREFERENCE), model.predict(ROWS, preference=PREFERENCE).flatten(1)
    assert [row["output"].largest_at for row in rows] == whole.argmax(dim=1).tolist()
    assert [row["output"].first for row in rows] == whole[:, :6].tolist()
    assert rows[0]["output"].shape == [10, 5000] and len(rows[0]["output"].model_dump_json()) < 300


def test_threads_that_predict_freeze_and_save_do_not_meet():
    model = fitted(lambda: nn.Sequential(*[nn.Linear(8, 8) for _ in range(20)]), ROWS)

    def asked(weight):
        preference = [weight, 60 - weight]
        if weight % 3:
            return (
                model.predict(ROWS, preference=preference) if weight % 3 == 1 else model.freeze(preference)(ROWS)
            ).tolist()
        return model.to_files()["weights.safetensors"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(asked, range(60))) == list(map(asked, range(60)))
