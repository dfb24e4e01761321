import io

import moocore
import pandas as pd
import pytest
from scipy import stats

from gmooar.comparison import Entrant, compare, format_csv
from gmooar.errors import InputError
from gmooar.paper.experiments import EXPERIMENTS, find_experiment
from gmooar.schema.comparison import Outcome
from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import Sweep
from tests.support import tables

DTLZ2 = {"problem": {"kind": "dtlz2"}}


def entrant(points, **spec):
    front = {"objectives": points, "plotted": points}
    outcome = Outcome(fronts={"test": front}, rows={}, parameters=7, steps=10, seconds=1)
    return Entrant("id", RunSpec.model_validate(DTLZ2 | spec).fill_defaults(), outcome)


@pytest.mark.compatibility
def test_seeds_are_grouped_under_one_reference_point_with_students_interval():
    fronts = [[[0.1 * seed, 1], [1, 0.3]] for seed in (1, 4, 2)]
    entrants = [entrant(front, seed=seed) for seed, front in enumerate(fronts)]
    entrants += [entrant([[0.5, 0.5], [2.5, 0]], method={"kind": "cosmos"}, reference_point=[3, 1.5]), entrants[0]]
    comparison = compare([*entrants, entrants[0]._replace(outcome=None)], "test")
    ours, cosmos = comparison.variants
    volumes = [moocore.hypervolume(front, ref=[3, 2]) for front in fronts]
    low, high = stats.ttest_1samp(volumes, 0).confidence_interval()
    assert comparison.reference_point == [3, 2]
    assert (ours.hypervolume.mean, ours.hypervolume.margin) == pytest.approx(((low + high) / 2, (high - low) / 2))
    assert (ours.label, ours.median_run.seed, cosmos.label) == ("GMOOAR, uniformity", 2, "COSMOS")
    assert (cosmos.hypervolume.mean, cosmos.hypervolume.margin) == (4, None)
    assert comparison.unfinished == 1 and "counted once" in comparison.warnings[0]
    assert pd.read_csv(io.BytesIO(format_csv(comparison)))["seeds"].tolist() == [3, 1]


def test_a_varied_setting_names_its_variants():
    entrants = [entrant([[0, 1], [1, 0]], training={"vector_learning_rate": rate}) for rate in (0.1, 0.01)]
    comparison = compare([*entrants, entrant([[0, 1], [1, 0]], method={"kind": "phn-ls"})], "test")
    assert comparison.swept == ["training.vector_learning_rate"]
    assert [variant.label for variant in comparison.variants][1:] == [
        "GMOOAR, uniformity, vector learning rate 0.01",
        "PHN-LS",
    ]


@pytest.mark.parametrize(
    "problems",
    [
        ({"kind": "dtlz2"}, {"kind": "scaled-dtlz2"}),
        ({"kind": "dtlz2"}, {"kind": "dtlz2", "objectives": 3}),
        ({"kind": "adult"}, {"kind": "adult", "protocol": "paper"}),
    ],
)
def test_runs_whose_objectives_differ_are_refused(problems):
    with pytest.raises(InputError, match="objectives are not defined alike"):
        compare([entrant([[0, 1], [1, 0]], problem=problem) for problem in problems], "test")


def test_a_method_skips_the_settings_that_it_lacks():
    spec = DTLZ2 | {"preset": "paper", "method": {"kind": "gmooar-u", "penalty": 3, "region": {"min_angle": 9}}}
    values = {"method.bandwidth": [0.1, "0.10", 1], "training.vector_learning_rate": [0, 0.1]}
    sweep = Sweep(spec=spec, methods=["gmooar-u", "gmooar-hv", "cosmos"], values=values)
    variants = [variant.fill_defaults() for variant in sweep.variants()]
    assert [variant.method.kind for variant in variants] == ["gmooar-u"] * 4 + ["gmooar-hv"] * 2 + ["cosmos"]
    assert {variant.method.penalty for variant in variants} == {3}
    assert sweep.make_run_spec(variants[1], 4).name.endswith(
        "(gmooar-u, bandwidth=0.1, vector_learning_rate=0.1, seed 4)"
    )


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"methods": ["nsga"]}, "no method 'nsga'"),
        ({"values": {"seed": [1]}}, "under `seeds`"),
        ({"values": {"method.bandwith": [1]}}, "has this setting"),
        ({"values": {"training.steps.x": [1]}}, r"training\.steps"),
        ({"values": {"solutions": [1]}}, "solutions: .*greater than or equal to 2"),
        ({"seeds": list(range(300)), "values": {"solutions": [2, 3]}}, "600 runs, and the limit is 500"),
    ],
)
def test_a_wrong_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        Sweep(spec=DTLZ2, **grid).variants()


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_each_experiment_of_the_paper_is_a_sound_sweep(preset):
    for experiment in EXPERIMENTS.values():
        for panel in experiment.panels:
            assert len({spec.fill_defaults().model_dump_json() for spec in panel.sweep(1, preset).variants()}) >= 3
            assert len(panel.published) in (0, len(panel.methods))


def test_runs_are_averaged_only_under_one_name_and_published_models_never():
    front = [[0, 1], [1, 0]]
    names = ["first (seed 0)", "first seed=1", "second", "first"]
    entrants = [entrant(front, name=name, seed=seed)._replace(id=str(seed)) for seed, name in enumerate(names)]
    variants = compare(entrants, "test").variants
    assert [(v.label, [run.seed for run in v.runs]) for v in variants] == [("first", [0, 1, 3]), ("second", [2])]
    twins = [entrants[2]._replace(id=run_id, published=True) for run_id in "ab"]
    comparison = compare(twins, "test")
    assert [variant.label for variant in comparison.variants] == ["second (a)", "second (b)"]
    assert "fitted elsewhere" in comparison.warnings[0]


def test_a_tables_objectives_are_alike_whatever_they_are_called(loans_table):
    def of_table(*objectives):
        spec = RunSpec(problem=tables.problem(objectives), reference_point=[2, 2]).fill_defaults(loans_table)
        return entrant([[0, 1], [1, 0]])._replace(spec=spec)

    usual = of_table(tables.APPROVED, tables.BY_SEX)
    renamed = of_table(tables.APPROVED | {"name": "loan"}, tables.BY_SEX | {"name": "parity", "of": "loan"})
    comparison = compare([usual, renamed], "test")
    assert ([v.label for v in comparison.variants], comparison.warnings) == (
        ["approved against fairness", "loan against parity"],
        [],
    )
    with pytest.raises(InputError, match=r"objective 2's criterion 'demographic_parity', and .* 'equalized_odds'"):
        compare([usual, of_table(tables.APPROVED, tables.BY_SEX | {"criterion": "equalized_odds"})], "test")


def test_each_experiment_is_known_by_its_runs_and_no_other_runs_are():
    for experiment in EXPERIMENTS.values():
        for panel in experiment.panels:
            specs = [spec.fill_defaults() for spec in panel.sweep(1).variants()]
            assert find_experiment(specs) == (experiment, panel)
            assert [change for spec in specs for change in panel.list_departures(spec)] == []
            shorter = panel.sweep(1, training={"steps": 3}).variants()[0].fill_defaults()
            assert panel.list_departures(shorter) == ["steps = 3"]
    own = Sweep(spec=DTLZ2, methods=["cosmos", "gmooar-u", "gmooar-hv"], values={"training.steps": [5, 6]})
    assert find_experiment([spec.fill_defaults() for spec in own.variants()]) is None
    assert find_experiment([RunSpec(**DTLZ2, seed=seed).fill_defaults() for seed in (0, 1)]) is None
