"""Each run's own colour, which is legible in both themes."""

from collections.abc import Sequence

from gmooar.schema.comparison import Variant

_VERMILION = "#e0661a"
_AMBER = "#c98a00"
_BROWN = "#a9744f"
COLOURS = ["#2c98d4", _VERMILION, "#009e73", "#cc79a7", _AMBER, "#8a6fd1", "#8a9a1f", _BROWN]
_SYMBOLS = ["circle", "diamond", "square", "x", "cross", "circle-open", "diamond-open", "square-open"]


def get_run_colour(run_id: str) -> str:
    """Return a run's colour, by the last digit of its id.

    The server counts that digit up from run to run, and gives the seeds of a sweep's variant the same one.
    """
    return COLOURS[int(run_id[-1], 16) % len(COLOURS)]


def make_page_style(run_id: str) -> dict[str, str]:
    """Make the CSS variables that draw a page's fronts in the run's colour, and the chosen point in another."""
    colour = get_run_colour(run_id)
    style = {"--front": colour}
    if colour in (_VERMILION, _AMBER, _BROWN):  # too near the chosen point's usual orange
        style["--choice"] = "var(--blue)"
    return style


def assign_markers(variants: Sequence[Variant]) -> list[dict[str, str]]:
    """Give each variant a Plotly marker in its first run's colour.

    Where two would look alike, the later one takes an unused colour or, when none is left, another symbol.
    """
    run_colours = [get_run_colour(variant.runs[0].id) for variant in variants]
    unused = [colour for colour in COLOURS if colour not in run_colours]
    assigned: list[str] = []
    markers = []
    for run_colour in run_colours:
        colour = unused.pop(0) if run_colour in assigned and unused else run_colour
        symbol = _SYMBOLS[(COLOURS.index(colour) + assigned.count(colour)) % len(_SYMBOLS)]
        assigned.append(colour)
        markers.append({"color": colour, "symbol": symbol})
    return markers
