"""Hard functions of 30 variables in [0, 1], and the best hypervolume that a few solutions of each can have.

ZDT's optima (Zitzler, Deb and Thiele, 2000) lie on a bound. The others have the same fronts, with optima on a curve.
"""

import moocore
import numpy as np
import torch

_SHAPES = {
    "convex": lambda first, g: 1 - (first / g).sqrt(),
    "concave": lambda first, g: 1 - (first / g) ** 2,
    "broken": lambda first, g: 1 - (first / g).sqrt() - first / g * torch.sin(10 * torch.pi * first),
}


def _curve(first):
    return 0.5 + 0.35 * torch.sin(2 * torch.pi * first + torch.arange(2, 31) * torch.pi / 30)


def _function(shape, on_curve):
    def function(x):
        first, rest = x[:, :1], x[:, 1:]
        g = 1 + 9 * ((rest - _curve(first)) ** 2 if on_curve else rest).mean(dim=1, keepdim=True)
        return torch.cat([first, g * _SHAPES[shape](first, g)], dim=1)

    return function


FUNCTIONS = {f"ZDT{number}": _function(shape, False) for number, shape in enumerate(_SHAPES, 1)}
FUNCTIONS |= {f"{shape} curve": _function(shape, True) for shape in _SHAPES}


def optimal_variables(name):
    first = torch.linspace(0, 1, 3001, dtype=torch.float64)[:, None]
    return torch.cat([first, _curve(first) * name.endswith("curve")], dim=1)


def best_of(points, count):
    """The largest hypervolume at (2, 2) of `count` of the points, by dynamic programming."""
    first, second = np.array(sorted(moocore.filter_dominated(points.clip(max=2)).tolist())).T
    volumes = (2 - first) * (2 - second)  # by the last point taken
    gains = (2 - first) * (second[:, None] - second)
    gains[np.tril_indices(len(first), -1)] = -np.inf
    for _ in range(count - 1):
        volumes = (volumes[:, None] + gains).max(axis=0)
    return volumes.max()
