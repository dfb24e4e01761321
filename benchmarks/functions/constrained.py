"""`fit` with default settings on constrained problems, beside pymoo's NSGA-II. pymoo judges every design."""

import statistics
import time

import numpy as np
import torch

import gmooar
from benchmarks.common import parser, print_head, print_row
from tests.support import constrained


def main(seeds: int, method: str = "gmooar-u") -> None:
    torch.set_num_threads(1)
    print_head("Problem", "Infeasible", "Our 15, of their best 15", "Our curve, of their 100", "Seconds")
    for name in constrained.PROBLEMS:
        infeasible, solutions, curves, times = 0, [], [], []
        for seed in range(seeds):
            started = time.process_time()
            model = gmooar.fit(constrained.problem(name), method, seed=seed)
            times.append(time.process_time() - started)
            theirs = constrained.nsga2(name, seed)
            for points, shares, which in ((model.front().points, solutions, 0), (model.summary.curve, curves, 1)):
                objectives, limits = constrained.judged(name, model, [point.preference for point in points])
                infeasible += int((np.reshape(limits, (len(points), -1)) > 0).any(axis=1).sum())
                shares.append(constrained.shares(objectives, theirs)[which])
        cells = [f"{statistics.median(own):.1%} ({min(own):.1%})" for own in (solutions, curves)]
        print_row([name, infeasible, *cells, round(statistics.median(times))])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--method", default="gmooar-u")
    main(**vars(options.parse_args()))
