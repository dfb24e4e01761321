"""Fashion-MNIST as a person would upload it: PNG files in a zip, with one folder a class."""

import gzip
import io
import zipfile

import numpy as np
from PIL import Image

from gmooar.paper.datasets.image_specs import MultiFashionSpec
from gmooar.runtime.downloads import fetch_file

CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
LABEL = {"name": "label", "type": "classification", "column": "label"}
SHIRTS = {"name": "shirts", "type": "recall", "of": "label", "label": "Shirt"}


def _numbers(name: str, header: int) -> np.ndarray:
    path = fetch_file(next(remote for remote in MultiFashionSpec.remotes if name in remote.path))
    return np.frombuffer(
        (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()), np.uint8, offset=header
    )


def fashion_zip(count: int, start: int = 0) -> bytes:
    images, labels = _numbers("train-images", 16).reshape(-1, 28, 28), _numbers("train-labels", 8)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number in range(start, start + count):
            with archive.open(f"fashion/{CLASSES[labels[number]]}/{number}.png", "w") as file:
                Image.fromarray(images[number]).save(file, "PNG")
    return buffer.getvalue()
