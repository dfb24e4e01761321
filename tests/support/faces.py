"""Generated images in CelebA's layout. Each attribute lights one tile, so every task can be learned."""

import numpy as np
from PIL import Image

from gmooar.paper.datasets.image_specs import ATTRIBUTES


def write_celeba(data_folder, train=64, validation=16, test=16):
    folder, random = data_folder / "celeba", np.random.default_rng(0)
    (folder / "img_align_celeba").mkdir(parents=True)
    splits = [0] * train + [1] * validation + [2] * test
    labels = random.choice([-1, 1], (len(splits), len(ATTRIBUTES)))
    names = [f"{number:06d}.jpg" for number in range(1, len(splits) + 1)]
    for name, row in zip(names, labels, strict=True):
        tiles = 128 + 90 * np.resize(row, (3, 4, 4)).transpose(1, 2, 0) + random.normal(0, 10, (4, 4, 3))
        image = Image.fromarray(tiles.clip(0, 255).astype(np.uint8)).resize((178, 218), Image.Resampling.NEAREST)
        image.save(folder / "img_align_celeba" / name)
    lines = [str(len(names)), " ".join(ATTRIBUTES) + " "]
    lines += [f"{name} " + " ".join(f"{label:2d}" for label in row) for name, row in zip(names, labels, strict=True)]
    (folder / "list_attr_celeba.txt").write_text("\n".join(lines) + "\n", newline="\r\n")
    partition = "".join(f"{name} {split}\n" for name, split in zip(names, splits, strict=True))
    (folder / "list_eval_partition.txt").write_text(partition, newline="\r\n")
    return dict(zip(names, labels, strict=True))
