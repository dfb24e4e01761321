"""The fields that choose a pretrained encoder for each column of images or text."""

import dash_mantine_components as dmc
from dash import html

from gmooar.io.datasets import Column, Dataset
from gmooar.schema.pretrained import USUAL_MODELS, choose_default_model
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import DESCRIPTION_BELOW, checkbox, field_id, text_field


def layout(dataset: Dataset, models: list[str], answers: Answers) -> list[Node]:
    """Build a choice of encoder for each column of images or text. A table without such columns gets no fields.

    Args:
        dataset: The upload.
        models: The pretrained models that the server offers.
        answers: The answers so far.
    """
    fields = [_build_select(column, models, answers) for column in dataset.columns if column.kind in ("image", "text")]
    if not fields:
        return []
    if dataset.thumbnails:
        image_size = text_field(
            answers,
            "problem",
            "image_size",
            holds="integer",
            label="Scale images to this side, in pixels",
            description="Smaller is faster.",
            placeholder="to suit the images",
            inputWrapperOrder=DESCRIPTION_BELOW,
        )
        fields.append(image_size)
    label = "Fine-tune the pretrained models too: often more accurate, and slow without a GPU"
    return [html.Div(fields, className="fields pairs"), checkbox(answers, "problem", "fine_tune", label=label)]


def _build_select(column: Column, models: list[str], answers: Answers) -> dmc.Select:
    path = ("problem", "encoders", column.name)
    suitable = [model for model in models if USUAL_MODELS.get(model) in (column.kind, None)]
    placeholder = "it is not an input"
    if column.kind == "image":
        placeholder = choose_default_model("image", models) or "choose a model"
    return dmc.Select(
        id=field_id(*path),
        label=f"Read {column.name} with",
        data=suitable,
        value=answers.get_choice(suitable, *path),
        placeholder=placeholder,
        clearable=True,
        clearButtonProps={"aria-label": "Clear"},
    )
