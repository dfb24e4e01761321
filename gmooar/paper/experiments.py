"""The paper's experiments as sweeps, with its published hypervolumes."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gmooar.schema.base import Preset
from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import Sweep

_ALL = ("epo", "phn-epo", "phn-ls", "moo-svgd", "cosmos", "gmooar-u", "gmooar-hv")
_CONDITIONED = _ALL[-3:]


class Panel(NamedTuple):
    """One sweep: a column of a table, or a part of a figure."""

    name: str
    problem: dict[str, Any]
    methods: Sequence[str]
    published: Sequence[str] = ()
    """Mean and standard deviation, in the order of `methods`."""
    values: Mapping[str, list[Any]] = {}

    def sweep(
        self,
        seeds: int,
        preset: Preset = "paper",
        methods: Sequence[str] = (),
        training: Mapping[str, int | None] | None = None,
    ) -> Sweep:
        spec: dict[str, Any] = {"problem": self.problem, "preset": preset, "training": training or {}}
        if "method.bandwidth" in self.values:
            spec["method"] = {"kind": "gmooar-u", "kernel": "gaussian"}
        grid = {"methods": methods or self.methods, "seeds": list(range(seeds)), "values": self.values}
        return Sweep.model_validate({"spec": spec, **grid})

    def is_run_by(self, specs: Sequence[RunSpec]) -> bool:
        """Whether these have its problem and vary what it varies, with either its methods or the paper's preset."""
        problem = RunSpec.model_validate({"problem": self.problem}).problem
        if any(spec.problem != problem for spec in specs):
            return False
        methods = {spec.method.kind for spec in specs}
        alike = methods == set(self.methods) or (methods < set(self.methods) and {s.preset for s in specs} == {"paper"})
        variants = {spec.model_dump_json(include={"method", "training", "preset", "solutions"}) for spec in specs}
        alike &= len(variants) <= len(methods) * math.prod(map(len, self.values.values()))
        return alike and all(len(set(map(operator.attrgetter(setting), specs))) > 1 for setting in self.values)

    def departures(self, spec: RunSpec) -> list[str]:
        """Where a run's settings are not the paper's, apart from the swept ones."""
        if spec.preset != "paper":
            return [f"the {spec.preset} preset"]
        papers = self.sweep(1, methods=[spec.method.kind]).variants()[0].checked()
        parts = (("training.", spec.training, papers.training), ("method.", spec.method, papers.method))
        changed = [
            (name, value)
            for prefix, ours, theirs in parts
            for name, value in ours
            if value not in (None, getattr(theirs, name)) and prefix + name not in self.values
        ]
        changed += [("solutions", spec.solutions)] * (spec.solutions != papers.solutions)
        changed += [("reference_point", spec.reference_point)] * (spec.reference_point != papers.reference_point)
        return [f"{name.replace('_', ' ')} = {value}" for name, value in changed]


class Experiment(NamedTuple):
    title: str
    seeds: int
    """As many as the paper used."""
    panels: Sequence[Panel]
    training_rows: int | None = None
    """Where the user brings the data: how many there are in the paper's."""
    caveats: Sequence[str] = ()
    """What docs/paper.md says that a reader of its results must know."""


def _published_table(kind: str, *published: str) -> Panel:
    return Panel(kind, {"kind": kind, "protocol": "paper"}, _ALL, published)


def _celeba(tasks: str, *published: str) -> Panel:
    return Panel(f"celeba-{tasks}", {"kind": "celeba", "tasks": tasks}, _CONDITIONED, published)


def _ablation(name: str, setting: str, values: list[float]) -> Panel:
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
            Panel(f"{kind}-{objectives}", {"kind": kind, "objectives": objectives}, _CONDITIONED)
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
        [Panel(kind, {"kind": kind}, _ALL) for kind in ("multi-mnist", "multi-fashion", "multi-fashion-mnist")],
        caveats=[
            "The paper's pairs are not available and ours are harder, so no published value is shown.",
            _SVGD_CAVEAT,
        ],
    ),
    "table-2": Experiment(
        "Table 2, Figure 5: accuracy and fairness",
        10,
        [
            _published_table(
                "adult",
                *("3.342 ± 0.001", "3.340 ± 0.006", "3.341 ± 0.008", "3.330 ± 0.008"),
                *("3.336 ± 0.006", "3.344 ± 0.004", "3.345 ± 0.005"),
            ),
            _published_table(
                "compas",
                *("3.709 ± 0.002", "3.709 ± 0.004", "3.698 ± 0.007", "3.716 ± 0.011"),
                *("3.710 ± 0.004", "3.719 ± 0.008", "3.714 ± 0.008"),
            ),
            _published_table(
                "default-credit",
                *("3.119 ± 0.001", "3.111 ± 0.005", "3.121 ± 0.003", "3.110 ± 0.005"),
                *("3.114 ± 0.005", "3.123 ± 0.004", "3.123 ± 0.002"),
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
            _celeba("easy", "3.700 ± 0.005", "3.710 ± 0.005", "3.711 ± 0.005"),
            _celeba("hard", "2.217 ± 0.002", "2.217 ± 0.002", "2.222 ± 0.006"),
        ],
        _CELEBA_ROWS,
        [_CELEBA_CAVEAT],
    ),
    "table-4": Experiment(
        "Table 4, Figure 7: many tasks of CelebA",
        3,
        [
            _celeba("3", "6.925 ± 0.005", "6.953 ± 0.004", "6.967 ± 0.007"),
            _celeba("5", "11.56 ± 0.09", "15.19 ± 0.18", "15.34 ± 0.06"),
            _celeba("10", "118.1 ± 1.0", "215.0 ± 6.1", "217.8 ± 1.5"),
            _celeba("15", "1805 ± 52", "4057 ± 47", "not run"),
        ],
        _CELEBA_ROWS,
        [_CELEBA_CAVEAT, 'We read the paper\'s "Bags" as Bangs.'],
    ),
    "figure-8": Experiment(
        "Figure 8: the vectors' learning rate and the bandwidth",
        10,
        [
            _ablation("vector-learning-rate", "training.vector_learning_rate", [5e-5, 5e-4, 5e-3, 5e-2, 0.5]),
            _ablation("bandwidth", "method.bandwidth", [1e-4, 1e-3, 0.01, 0.1, 1.0]),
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


def experiment_of(specs: Sequence[RunSpec]) -> tuple[Experiment, Panel] | None:
    """The part of the paper that these runs repeat, if any. An ablation goes before the table with its problem."""
    found = [(e, panel) for e in EXPERIMENTS.values() for panel in e.panels if panel.is_run_by(specs)]
    return max(found, key=lambda pair: len(pair[1].values), default=None)
