"""`gmooar-hv` with default settings on hard functions of 30 variables, beside pymoo's NSGA-II given the same time."""

import math
import statistics
import time

import moocore
import numpy as np
import torch
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.termination.max_time import TimeBasedTermination

import gmooar
from benchmarks.common import parser, print_head, print_row
from tests.support.functions import FUNCTIONS, best_of, optimal_variables

CASES = [(name, 1) for name in FUNCTIONS] + [("ZDT2", 1000), ("broken curve", 1000)]


class ForPymoo(Problem):
    def __init__(self, function: object) -> None:
        super().__init__(n_var=30, n_obj=2, xl=0, xu=1)
        self.function = function

    def _evaluate(self, x: np.ndarray, out: dict[str, np.ndarray], *_: object, **__: object) -> None:
        out["F"] = self.function(torch.from_numpy(x)).numpy()


def main(seeds: int) -> None:
    torch.set_num_threads(1)
    print_head("Function", "Second objective times", "Ours", "Seconds", "NSGA-II of 100, its best 15")
    for name, factor in CASES:
        plain = FUNCTIONS[name]

        def scaled(x: torch.Tensor, plain: object = plain, factor: int = factor) -> torch.Tensor:
            return plain(x) * torch.tensor([1, factor])

        best = best_of(plain(optimal_variables(name)).numpy(), 15)
        shares, times = ([], []), []
        for seed in range(seeds):
            started = time.perf_counter()
            model = gmooar.fit(gmooar.FunctionProblem(scaled, [0] * 30, [1] * 30, ["a", "b"]), "gmooar-hv", seed=seed)
            times.append(time.perf_counter() - started)
            chosen = [model.predict(preference=point.preference)[0]["x"]["value"] for point in model.front().points]
            shares[0].append(moocore.hypervolume(plain(torch.tensor(chosen).double()).numpy(), ref=[2, 2]) / best)
            found = minimize(ForPymoo(scaled), NSGA2(100), TimeBasedTermination(times[-1]), seed=seed)
            shares[1].append(best_of(found.F / [1, factor], 15) / best)
        ours, *baselines = (f"{statistics.median(own):.2%} ({min(own):.2%})" for own in shares)
        print_row([name, f"{factor:,}", ours, math.ceil(statistics.median(times)), *baselines])


if __name__ == "__main__":
    main(parser(__doc__).parse_args().seeds)
