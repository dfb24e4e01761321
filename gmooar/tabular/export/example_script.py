"""A script that runs a table's export on one row, with neither gmooar nor torch."""

from collections.abc import Mapping

from gmooar.io.datasets import Kind

EXAMPLE_FILE = "model.onnx"
"""The name under which the script opens the export."""
_PLACEHOLDERS: dict[Kind, object] = {"image": "photo.jpg", "text": "A sentence.", "category": ""}
_PREPARING = {
    "image": "np.asarray(eight_bit(ImageOps.exif_transpose(Image.open(cell))).convert('RGBA').resize(about[name + '.size'], Image.BICUBIC))",  # noqa: E501
    "text": "np.int64(Tokenizer.from_str(about[name + '.tokenizer']).encode(about[name + '.prompt'] + cell).ids)",
    "category": "np.array(cell, object)",
    "number": "np.array(cell, about.get(name + '.dtype', 'float32'))",
    "date": "np.array((np.datetime64(cell, 's') - np.datetime64(0, 's')) / np.timedelta64(1, 'D'), about.get(name + '.dtype', 'float32'))",  # noqa: E501
}
_EIGHT_BIT = (
    "eight_bit = lambda image: Image.fromarray(np.uint8(np.asarray(image) >> 8)) if 'I;16' in image.mode else image"
)


def make_example_script(kinds: Mapping[str, Kind], slider_weights: int | None = None) -> str:
    """Return the script, of at most ten lines.

    Args:
        kinds: The kind of each input column.
        slider_weights: The number of objectives, if the export takes the preference as an input.
    """
    preference = f" | {{'preference': np.float32({[1] * slider_weights})}}" if slider_weights else ""
    present = set(kinds.values())
    packages, imports, helpers = ["onnxruntime"], [], []
    if "image" in present:
        packages.append("pillow")
        imports.append("from PIL import Image, ImageOps")
        helpers.append(_EIGHT_BIT)
    if "text" in present:
        packages.append("tokenizers")
        imports.append("from tokenizers import Tokenizer")
    row = {name: _PLACEHOLDERS.get(kind) for name, kind in kinds.items()}
    preparers = [f"{kind!r}: lambda name, cell: {code}" for kind, code in _PREPARING.items() if kind in present]
    lines = [
        f"import json, numpy as np, onnxruntime  # pip install {' '.join(packages)}",
        *imports,
        f"row = {row!r}",
        f"session = onnxruntime.InferenceSession('{EXAMPLE_FILE}')",
        "about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}",
        *helpers,
        "prepare = {" + ", ".join(preparers) + "}",
        "outputs = session.run(None, {name: prepare[kind](name, row[name])[None] for name, kind in about['kinds'].items()}"  # noqa: E501
        f"{preference})",
        "print({task.name: (about.get(task.name + '.classes'), output.tolist()[0]) for task, output in zip(session.get_outputs(), outputs)})",  # noqa: E501
    ]
    return "\n".join(lines) + "\n"
