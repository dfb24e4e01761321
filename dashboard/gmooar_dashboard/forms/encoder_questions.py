"""Which pretrained model reads each column of images or text."""

import dash_mantine_components as dmc
from dash import html

from gmooar.io.datasets import Column, Dataset
from gmooar.schema.pretrained import USUAL_MODELS, default_model
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.fields import DESCRIPTION_BELOW, field_id, text_field, tick


def _model(column: Column, offered: list[str], answers: Answers) -> dmc.Select:
    path, models = (
        ("problem", "encoders", column.name),
        [m for m in offered if USUAL_MODELS.get(m) in (column.kind, None)],
    )
    blank = default_model("image", offered) or "choose a model" if column.kind == "image" else "it is not an input"
    return dmc.Select(
        id=field_id(*path),
        label=f"Read {column.name} with",
        data=models,
        value=answers.choice(models, *path),
        placeholder=blank,
        clearable=True,
        clearButtonProps={"aria-label": "Clear"},
    )


def layout(dataset: Dataset, offered: list[str], answers: Answers) -> list[Node]:
    if not (columns := [column for column in dataset.columns if column.kind in ("image", "text")]):
        return []
    fields = [_model(column, offered, answers) for column in columns]
    if dataset.thumbnails:
        words = {"label": "Scale images to this side, in pixels", "description": "Smaller is faster."}
        words |= {"placeholder": "to suit the images"}
        fields.append(
            text_field(answers, "problem", "image_size", holds="integer", inputWrapperOrder=DESCRIPTION_BELOW, **words)
        )
    slower = "Fine-tune the pretrained models too: often more accurate, and slow without a GPU"
    return [html.Div(fields, className="fields pairs"), tick(answers, "problem", "fine_tune", label=slower)]
