"""Made-up images and reviews, and an export's example run where gmooar and torch cannot be imported."""

import ast
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pandas as pd
import torch
from PIL import Image, ImageDraw

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
SHAPES = ("circle", "square", "oval")
LABEL = {"name": "label", "type": "classification", "column": "label"}
OVALS = {"name": "ovals", "type": "recall", "of": "label", "label": "oval"}
WORST = {"name": "worst", "type": "worst_class", "of": "label"}
LIKED = {"name": "liked", "type": "classification", "column": "liked", "favourable": "yes"}
BY_AGE = {"name": "parity", "type": "fairness", "of": "liked", "groups": ["age"], "bands": {"age": [45]}}


def drawn(shape, seed, side=24):
    """Ovals shade into circles, so the two trade off."""
    random = np.random.default_rng([seed, SHAPES.index(shape)])
    image = Image.fromarray(random.integers(0, 90, (side, side, 3), np.uint8))
    width = side * random.uniform(0.25, 0.4)
    height = width * (random.uniform(0.55, 1) if shape == "oval" else random.uniform(0.85, 1))
    box = [side / 2 - width, side / 2 - height, side / 2 + width, side / 2 + height]
    draw = ImageDraw.Draw(image)
    (draw.rectangle if shape == "square" else draw.ellipse)(box, fill=tuple(random.integers(150, 256, 3).tolist()))
    return image


def file_of(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def on_its_side(image, kind="JPEG"):
    """As a phone stores a photo that was taken upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return file_of(image.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def shapes(count, start=0):
    numbers = range(start, start + count)
    return {f"shapes/{SHAPES[n % 3]}/{n - start}.png": file_of(drawn(SHAPES[n % 3], n)) for n in numbers}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def reviews(rows=400, seed=0):
    """Only the text tells whether it was liked, and older customers like more."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 75, rows)
    liked = random.random(rows) < 0.3 + 0.4 * (age >= 45)
    words = {
        True: ["I love it", "Fits perfectly", "Beautiful and soft", "My favourite", "It is fine"],
        False: ["I sent it back", "Cheap and itchy", "It fell apart", "A big disappointment", "It is fine"],
    }
    things = ["dress", "coat", "shirt", "scarf", "skirt", "jumper"]
    texts = [
        f"{random.choice(words[bool(own)])}. I bought this {random.choice(things)} {random.integers(2, 40)} days ago."
        for own in liked
    ]
    columns = {"review": texts, "age": age, "price": random.uniform(10, 90, rows).round(2)}
    return pd.DataFrame(columns | {"shop": random.choice(["web", "town"], rows), "liked": np.where(liked, "yes", "no")})


def tiny_vit(folder, width=16, layers=1):
    """With random weights. It is a classifier's checkpoint, as most are, so its pooler is not in the file."""
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2, "intermediate_size": width}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, **sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 32, "image_mean": [0.4] * 3}))
    return folder


_WITHOUT = "import sys; sys.modules.update(dict.fromkeys(['gmooar', 'torch', 'transformers', 'timm', 'pandas']))\n"


def example_in(exported):
    return json.loads({entry.key: entry.value for entry in onnx.load_from_string(exported).metadata_props}["example"])


def run_example(exported, rows, folder, python=sys.executable):
    """What the export's own example prints for each row: by task, its classes and its outputs."""
    (folder / "model.onnx").write_bytes(exported)
    lines = example_in(exported).splitlines()
    assert len(lines) <= 10
    once = "\n".join(line for line in lines if not line.startswith("row = "))
    script = f"{_WITHOUT}for row in {rows!r}: exec({once!r})"
    done = subprocess.run([python, "-I", "-"], input=script, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [ast.literal_eval(line) for line in done.stdout.splitlines()]


def largest_difference(printed, predictions):
    differences = []
    for answer, prediction in zip(printed, predictions, strict=True):
        for task, said in prediction.items():
            (classes, scores), (_, probabilities) = answer[task], answer[f"{task}.probabilities"]
            differences += [
                abs(one - said["probabilities"][label]) for label, one in zip(classes, probabilities, strict=True)
            ]
            if "score" in said:
                differences.append(min(abs(score - said["score"]) for score in scores))
    return max(differences)
