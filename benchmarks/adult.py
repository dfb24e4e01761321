"""Adult with default settings, read off the test front. Each seed is the run's and the split's."""

import itertools

import numpy as np

from benchmarks.common import parser, print_head, print_row, train


def main() -> None:
    seeds = range(parser(__doc__).parse_args().seeds)
    print_head(
        "Seed",
        "Best accuracy",
        "Best at a gap of at most 0.03",
        "Most that weight on fairness widens the gap",
        "Largest move of a weight",
        "`select` at 0.03: accuracy, gap",
    )
    for seed in seeds:
        model, snapshots = train({"problem": {"kind": "adult", "split": {"seed": seed}}, "seed": seed})
        points = sorted((p for p in model.front("test").points if not p.dominated), key=lambda p: p.preference[1])
        accuracies, gaps = (np.array([p.metrics[key] for p in points]) for key in ("income.accuracy", "fairness.gap"))
        chosen = model.select(maximize="income.accuracy", at_most={"fairness.gap": 0.03}).test.metrics
        print_row(
            [
                seed,
                f"{accuracies.max():.4f}",
                f"{accuracies[gaps <= 0.03].max(initial=0):.4f}",
                f"{max(0, *(fairer - gap for gap, fairer in itertools.combinations(gaps, 2))):.4f}",
                f"{np.abs(np.subtract(snapshots[-1].vectors, snapshots[0].vectors)).max():.2f}",
                f"{chosen['income.accuracy']:.4f}, {chosen['fairness.gap']:.4f}",
            ]
        )


if __name__ == "__main__":
    main()
