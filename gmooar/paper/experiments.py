"""The paper's experiments as sweeps, with its published hypervolumes."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gmooar.schema.base import Preset
from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import Sweep

_ALL_METHODS = ("epo", "phn-epo", "phn-ls", "moo-svgd", "cosmos", "gmooar-u", "gmooar-hv")
_CONDITIONED_METHODS = _ALL_METHODS[-3:]


def _varies(setting: str, specs: Sequence[RunSpec]) -> bool:
    """Say whether specs differ in a setting, which is given by its dotted path."""
    get_value = operator.attrgetter(setting)
    return len({get_value(spec) for spec in specs}) > 1


class Panel(NamedTuple):
    """One sweep of an experiment: a column of a table, or a part of a figure.

    Attributes:
        name: Its name within the experiment.
        problem: The JSON of its problem's spec.
        methods: The kinds of the methods that it compares.
        published: The paper's hypervolumes as "mean ± standard deviation", in the order of `methods`.
        values: The settings that it varies, by their paths in a spec.
    """

    name: str
    problem: dict[str, Any]
    methods: Sequence[str]
    published: Sequence[str] = ()
    values: Mapping[str, list[Any]] = {}

    def sweep(
        self,
        seeds: int,
        preset: Preset = "paper",
        methods: Sequence[str] = (),
        training: Mapping[str, int | None] | None = None,
    ) -> Sweep:
        """Build the sweep that runs this panel.

        Args:
            seeds: How many seeds to run, from 0 upwards.
            preset: The runs' preset.
            methods: The kinds of the methods to run. By default, all of the panel's.
            training: Training settings that override the preset's.
        """
        spec: dict[str, Any] = {"problem": self.problem, "preset": preset, "training": training or {}}
        if "method.bandwidth" in self.values:
            spec["method"] = {"kind": "gmooar-u", "kernel": "gaussian"}
        grid = {"methods": methods or self.methods, "seeds": list(range(seeds)), "values": self.values}
        return Sweep.model_validate({"spec": spec, **grid})

    def is_run_by(self, specs: Sequence[RunSpec]) -> bool:
        """Say whether the runs with these `specs` repeat this panel.

        They must have its problem, and vary what it varies and no more. They must also have either all of its methods,
        or some of them under the paper's preset.
        """
        problem = RunSpec.model_validate({"problem": self.problem}).problem
        if any(spec.problem != problem for spec in specs):
            return False
        methods = {spec.method.kind for spec in specs}
        presets = {spec.preset for spec in specs}
        if not (methods == set(self.methods) or (methods < set(self.methods) and presets == {"paper"})):
            return False
        variants = {spec.model_dump_json(include={"method", "training", "preset", "solutions"}) for spec in specs}
        combinations = math.prod(len(choices) for choices in self.values.values())
        if len(variants) > len(methods) * combinations:
            return False
        return all(_varies(setting, specs) for setting in self.values)

    def list_departures(self, spec: RunSpec) -> list[str]:
        """List, as phrases, the settings in which a run's `spec` differs from the paper's. Swept ones do not count."""
        if spec.preset != "paper":
            return [f"the {spec.preset} preset"]
        paper_spec = self.sweep(1, methods=[spec.method.kind]).variants()[0].fill_defaults()
        changed: list[tuple[str, Any]] = []
        for part in ("training", "method"):
            paper_part = getattr(paper_spec, part)
            for name, value in getattr(spec, part):
                if value not in (None, getattr(paper_part, name)) and f"{part}.{name}" not in self.values:
                    changed.append((name, value))
        if spec.solutions != paper_spec.solutions:
            changed.append(("solutions", spec.solutions))
        if spec.reference_point != paper_spec.reference_point:
            changed.append(("reference_point", spec.reference_point))
        return [f"{name.replace('_', ' ')} = {value}" for name, value in changed]


class Experiment(NamedTuple):
    """One of the paper's tables or figures.

    Attributes:
        title: Its number in the paper, and its subject.
        seeds: How many seeds the paper used.
        panels: Its sweeps.
        training_rows: If the user supplies the data, the number of training rows that the paper's has.
        caveats: What a reader of its results must know, as docs/paper.md says too.
    """

    title: str
    seeds: int
    panels: Sequence[Panel]
    training_rows: int | None = None
    caveats: Sequence[str] = ()


def _make_table_panel(kind: str, *published: str) -> Panel:
    return Panel(kind, {"kind": kind, "protocol": "paper"}, _ALL_METHODS, published)


def _make_celeba_panel(tasks: str, *published: str) -> Panel:
    return Panel(f"celeba-{tasks}", {"kind": "celeba", "tasks": tasks}, _CONDITIONED_METHODS, published)


def _make_ablation_panel(name: str, setting: str, values: list[float]) -> Panel:
    return Panel(name, {"kind": "compas", "protocol": "paper"}, ["gmooar-u"], values={setting: values})


_CELEBA_ROWS = 162_770
_CELEBA_CAVEAT = "We have not run on the real CelebA, so the published values are not confirmed."
_SVGD_CAVEAT = "MOO-SVGD's neural form is not public, so ours cannot match its published figures exactly."
_REGIONS = [{"min_angle": low, "max_angle": high} for low, high in ((0, 90), (25, 75), (40, 65))]

EXPERIMENTS = {
    "figure-2": Experiment(
        "Figure 2: test functions",
        1,
        [
            Panel(f"{kind}-{objectives}", {"kind": kind, "objectives": objectives}, _CONDITIONED_METHODS)
            for kind, objectives in (("dtlz2", 2), ("dtlz2", 3), ("scaled-dtlz2", 2), ("maf1", 3))
        ],
        caveats=[
            "Under the paper's recipe, we find that gmooar-u has less hypervolume than COSMOS on MaF1, and is less "
            "even on DTLZ2 with two objectives."
        ],
    ),
    "figure-3": Experiment(
        "Figure 3: regions of interest",
        1,
        [Panel("dtlz2-3", {"kind": "dtlz2", "objectives": 3}, ["gmooar-u"], values={"method.region": _REGIONS})],
        caveats=["The paper's text gives no angles, so these are ours."],
    ),
    "table-1": Experiment(
        "Table 1, Figures 4 and 10: overlapping images",
        10,
        [Panel(kind, {"kind": kind}, _ALL_METHODS) for kind in ("multi-mnist", "multi-fashion", "multi-fashion-mnist")],
        caveats=[
            "The paper's pairs are not available and ours are harder, so no published value is shown.",
            _SVGD_CAVEAT,
        ],
    ),
    "table-2": Experiment(
        "Table 2, Figure 5: accuracy and fairness",
        10,
        [
            _make_table_panel(
                "adult",
                "3.342 ± 0.001",
                "3.340 ± 0.006",
                "3.341 ± 0.008",
                "3.330 ± 0.008",
                "3.336 ± 0.006",
                "3.344 ± 0.004",
                "3.345 ± 0.005",
            ),
            _make_table_panel(
                "compas",
                "3.709 ± 0.002",
                "3.709 ± 0.004",
                "3.698 ± 0.007",
                "3.716 ± 0.011",
                "3.710 ± 0.004",
                "3.719 ± 0.008",
                "3.714 ± 0.008",
            ),
            _make_table_panel(
                "default-credit",
                "3.119 ± 0.001",
                "3.111 ± 0.005",
                "3.121 ± 0.003",
                "3.110 ± 0.005",
                "3.114 ± 0.005",
                "3.123 ± 0.004",
                "3.123 ± 0.002",
            ),
        ],
        caveats=[
            "The data's preparation and the measure of fairness are the paper's, flaws included.",
            "Most gaps between methods are about as large as those between seeds, so our runs do not confirm the "
            "published ranking.",
            _SVGD_CAVEAT,
        ],
    ),
    "table-3": Experiment(
        "Table 3, Figure 6: two tasks of CelebA",
        5,
        [
            _make_celeba_panel("easy", "3.700 ± 0.005", "3.710 ± 0.005", "3.711 ± 0.005"),
            _make_celeba_panel("hard", "2.217 ± 0.002", "2.217 ± 0.002", "2.222 ± 0.006"),
        ],
        _CELEBA_ROWS,
        [_CELEBA_CAVEAT],
    ),
    "table-4": Experiment(
        "Table 4, Figure 7: many tasks of CelebA",
        3,
        [
            _make_celeba_panel("3", "6.925 ± 0.005", "6.953 ± 0.004", "6.967 ± 0.007"),
            _make_celeba_panel("5", "11.56 ± 0.09", "15.19 ± 0.18", "15.34 ± 0.06"),
            _make_celeba_panel("10", "118.1 ± 1.0", "215.0 ± 6.1", "217.8 ± 1.5"),
            _make_celeba_panel("15", "1805 ± 52", "4057 ± 47", "not run"),
        ],
        _CELEBA_ROWS,
        [_CELEBA_CAVEAT, 'We read the paper\'s "Bags" as Bangs.'],
    ),
    "figure-8": Experiment(
        "Figure 8: the vectors' learning rate and the bandwidth",
        10,
        [
            _make_ablation_panel(
                "vector-learning-rate", "training.vector_learning_rate", [5e-5, 5e-4, 5e-3, 5e-2, 0.5]
            ),
            _make_ablation_panel("bandwidth", "method.bandwidth", [1e-4, 1e-3, 0.01, 0.1, 1.0]),
        ],
        caveats=["The paper's text gives no grid, so these values are ours: a decade apart around its settings."],
    ),
}
SHOWN_BY = {
    "figure-4": "table-1",
    "figure-10": "table-1",
    "figure-5": "table-2",
    "figure-6": "table-3",
    "figure-7": "table-4",
}
"""Figures that are drawn from a table's runs."""


def find_experiment(specs: Sequence[RunSpec]) -> tuple[Experiment, Panel] | None:
    """Find the experiment and panel that the runs with these `specs` repeat, or None.

    If both an ablation and a table match, the ablation is returned.
    """
    found = [
        (experiment, panel)
        for experiment in EXPERIMENTS.values()
        for panel in experiment.panels
        if panel.is_run_by(specs)
    ]
    return max(found, key=lambda pair: len(pair[1].values), default=None)
