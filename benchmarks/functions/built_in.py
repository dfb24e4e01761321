"""Front quality on the test functions, what adapting the vectors gains, and how good any other preference is.

Objective values are computed here, by pymoo or by formula, from the decision vectors that `predict` returns.
"""

from collections.abc import Sequence
from typing import Any

import moocore
import numpy as np
from pymoo.problems import get_problem
from scipy.spatial import KDTree

from benchmarks.common import parser, print_head, print_row, train
from gmooar.core.model import Model

BEST_KNOWN = {("dtlz2", 2): 3.1909, ("scaled-dtlz2", 2): 2.4936, ("dtlz2", 3): 7.3901, ("maf1", 3): 5.4289}


def objective_values(model: Model, preferences: Sequence[Sequence[float]] | None = None) -> np.ndarray:
    preferences = preferences or [point.preference for point in model.front().points]
    x = np.array([model.predict(preference=preference)[0]["x"]["value"] for preference in preferences])
    if model.spec.problem.kind == "maf1":
        shape = [1 - x[:, 0] * x[:, 1], 1 - x[:, 0] * (1 - x[:, 1]), x[:, 0]]
        return (np.stack(shape) * (1 + ((x[:, 2:] - 0.5) ** 2).sum(axis=1))).T
    values = get_problem("dtlz2", n_var=x.shape[1], n_obj=len(preferences[0])).evaluate(x)
    return 0.7 * values + 0.3 if model.spec.problem.kind == "scaled-dtlz2" else values


def quality(models: Sequence[Model], best_known: float) -> list[str]:
    shares, spreads = [], []
    for values in map(objective_values, models):
        shares.append(moocore.hypervolume(values, ref=[2] * values.shape[1]) / best_known)
        nearest = KDTree(values).query(values, k=2)[0][:, 1]
        spreads.append(nearest.std() / nearest.mean())
    return [f"{np.median(shares):.2%} ({min(shares):.2%})", f"{np.median(spreads):.3f} ({max(spreads):.3f})"]


def main(seeds: int) -> None:
    def models(kind: str, objectives: int, method: dict[str, Any], **training: float) -> list[Model]:
        spec = {"problem": {"kind": kind, "objectives": objectives}, "method": method, "training": training}
        return [train(spec | {"seed": seed})[0] for seed in range(seeds)]

    print_head("Problem", "`gmooar-u` hypervolume", "spread", "`gmooar-hv` hypervolume", "spread")
    uniform = {}
    for case, best_known in BEST_KNOWN.items():
        uniform[case] = models(*case, {"kind": "gmooar-u"})
        by_volume = models(*case, {"kind": "gmooar-hv"})
        print_row(
            ["`{}`, {} objectives".format(*case), *quality(uniform[case], best_known), *quality(by_volume, best_known)]
        )

    print_head("`gmooar-u`'s vectors on `maf1`", "Hypervolume", "Spread")
    print_row(["adapted", *quality(uniform["maf1", 3], BEST_KNOWN["maf1", 3])])
    for start in ("random", "even"):
        frozen = models("maf1", 3, {"kind": "gmooar-u", "start": start}, vector_learning_rate=0)
        print_row([f"frozen, `start: {start}`", *quality(frozen, BEST_KNOWN["maf1", 3])])

    print_head("Distance to `dtlz2`'s true front: mean (largest)", "Learned vectors", "200 random preferences")
    for objectives in (2, 3):
        cells = []
        for preferences in (None, np.random.default_rng(0).dirichlet(np.ones(objectives), 200).tolist()):
            values = [objective_values(model, preferences) for model in uniform["dtlz2", objectives]]
            distances = np.linalg.norm(values, axis=2) - 1
            cells.append(f"{distances.mean():.1e} ({distances.max():.1e})")
        print_row([f"{objectives} objectives", *cells])


if __name__ == "__main__":
    main(parser(__doc__).parse_args().seeds)
