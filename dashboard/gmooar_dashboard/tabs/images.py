"""Images with each task's label and confidence, and the user's own image."""

from typing import Any

from dash import Input, Output, State, callback, html

from gmooar.client import ApiError
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.results import Prediction
from gmooar.tabular.results.evidence import RATE
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, drop_zone, follows, hint, problem
from gmooar_dashboard.forms.mistakes import causes


def _figure(image: str, description: str, prediction: Prediction, truth: dict[str, str]) -> html.Figure:
    def verdict(task: str, label: str, probabilities: dict[str, float]) -> html.Div:
        wrong = truth.get(task, label) != label
        said = [html.Strong(label), html.Span(f"really {truth[task]}", className="changed") if wrong else None]
        confidence = html.Span(RATE.format(probabilities[label]), className="confidence")
        return html.Div([html.Small(task), html.Span(said), confidence])

    verdicts = [verdict(task, **said) for task, said in prediction.items()]
    return html.Figure([html.Img(src=image, alt=description), html.Figcaption(verdicts)], className="image")


def gallery(images: list[Picture], split: str) -> list[Node]:
    figures = [
        _figure(p.image, ", ".join(f"{k}: {v}" for k, v in p.labels.items()), p.prediction, p.labels) for p in images
    ]
    note = hint(f"The {split} images that the preference sways most, with each task's label and confidence.")
    return [note, html.Div(figures, className="images")]


def own_image() -> Node:
    drop = drop_zone("image-upload", "Drop an image, or choose one", "PNG, JPEG, WebP, GIF, BMP or TIFF")
    return card(
        "Your own image",
        drop,
        html.Div(id="image-answer", className="images", role="status"),
        **follows("explore-choice"),
    )


@callback(
    Output("image-answer", "children"),
    Input("image-upload", "contents"),
    Input("explore-asked", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _predict(contents: str | None, asked: dict[str, Any] | None, run_id: str) -> Node:
    if not contents or not asked:
        return None
    try:
        (prediction,) = client().predict(run_id, asked["preference"], [{"image": contents}]).predictions
    except ApiError as error:
        return problem(causes(error))
    return _figure(contents, "Your image", prediction, {})
