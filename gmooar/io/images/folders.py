"""Infer each image's label and split from the folders of a zip file."""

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
    """The labels that folders give to images.

    Attributes:
        labels: Each image's label, or "" if it lies in no class's folder.
        subfolders: Names further down that differ too, and so could have been meant as the labels.
    """

    labels: list[str]
    subfolders: list[str]


class SplitFolders(NamedTuple):
    """The splits that folders give to images.

    Attributes:
        splits: Each image's split: "train", "validation", "test", or None if its folders name none.
        folders: Each image's folders, without the level that names the splits.
    """

    splits: list[str | None]
    folders: list[Folder]


def find_splits(paths: Sequence[str]) -> SplitFolders:
    """Find folders such as `train` and `test` in the images' `paths`, above or below those of the classes."""
    folders = [tuple(path.split("/")[:-1]) for path in paths]
    distinct = set(folders)
    for depth in range(_DEEPEST_SPLIT):
        shortened = _drop_split_level(distinct, depth)
        if shortened:
            splits = {folder: _parse_split_name(folder[depth])[0] for folder in shortened}
            return SplitFolders([splits.get(each) for each in folders], [shortened.get(each, each) for each in folders])
    return SplitFolders([None] * len(paths), folders)


def _parse_split_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the split that a name such as `Train`, `seg_test` or `val2017` stands for, and its other words."""
    words = re.findall(r"[^\W\d_]+", name.casefold())
    named = [word for word in words if word in _SPLIT_WORDS]
    if len(named) != 1:
        return None, ()
    return _SPLIT_WORDS[named[0]], tuple(word for word in words if word not in named)


def _drop_split_level(folders: set[Folder], depth: int) -> dict[Folder, Folder]:
    """Map folders to their paths without the level at `depth`, or return nothing if that level names no splits.

    One such name is not enough: `train` may be a vehicle, and `valid` the opposite of `invalid`.
    """
    shortened = {folder: folder[:depth] + folder[depth + 1 :] for folder in folders if len(folder) > depth}
    named = {name: _parse_split_name(name) for name in {folder[depth] for folder in shortened}}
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
    unbatched = _drop_batch_levels(folders - held_out.keys())
    repeated = set(held_out.values()) & (folders | set(unbatched.values()))
    return held_out if len(repeated) > 1 else {}


def find_labels(paths: Sequence[str]) -> Labels | None:
    """Label each of `paths` by its class's folder, or return None if no folders sort the images into classes."""
    folders = find_splits(paths).folders
    # Dates and numbered batches are classes only if nothing else differs.
    unbatched = _drop_batch_levels(set(folders))
    return _label_by_folder([unbatched[folder] for folder in folders]) or _label_by_folder(folders)


def _drop_batch_levels(folders: set[Folder]) -> dict[Folder, Folder]:
    """Map folders to their paths without the levels at which every name is a date or a numbered batch."""
    kept = {depth for folder in folders for depth, name in enumerate(folder) if not _BATCH_NAME.fullmatch(name)}
    return {folder: tuple(name for depth, name in enumerate(folder) if depth in kept) for folder in folders}


def _label_by_folder(folders: list[Folder]) -> Labels | None:
    """Label images by the outermost level at which names differ, among the folders at the depth where most lie."""
    sizes = Counter(folders)
    depths = Counter(map(len, folders))
    levels = ([folder for folder in sizes if len(folder) == depth] for depth, _ in depths.most_common(_DEPTHS_TRIED))
    main_folders = next((level for level in levels if len(level) > 1), None)
    if main_folders is None:
        return None
    main_folders = _drop_strays(main_folders, sizes)
    differing = [place for place, names in enumerate(zip(*main_folders, strict=True)) if len(set(names)) > 1]
    place, parent = differing[0], main_folders[0][: differing[0]]
    classes = {folder[place] for folder in main_folders}

    def find_label(folder: Folder) -> str:
        is_beside_the_others = folder[:place] == parent
        candidates = folder[place:] if is_beside_the_others else folder
        for name in candidates:
            if name in classes:
                return name
        # A class may lack the subfolders that the others have.
        return folder[place] if is_beside_the_others and place < len(folder) < len(main_folders[0]) else ""

    labels = {folder: find_label(folder) for folder in sizes}
    subfolders = sorted({folder[differing[-1]] for folder in main_folders}) if len(differing) > 1 else []
    return Labels([labels[folder] for folder in folders], subfolders)


def _drop_strays(level: list[Folder], sizes: Counter[Folder]) -> list[Folder]:
    """Leave out a few images that lie outside the one folder which holds all the others' folders."""
    for place in range(len(level[0]) - 1):
        totals: Counter[str] = Counter()
        for folder in level:
            totals[folder[place]] += sizes[folder]
        largest, size = totals.most_common(1)[0]
        inside = [folder for folder in level if folder[place] == largest]
        if totals.total() - size >= _FEW_IMAGES or len(inside) < 2:
            break
        level = inside
    return level
