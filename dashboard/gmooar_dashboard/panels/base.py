"""The interface between the Explore tab and a kind of problem.

Explore itself has what every kind shares: the front, the slider, the figures, choosing by a limit, and pins. A panel
adds the rest. Its own callbacks can follow the preference through these stores, which assets/explore.js fills:

- `explore-asked`: the preference whose figures are being fetched. It changes several times a second during a drag.
- `explore-settled`: the preference once the slider has come to rest. Slow queries use this one.
- `explore-choice`: the preference and its goal, brought up to date before any click. Use it as a `State`.
"""

from dataclasses import dataclass, field
from typing import Any

import dash_mantine_components as dmc
from dash import State, html

from gmooar.schema.description import Description
from gmooar.schema.results import Point, Split, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, follows

Thresholds = dict[str, float]
"""By objective, the decision thresholds that the user has moved after training."""
THRESHOLDS = State("explore-cut-offs", "data")
"""Passes those to a callback, which gives them to `get_client`."""


@dataclass(frozen=True)
class Context:
    """What a panel is built from. The panel must place each of the three components exactly once.

    Attributes:
        run: The run, which has succeeded.
        summary: Its summary, at the moved thresholds.
        predictions: The element that shows `Evaluation.predictions`.
        split_control: The switch between validation and test.
        pins: The Pins card.
    """

    run: Run
    summary: Summary
    predictions: html.Div
    split_control: dmc.SegmentedControl
    pins: Node

    def build_predictions_card(self, offer_split: bool = True) -> Node:
        """Place `predictions` and `split_control` in a card. Without `offer_split`, the switch is hidden."""
        if not offer_split:
            self.split_control.display = "none"
        title = "Predictions at this preference"
        return card(title, self.predictions, aside=self.split_control, **follows("explore-choice"))

    def hide_predictions(self) -> Node:
        """Place `predictions` and `split_control` out of sight, for a panel that uses neither."""
        return html.Div([self.predictions, self.split_control], hidden=True)


@dataclass(frozen=True)
class Layout:
    """A panel's components.

    Attributes:
        below: The cards under the front and the controls.
        above_front: A card over the front, beside the slider.
    """

    below: list[Node]
    above_front: Node = None


@dataclass(frozen=True)
class Query:
    """A request for a run's figures at one preference. `split` is the one whose predictions are shown."""

    run_id: str
    description: Description
    preference: list[float]
    split: Split
    thresholds: Thresholds


@dataclass(frozen=True)
class Evaluation:
    """What Explore shows at one preference.

    Attributes:
        validation: The figures on validation.
        test: The figures on test, if they were computed.
        predictions: The content of `Context.predictions`.
        remarks: Lines under the figures.
        rows: JSON for the panel's own callbacks, which find it under "rows" in the store `explore-reply`.
    """

    validation: Point
    test: Point | None = None
    predictions: list[Node] = field(default_factory=list)
    remarks: list[Node] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)


class Panel:
    """A kind's part of Explore. This class itself is the generic panel, which asks only for what every model has.

    Attributes:
        limits_any_metric: Whether a limit can be set on any reported metric, and not only on the headline ones.
        offers_confidence: Whether a limit can be made to hold on new rows with some confidence.
        offers_axes: Whether the front can be plotted in any reported metrics.
        warns_if_dominated: Whether to say so when a solution beats the chosen model. This needs figures that are
            measured just as the front's were.
        slides_over_dominated: Whether the slider also stops at dominated points.
    """

    limits_any_metric = False
    offers_confidence = False
    offers_axes = False
    warns_if_dominated = False
    slides_over_dominated = False

    def build(self, context: Context) -> Layout:
        """Build the panel's cards. Explore does not call this for a model that the server cannot run."""
        return Layout([context.pins, context.hide_predictions()])

    def find_ends(self, run: Run, summary: Summary) -> dict[int, Point]:
        """Find, by objective index, the model that its slider must end at, so that the label there is true."""
        return {}

    def evaluate(self, query: Query) -> Evaluation:
        """Fetch what to show at a preference. This runs several times a second while the slider moves."""
        return Evaluation(get_client().evaluate(query.run_id, query.preference, rows=query.description.quick_rows))
