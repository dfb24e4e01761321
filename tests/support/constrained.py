"""Constrained test problems in torch, by pymoo's names. pymoo itself judges what is found, and supplies the rival."""

import moocore
import numpy as np
import torch
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.optimize import minimize
from pymoo.problems import get_problem

import gmooar
from tests.support.functions import best_of


def _binh_korn(a, b):
    return [4 * (a**2 + b**2), (a - 5) ** 2 + (b - 5) ** 2], [
        (a - 5) ** 2 + b**2 - 25,
        7.7 - (a - 8) ** 2 - (b + 3) ** 2,
    ]


def _srinivas(a, b):
    return [2 + (a - 2) ** 2 + (b - 1) ** 2, 9 * a - (b - 1) ** 2], [a**2 + b**2 - 225, a + 10 - 3 * b]


def _tanaka(a, b):
    return [a, b], [1 + 0.1 * (16 * torch.atan2(a, b)).cos() - a**2 - b**2, (a - 0.5) ** 2 + (b - 0.5) ** 2 - 0.5]


def _osyczka(a, b, c, d, e, f):
    away = 25 * (a - 2) ** 2 + (b - 2) ** 2 + (c - 1) ** 2 + (d - 4) ** 2 + (e - 1) ** 2
    limits = [2 - a - b, a + b - 6, b - a - 2, a - 3 * b - 2, (c - 3) ** 2 + d - 4, 4 - (e - 3) ** 2 - f]
    return [-away, sum(each**2 for each in (a, b, c, d, e, f))], limits


def _welded_beam(weld, length, height, width):
    reach = (length**2 + (weld + height) ** 2).sqrt() / 2
    inertia = 2**0.5 * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    direct, twist = 6000 / (2**0.5 * weld * length), 6000 * (14 + length / 2) * reach / inertia
    shear = (direct**2 + twist**2 + direct * twist * length / reach).sqrt()
    buckling = 64746.022 * (1 - 0.0282346 * height) * height * width**3
    cost = 1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length)
    limits = [shear - 13_600, 504_000 / (width * height**2) - 30_000, weld - width, 6000 - buckling]
    return [cost, 2.1952 / (width * height**3)], limits


def _truss(first, second, drop):
    long, short = drop.hypot(torch.tensor(4.0)), drop.hypot(torch.tensor(1.0))
    stress = torch.maximum(20 * long / first, 80 * short / second) / drop
    return [first * long + second * short, stress], [stress - 1e5]


PROBLEMS = {"bnh": _binh_korn, "srn": _srinivas, "tnk": _tanaka, "osy": _osyczka}
PROBLEMS |= {"welded_beam": _welded_beam, "truss2d": _truss}


def problem(name):
    def part(index):
        return lambda x: torch.stack(PROBLEMS[name](*x.unbind(1))[index], dim=1)

    return gmooar.FunctionProblem(part(0), *get_problem(name).bounds(), ["first", "second"], constraints=part(1))


def judged(name, model, preferences):
    """pymoo's objectives and constraints, in float64, for the model's designs."""
    designs = np.array([model.predict(preference=preference)[0]["x"]["value"] for preference in preferences])
    return get_problem(name).evaluate(designs, return_values_of=["F", "G"])


def nsga2(name, seed, generations=250):
    return minimize(get_problem(name), NSGA2(100), ("n_gen", generations), seed=seed).F


def shares(ours, theirs):
    """Our hypervolume over that of as many of their points, the best, and of all. Both a tenth beyond their front."""
    scaled = [0.9 + (points - theirs.min(axis=0)) / np.ptp(theirs, axis=0) for points in (ours, theirs)]
    volume, whole = (moocore.hypervolume(points, ref=[2, 2]) for points in scaled)
    return volume / best_of(scaled[1], len(ours)), volume / whole
