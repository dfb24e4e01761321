"""The fields that choose a pretrained encoder for each column of images or text."""

import dash_mantine_components as dmc
from dash import html

from gmooar.io.datasets import Column, Dataset
from gmooar.schema.pretrained import USUAL_MODELS, choose_default_model, get_encoded_kind
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import checkbox, select, text_field


def layout(dataset: Dataset, models: list[str], answers: Answers) -> list[Node]:
    """Build a choice of encoder for each column of images or text. A table without such columns gets no fields.

    Args:
        dataset: The upload.
        models: The pretrained models that the server offers.
        answers: The answers so far.
    """
    columns = [column for column in dataset.columns if column.kind in ("image", "text")]
    fields = [_build_select(column, dataset, models, answers) for column in columns]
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
        )
        fields.append(image_size)
    label = "Fine-tune the pretrained models too: often more accurate, and slow without a GPU"
    return [html.Div(fields, className="fields pairs"), checkbox(answers, "problem", "fine_tune", label=label)]


def _build_select(column: Column, dataset: Dataset, models: list[str], answers: Answers) -> dmc.Select:
    kind = get_encoded_kind(column.kind)
    suitable = {model: model for model in models if USUAL_MODELS.get(model) in (kind, None)}
    placeholder = choose_default_model(kind, models) or "Choose a model"
    description = f"A pretrained model that turns {'an image' if kind == 'image' else 'a text'} into numbers."
    other_columns = [each for each in dataset.columns if each.kind != "text" and not each.identifier]
    if kind == "text" and (len(other_columns) > 1 or column.identifier):  # one of them is the label
        placeholder = "not read, unless there is no other input"
    path = ("problem", "encoders", column.name)
    label = f"Read {column.name} with"
    return select(answers, path, suitable, label=label, placeholder=placeholder, description=description)
