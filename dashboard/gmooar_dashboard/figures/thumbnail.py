"""A small picture of a front, for lists."""

from urllib.parse import quote

from gmooar.schema.results import Matrix


def thumbnail(points: Matrix, colour: str) -> str:
    """An SVG as a data URL: dots for two objectives, dots seen along the diagonal for three, lines for more."""
    ranges = [(min(column), max(column) - min(column) or 1) for column in zip(*points, strict=True)]
    shares = [[(value - low) / width for value, (low, width) in zip(point, ranges, strict=True)] for point in points]

    def at(x: float, y: float) -> str:
        return f"{5 + 74 * x:.1f},{51 - 46 * y:.1f}"

    if len(ranges) > 3:
        strokes = ["L".join(at(i / (len(ranges) - 1), y) for i, y in enumerate(point)) for point in shares]
    else:
        flat = [p if len(p) == 2 else [(1 + p[1] - p[0]) / 2, (2 + 2 * p[2] - p[0] - p[1]) / 4] for p in shares]
        strokes = [f"{at(x, y)}h0" for x, y in flat]
    path = f'<path d="M{"M".join(strokes)}" stroke-width="{0.6 if len(ranges) > 3 else 4}"/>' if points else ""
    look = f'fill="none" stroke="{colour}" stroke-linecap="round"'
    return "data:image/svg+xml," + quote(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 84 56" {look}>{path}</svg>'
    )
