"""A small picture of a front, for lists."""

from urllib.parse import quote

from gmooar.schema.results import Matrix


def _to_svg(x: float, y: float) -> str:
    """Convert a place in the unit square to the picture's coordinates."""
    return f"{5 + 74 * x:.1f},{51 - 46 * y:.1f}"


def _project(point: list[float]) -> list[float]:
    """Project a point of the unit cube along the diagonal. A point of the unit square stays as it is."""
    if len(point) == 2:
        return point
    x, y, z = point
    return [(1 + y - x) / 2, (2 + 2 * z - x - y) / 4]


def draw_thumbnail(points: Matrix, colour: str) -> str:
    """Draw a front as dots for two or three objectives, and as lines across parallel axes for more.

    Args:
        points: Objective values, shape (solutions, objectives). With none, the picture is empty.
        colour: A CSS colour.

    Returns:
        An SVG as a data URL.
    """
    ranges = [(min(column), max(column) - min(column) or 1) for column in zip(*points, strict=True)]
    scaled = [[(value - low) / width for value, (low, width) in zip(point, ranges, strict=True)] for point in points]
    if len(ranges) > 3:
        last = len(ranges) - 1
        strokes = ["L".join(_to_svg(axis / last, y) for axis, y in enumerate(point)) for point in scaled]
        stroke_width: float = 0.6
    else:
        strokes = [f"{_to_svg(*_project(point))}h0" for point in scaled]
        stroke_width = 4
    path = f'<path d="M{"M".join(strokes)}" stroke-width="{stroke_width}"/>' if points else ""
    style = f'fill="none" stroke="{colour}" stroke-linecap="round"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 84 56" {style}>{path}</svg>'
    return "data:image/svg+xml," + quote(svg)
