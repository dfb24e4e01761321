"""An engineering design: a steel cantilever of five sections, as light and as stiff as it can be."""

import torch

import gmooar

SECTION, WIDTH, LOAD, MODULUS, DENSITY = 0.4, 0.05, 5_000, 200e9, 7_850  # m, m, N, Pa, kg/m3


def beam(heights: torch.Tensor) -> torch.Tensor:
    """Each section's height in metres, from the tip to the wall, gives the mass in kg and the tip's sag in mm."""
    leverage = (SECTION * torch.arange(6)).pow(3).diff() / 3
    sag = (LOAD * leverage / (MODULUS * WIDTH * heights**3 / 12)).sum(dim=1)
    return torch.stack([DENSITY * SECTION * WIDTH * heights.sum(dim=1), 1000 * sag], dim=1)


if __name__ == "__main__":
    model = gmooar.fit(gmooar.FunctionProblem(beam, [0.05] * 5, [0.25] * 5, ["mass", "sag"]), steps=600)
    point = model.select(minimize="mass", at_most={"sag": 5}).point
    print("{:.1f} kg, {:.2f} mm".format(*point.objectives), model.predict(preference=point.preference))
