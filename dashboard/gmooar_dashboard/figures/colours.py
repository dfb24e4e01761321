"""Each run's own colour, which reads on both themes."""

from collections.abc import Sequence

from gmooar.schema.comparison import Variant

_VERMILION, _AMBER, _BROWN = "#e0661a", "#c98a00", "#a9744f"
COLOURS = ["#2c98d4", _VERMILION, "#009e73", "#cc79a7", _AMBER, "#8a6fd1", "#8a9a1f", _BROWN]
_SYMBOLS = ["circle", "diamond", "square", "x", "cross", "circle-open", "diamond-open", "square-open"]


def of_run(run_id: str) -> str:
    """The server counts an id's last digit up from run to run, and gives a sweep's seeds the same."""
    return COLOURS[int(run_id[-1], 16) % len(COLOURS)]


def page_style(run_id: str) -> dict[str, str]:
    """Draws a page's fronts in the run's colour, and keeps the marker of a choice apart from it."""
    colour = of_run(run_id)
    return {"--front": colour} | ({"--choice": "var(--blue)"} if colour in (_VERMILION, _AMBER, _BROWN) else {})


def of_variants(variants: Sequence[Variant]) -> list[dict[str, str]]:
    """A marker each, in its first run's colour. Only where two would look alike does the later take a spare one."""
    own = [of_run(variant.runs[0].id) for variant in variants]
    spare, colours = [colour for colour in COLOURS if colour not in own], list[str]()
    for colour in own:
        colours.append(spare.pop(0) if colour in colours and spare else colour)
    return [
        {"color": colour, "symbol": _SYMBOLS[(COLOURS.index(colour) + colours[:index].count(colour)) % len(_SYMBOLS)]}
        for index, colour in enumerate(colours)
    ]
