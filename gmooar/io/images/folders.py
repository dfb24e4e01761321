"""What the folders of a zip file say about each image: its label, and the split that it belongs to."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Folder = tuple[str, ...]

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(19|20)\d\d([\W_]?\d\d?){{0,5}}|(\d\d?[\W_]){{1,2}}(19|20)\d\d|{_MONTH}[\W_]?(19|20)\d\d"
_NUMBERED = r"(batch|part|fold|set|shard|chunk|day|week|session|run|cam|camera)[\W_]?\d+"
_BATCH_NAME = re.compile(f"{_DATE}|{_NUMBERED}", re.IGNORECASE)
_DEPTHS_TRIED = 4
_DEEPEST_SPLIT = 8
_FEW_IMAGES = 10  # so few beside one large folder are a logo or a preview, and no class


class Labels(NamedTuple):
    labels: list[str]
    """Each image's, or "" if it lies in no class's folder."""
    subfolders: list[str]
    """Names further down that differ too, and so could have been meant as the labels."""


class SplitFolders(NamedTuple):
    splits: list[str | None]
    """Each image's split: "train", "validation", "test", or None if its folders name none."""
    folders: list[Folder]
    """Each image's folders, without the level that names the splits."""


def find_splits(paths: Sequence[str]) -> SplitFolders:
    """Finds folders such as `train` and `test`, above or below those of the classes."""
    folders = [tuple(path.split("/")[:-1]) for path in paths]
    distinct = set(folders)
    for depth in range(_DEEPEST_SPLIT):
        if moved := _without_split_level(distinct, depth):
            splits = {folder: _split_named(folder[depth])[0] for folder in moved}
            return SplitFolders([splits.get(each) for each in folders], [moved.get(each, each) for each in folders])
    return SplitFolders([None] * len(paths), folders)


def _split_named(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Returns the split that a name such as `Train`, `seg_test` or `val2017` stands for, and its other words."""
    words = re.findall(r"[^\W\d_]+", name.casefold())
    named = [word for word in words if word in _SPLIT_WORDS]
    if len(named) != 1:
        return None, ()
    return _SPLIT_WORDS[named[0]], tuple(word for word in words if word not in named)


def _without_split_level(folders: set[Folder], depth: int) -> dict[Folder, Folder]:
    """Maps folders to their paths without the level at `depth`, or returns nothing if it names no splits.

    One such name is not enough: `train` may be a vehicle, and `valid` the opposite of `invalid`.
    """
    shortened = {folder: folder[:depth] + folder[depth + 1 :] for folder in folders if len(folder) > depth}
    named = {name: _split_named(name) for name in {folder[depth] for folder in shortened}}
    # The other words must agree, or the classes `bullet train` and `test tube` would pass for splits.
    splits_by_wording = Counter(words for split, words in set(named.values()) if split)
    if max(splits_by_wording.values(), default=0) > 1:
        # Unpacking often doubles a folder, as in test/test/cat. In train/train beside train/bus, it is a class.
        single = {folder[depth] for folder in shortened if folder[depth + 1 : depth + 2] != (folder[depth],)}
        return {
            folder: short if folder[depth] in single else short[:depth] + short[depth + 1 :]
            for folder, short in shortened.items()
        }
    # A held-out folder may stand alone if it repeats the classes that lie outside it: cat, dog, test/cat, test/dog.
    held_out = {each: short for each, short in shortened.items() if named[each[depth]][0] in ("validation", "test")}
    repeated = set(held_out.values()) & {*folders, *_without_batches(folders - held_out.keys()).values()}
    return held_out if len(repeated) > 1 else {}


def find_labels(paths: Sequence[str]) -> Labels | None:
    """Labels each image by its class's folder. Returns None if no folders sort the images into classes."""
    folders = find_splits(paths).folders
    # Dates and numbered batches are classes only if nothing else differs.
    unbatched = _without_batches(set(folders))
    return _labels_of([unbatched[folder] for folder in folders]) or _labels_of(folders)


def _without_batches(folders: set[Folder]) -> dict[Folder, Folder]:
    """Maps folders to their paths without the levels at which every name is a date or a numbered batch."""
    kept = {depth for folder in folders for depth, name in enumerate(folder) if not _BATCH_NAME.fullmatch(name)}
    return {folder: tuple(name for depth, name in enumerate(folder) if depth in kept) for folder in folders}


def _labels_of(folders: list[Folder]) -> Labels | None:
    """Takes the outermost level at which names differ, among the folders at the depth where most images lie."""
    sizes = Counter(folders)
    depths = Counter(map(len, folders))
    levels = ([folder for folder in sizes if len(folder) == depth] for depth, _ in depths.most_common(_DEPTHS_TRIED))
    usual = next((level for level in levels if len(level) > 1), None)
    if usual is None:
        return None
    usual = _without_strays(usual, sizes)
    differing = [place for place, names in enumerate(zip(*usual, strict=True)) if len(set(names)) > 1]
    place, above = differing[0], usual[0][: differing[0]]
    classes = {folder[place] for folder in usual}

    def label_of(folder: Folder) -> str:
        is_beside_the_others = folder[:place] == above
        if known := [name for name in (folder[place:] if is_beside_the_others else folder) if name in classes]:
            return known[0]
        # A class may lack the subfolders that the others have.
        return folder[place] if is_beside_the_others and place < len(folder) < len(usual[0]) else ""

    labels = {folder: label_of(folder) for folder in sizes}
    subfolders = sorted({folder[differing[-1]] for folder in usual}) if len(differing) > 1 else []
    return Labels([labels[folder] for folder in folders], subfolders)


def _without_strays(level: list[Folder], sizes: Counter[Folder]) -> list[Folder]:
    """Leaves out a few images that lie outside the one folder which holds all the others' folders."""
    for place in range(len(level[0]) - 1):
        totals: Counter[str] = Counter()
        for folder in level:
            totals[folder[place]] += sizes[folder]
        ((largest, size),) = totals.most_common(1)
        inside = [folder for folder in level if folder[place] == largest]
        if totals.total() - size >= _FEW_IMAGES or len(inside) < 2:
            break
        level = inside
    return level
