"""The panel for the paper's multi-task image problems."""

from dash import Input, Output, State, callback, html

from gmooar.client import ApiError
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.description import Description, Metric
from gmooar.schema.results import Prediction, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, drop_zone, error_alert, hint
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Query, Sections, follows_moves, on_move, place_answer

_CONFIDENCE = Metric(key="confidence", label="Confidence", unit="percent")


class ImagesPanel(Panel):
    """Shows held-out images with each task's label and confidence, and classifies the user's own image."""

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the gallery's card, and one that takes the user's own image."""
        upload = card(
            "Your own image",
            drop_zone("image-upload", "Drop an image, or choose one", "PNG, JPEG, WebP, GIF, BMP or TIFF"),
            html.Div(id="image-answer", className="images", role="status"),
            **follows_moves(),
        )
        gallery = card("What it sees", place_answer("try"))
        return Sections([measures.layout(summary)], [gallery, upload], opens_at="try", with_split=("try",))

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Fetch the gallery."""
        return _build_gallery(get_client().pictures(run_id, query["preference"], query["split"]), query["split"])


def _build_figure(image: str, alt: str, prediction: Prediction, labels: dict[str, str]) -> html.Figure:
    """Build an image with each task's prediction. One that differs from the task's entry in `labels` is marked."""
    lines = []
    for task, result in prediction.items():
        label = result["label"]
        is_wrong = labels.get(task, label) != label
        correction = html.Span(f"really {labels[task]}", className="changed") if is_wrong else None
        confidence = html.Span(_CONFIDENCE.format(result["probabilities"][label]), className="confidence")
        lines.append(html.Div([html.Small(task), html.Span([html.Strong(label), correction]), confidence]))
    return html.Figure([html.Img(src=image, alt=alt), html.Figcaption(lines)], className="image")


def _build_gallery(pictures: list[Picture], split: str) -> list[Node]:
    figures = []
    for picture in pictures:
        alt = ", ".join(f"{task}: {label}" for task, label in picture.labels.items())
        figures.append(_build_figure(picture.image, alt, picture.prediction, picture.labels))
    note = hint(f"The {split} images that the slider sways most, with each task's label and confidence.")
    return [note, html.Div(figures, className="images")]


@callback(
    Output("image-answer", "children"),
    Input("image-upload", "contents"),
    on_move("try"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _classify_upload(contents: str | None, query: Query | None, run_id: str) -> Node:
    if not contents or not query:
        return None
    try:
        (prediction,) = get_client().predict(run_id, [{"image": contents}], preference=query["preference"]).predictions
    except ApiError as error:
        return error_alert(format_error(error))
    return _build_figure(contents, "Your image", prediction, {})
