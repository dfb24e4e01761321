"""The interface between the Explore tab and a kind of problem.

Explore has what every kind shares: the slider with its figures, and the section "choose". A panel fills the sections
"check", "try" and "ship". Only the visible section follows the slider, in any of these ways:

- `place_answer` places an element that `Panel.answer` fills. There is one request at a time, however fast a drag is.
- `on_move` and `on_rest` are inputs for the panel's own callbacks.
- `gmooar.watchChoice` calls the panel's own script.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from dash import ALL, Input, Output, State, clientside_callback, html

from gmooar.schema.description import Description, Metric
from gmooar.schema.results import Matrix, Point, Split, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.components import Node, follows, format_preference

Section = Literal["choose", "check", "try", "ship"]
Thresholds = dict[str, float]
"""By objective, the decision thresholds that the user has moved after training."""

_MOST_FIGURES = 6


class Choice(TypedDict):
    """The chosen model, as assets/explore.js publishes it.

    Attributes:
        preference: Its position on the slider.
        goal: The goal that selected it, as JSON, if one did.
        thresholds: The moved thresholds, to give to `get_client`.
        label: Stands for it in a file's name.
        key: Differs between any two models, however they were chosen.
    """

    preference: list[float]
    goal: dict[str, Any] | None
    thresholds: Thresholds
    label: str
    key: str


class Slider(TypedDict):
    """What a plot along the slider needs.

    Attributes:
        names: The objectives' names.
        labels: What more weight on each objective buys.
        stops: With two objectives, the preference at each stop.
        thresholds: By task, the decision threshold in force, whether it was moved or not.
    """

    names: list[str]
    labels: list[str]
    stops: Matrix
    thresholds: dict[str, float]


class Query(Choice):
    """A choice that a section is to show.

    Attributes:
        section: The visible section.
        split: The split whose rows are shown.
        stored: The preference of the stored point whose figures stand for the choice, or None if it has to be scored.
        slider: The slider.
    """

    section: Section
    split: Split
    stored: list[float] | None
    slider: Slider


CHOICE = State("explore-choice", "data")
"""Gives a callback the `Choice`, which is brought up to date before any click."""


def on_move(section: Section) -> Input:
    """Return an input that is a `Query` several times a second during a drag, while `section` is visible."""
    return Input(f"explore-moved-{section}", "data")


def on_rest(section: Section) -> Input:
    """Return an input that is a `Query` once the slider has come to rest, while `section` is visible."""
    return Input(f"explore-rested-{section}", "data")


def follows_moves() -> dict[str, Any]:
    """Return the property that greys an element out until its section has been asked about the newest choice."""
    return follows("explore-choice")


def follows_rests() -> dict[str, Any]:
    """Return the property that greys an element out until the slider has come to rest."""
    return follows("explore-rested")


def place_answer(section: Section) -> html.Div:
    """Build the element that `Panel.answer` fills while `section` is visible. A section has at most one."""
    return html.Div(id={"answer": section}, className="stack answer", **follows_moves())


def describe_choice(choice: Choice) -> str:
    """Name a choice in a sentence, as in "the weights 0.25, 0.75 and the threshold 0.4"."""
    moved = "".join(f" and the threshold {value:g}" for value in choice["thresholds"].values())
    return f"the weights {format_preference(choice['preference'])}{moved}"


def tie_to_choice(name: str, choice: Choice, content: list[Node], otherwise: str) -> html.Div:
    """Wrap the result of a press, so that it is shown only while the model that it is about is the chosen one.

    Args:
        name: Tells it from the page's other such results.
        choice: The choice that it was made for.
        content: The result.
        otherwise: What stands in its place at any other choice.
    """
    children = [html.Div(content, className="stack"), html.P(otherwise, className="hint")]
    return html.Div(children, id={"tied": name}, className="tied", **{"data-key": choice["key"]})  # type: ignore[arg-type]


clientside_callback(
    "(choice, keys) => keys.map(key => key === choice?.key ? 'tied' : 'tied outdated')",
    Output({"tied": ALL}, "className"),
    Input("explore-choice", "data"),
    Input({"tied": ALL}, "data-key"),
)


@dataclass(frozen=True)
class Sections:
    """A panel's cards. A section that has none is left out.

    Attributes:
        check: The evidence about the chosen model.
        try_it: What it does with some inputs. The result comes first, since a phone shows little else at once.
        ship: Its downloads.
        opens_at: The section that is visible at first.
        with_split: The sections that offer the switch between validation and test. The others show test rows.
    """

    check: list[Node] = field(default_factory=list)
    try_it: list[Node] = field(default_factory=list)
    ship: list[Node] = field(default_factory=list)
    opens_at: Section = "choose"
    with_split: tuple[Section, ...] = ()


class Panel:
    """A kind's part of Explore.

    Attributes:
        offers_confidence: Whether a limit can be made to hold on new rows with some confidence.
        offers_axes: Whether the front can be plotted in any reported metrics.
        scores_any_preference: Whether a preference between the stored ones is scored. If not, the nearest one's figures
            stand for it.
        slides_over_beaten: Whether the slider also stops at models that another beats.
    """

    offers_confidence = False
    offers_axes = False
    scores_any_preference = True
    slides_over_beaten = False

    def can_show(self, run: Run) -> bool:
        """Tell whether the server can do what this panel asks of a run. If not, the run gets the generic panel."""
        return not run.cannot_predict

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the panel's cards, once for each visit to a run that has succeeded."""
        raise NotImplementedError

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Fetch the content of the visible section's `place_answer`. This runs several times a second in a drag."""
        raise NotImplementedError

    def list_figures(self, description: Description) -> list[Metric]:
        """List the metrics that stand beside the slider: all of them, unless they are too many."""
        return description.reported if len(description.reported) <= _MOST_FIGURES else description.headline_metrics

    def find_ends(self, run: Run, summary: Summary) -> dict[int, Point]:
        """Find, by objective index, the model that its slider must end at, so that the label there is true."""
        return {}
