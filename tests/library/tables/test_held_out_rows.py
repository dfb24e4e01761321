"""No split sees a later one's rows: not their period, their folder, or a copy of their image or text."""

import hashlib
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.images.folders import find_labels, find_splits
from gmooar.io.reading import read_table
from gmooar.io.table import Table, TableFile
from gmooar.schema.run import RunSpec
from gmooar.storage.checkpoint import Checkpoint
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import media, tables

SPLITS = ("train", "validation", "test")
PICTURES = [(path.split("/")[1], content) for path, content in media.shapes(120).items()]


def rows_by_split(design):
    return [design.table.frame.iloc[design.splits[name]] for name in SPLITS]


def loans_design(frame, test=None, **more):
    table = tables.table_of(frame)
    if test is not None:
        table, more["test_dataset"] = replace(table, test_file=TableFile(tables.csv(test), ReadOptions())), "later"
    return build_design(TableSpec(**tables.problem() | more), table)


def image_design(files, test=None, stored=False, **more):
    table = read_table(media.zipped(files), ReadOptions())
    table = Table.from_parquet(table.to_parquet()) if stored else table  # as a server's check has it, with no files
    if test is not None:
        table, more["test_dataset"] = replace(table, test_file=TableFile(media.zipped(test), ReadOptions())), "later"
    return build_design(TableSpec(dataset="x", objectives=[media.LABEL, media.OVALS], **more), table)


def paths_by_split(design):
    return [set(rows["image"]) for rows in rows_by_split(design)]


def test_with_time_and_group_the_periods_do_not_overlap_and_the_kept_rows_have_their_shares(loans):
    design = loans_design(
        loans.assign(customer=loans.id % 900), split={"time": "joined", "group": "customer", "validation": 0.1}
    )
    train, validation, test = rows_by_split(design)
    assert train.joined.max() < validation.joined.min() and validation.joined.max() < test.joined.min()
    assert not set(train.customer) & set(validation.customer) and not set(test.customer) & set(train.customer)
    sizes = np.array([len(train), len(validation), len(test)])
    assert sizes / sizes.sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.05)
    assert design.notes[-1].startswith(f"{3000 - sizes.sum():,} rows lie in a later split's period")
    assert design.spec.estimate_training_rows(design.table) == len(train)  # so the run is as many steps long as ever


def test_training_ends_before_a_test_file_begins(loans):
    start = loans.joined.sort_values().iloc[2000]
    later = tables.loans(600, seed=5).loc[lambda rows: rows.joined >= start]
    design = loans_design(loans, later, split={"time": "joined"})
    assert sorted([*design.splits["train"], *design.splits["validation"]]) == list(
        loans.index[loans.joined < later.joined.min()]
    )
    assert len(design.splits["test"]) == len(later)
    with pytest.raises(
        InputError, match=r"only \d+ rows can be used.*no earlier by 'joined' than the start of the test"
    ):
        loans_design(loans, tables.loans(600, seed=5), split={"time": "joined"})


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{split}/{label}", ("train", "val", "test")),
        ("Data v2/{split}/{label}", ("TRAIN", "Valid", "Test")),
        ("{label}/{split}", ("train", "validation", "test")),
        ("{split}/{split}/{label}/2023-01", ("seg_train", "seg_val", "seg_test")),
        ("{split}/{label}", ("training_set", None, "test_set")),
        ("{label}/{split}", ("train", "val", None)),
    ],
)
def test_a_zips_folders_are_the_split(layout, names):
    files, wanted = {}, [set(), set(), set()]
    for number, (label, content) in enumerate(PICTURES):
        side = {0: 1, 1: 2}.get(number // 3 % 5, 0)
        side = side if names[side] else 0
        path = f"{layout.format(split=names[side], label=label)}/{number}.png"
        files[path] = content
        wanted[side].add(path)
    design = image_design(files)
    found = paths_by_split(design)
    assert all(found[side] == wanted[side] for side in (1, 2) if names[side])
    assert set().union(*(found[side] for side in range(3) if side == 0 or not names[side])) == wanted[0]
    labels = {path: label for path, (label, _) in zip(files, PICTURES, strict=True)}
    assert dict(design.table.frame.to_numpy()) == labels
    assert design.notes == design.table.profile.warnings == []


def test_folders_split_the_rows_of_a_table_that_names_their_images():
    files = {f"{'test' if n < 30 else 'train'}/{n}.png": content for n, (_, content) in enumerate(PICTURES)}
    rows = "".join(f"{n}.png,{label}\n" for n, (label, _) in enumerate(PICTURES))
    design = image_design(files | {"labels.csv": f"image,label\n{rows}"})
    assert paths_by_split(design)[2] == {f"test/{n}.png" for n in range(30)}


def test_a_test_folder_with_no_labels_is_no_split_and_one_beside_a_test_file_is_not_learned():
    train = {f"train/{label}/{n}.png": content for n, (label, content) in enumerate(PICTURES[:90])}
    design = image_design(train | {f"test/{n}.png": content for n, (_, content) in enumerate(PICTURES[90:])})
    assert [len(paths) for paths in paths_by_split(design)] == [63, 9, 18]
    assert "No image in the folder for test can be used" in design.notes[-1]
    test = {f"test/{label}/{n}.png": content for n, (label, content) in enumerate(PICTURES[90:])}
    learned, chosen_on, tested = paths_by_split(image_design(train | test, media.shapes(12, start=600)))
    assert (learned | chosen_on, len(tested)) == (set(train), 12)


@pytest.mark.parametrize(
    ("folders", "labels", "splits"),
    [
        ("shirt/train coat/train", "shirt coat", ""),
        ("shirt/2023-01 shirt/2023-02 coat/2023-01", "shirt shirt coat", ""),
        ("shirt/2023-01 shirt/2023-02 coat", "shirt shirt coat", ""),
        ("shirt/train shirt/2023-01 coat/train coat/2023-01", "shirt shirt coat coat", ""),
        ("shirt/front shirt/back coat/front hat", "shirt shirt coat hat", ""),
        ("2023-01/shirt 2023-02/coat 2023-02/shirt", "shirt coat shirt", ""),
        ("all/batch_1/shirt all/batch_2/coat", "shirt coat", ""),
        ("1990 2000", "1990 2000", ""),
        ("2001/a 3005/a 3005/b", "2001 3005 3005", ""),
        ("train car bus", "train car bus", ""),
        ("valid invalid", "valid invalid", ""),
        ("bullet_train test_tube car", "bullet_train test_tube car", ""),
        ("train/train train/bus test/train test/bus", "train bus train bus", "train train test test"),
        ("valid/train valid/test invalid/train", "valid valid invalid", "train test train"),
        ("cat dog test/cat test/dog", "cat dog cat dog", "- - test test"),
        ("cat/2023-01 dog/2023-01 cat/test dog/test", "cat dog cat dog", "- - test test"),
        ("train/images/cat train/images/dog test/cat", "cat dog cat", "train train test"),
        ("train/cat test/dog extra/cat", "cat dog cat", "train test -"),
    ],
)
def test_a_label_is_the_classs_folder_and_a_class_is_never_taken_for_a_split(folders, labels, splits):
    paths = [f"{folder}/{number}.png" for folder in folders.split() for number in range(12)]
    assert find_labels(paths).labels[::12] == labels.split()
    found = [split or "-" for split in find_splits(paths).splits[::12]]
    assert found == (splits.split() or ["-"] * len(found))


def test_a_choice_between_two_levels_is_named_and_a_stray_picture_makes_none():
    files = {f"{label}/{'ab'[n % 2]}/{n}.png": content for n, (label, content) in enumerate(PICTURES)}
    (warning,) = read_table(media.zipped(files), ReadOptions()).profile.warnings
    assert "outer folder ('circle', 'oval', 'square'), and not the one inside ('a', 'b')" in warning
    found = find_labels([*media.shapes(12), "docs/img/logo.png"])
    assert (found.labels[:3], found.labels[-1], found.subfolders) == (list(media.SHAPES), "", [])


def as_bitmap(content):
    return media.file_of(Image.open(io.BytesIO(content)), "BMP")


def pictures_by_split(design):
    return [{path.rpartition("/")[2].partition(".")[0] for path in paths} for paths in paths_by_split(design)]


@pytest.mark.parametrize("stored", [False, True])
def test_identical_images_stay_in_one_split_whatever_their_format(stored):
    files = {f"{label}/{n}.png": content for n, (label, content) in enumerate(PICTURES)}
    files |= {f"{label}/{n}.bmp": as_bitmap(content) for n, (label, content) in enumerate(PICTURES)}
    design = image_design(files, stored=stored)
    assert [len(each) for each in pictures_by_split(design)] == [84, 12, 24]  # which sum to 120, so none is in two
    assert [set(rows["label"].value_counts()) for rows in rows_by_split(design)] == [{56}, {8}, {16}]


@pytest.mark.parametrize("seed", range(4))
def test_a_placeholder_on_many_rows_does_not_fill_a_held_out_split(seed):
    files = {f"{label}/{n}.png": content for n, (label, content) in enumerate(PICTURES)}
    files |= {f"{media.SHAPES[n % 3]}/none.{n}.png": media.file_of(Image.new("L", (9, 9))) for n in range(60)}
    found = pictures_by_split(image_design(files, split={"seed": seed}))
    assert [("none" in each, len(each)) for each in found] == [(True, 67), (False, 18), (False, 36)]


def test_a_copy_across_folders_is_kept_only_in_the_later_split():
    folders = {"train": range(100), "val": range(90, 110), "test": [*range(5), *range(105, 120)]}
    files = {f"{name}/{PICTURES[n][0]}/{n}.png": PICTURES[n][1] for name, own in folders.items() for n in own}
    design = image_design(files)
    wanted = [range(5, 90), range(90, 105), folders["test"]]
    assert pictures_by_split(design) == [set(map(str, own)) for own in wanted]
    assert design.notes == [
        "10 rows share their 'image' with the test folder and are left out.",
        "10 rows share their 'image' with the validation folder and are left out.",
    ]


def test_identical_texts_stay_in_one_split_unless_they_are_a_stock_phrase():
    reviews = media.reviews(200).assign(review=lambda rows: rows.review + rows.index.astype(str))
    frame = pd.concat([reviews, reviews.assign(price=1.0), media.reviews(100, seed=1).assign(review="Great!")])
    spec = TableSpec(dataset="x", objectives=[media.LIKED, media.BY_AGE], encoders={"review": None})
    train, validation, test = (set(rows.review) for rows in rows_by_split(build_design(spec, tables.table_of(frame))))
    assert train & validation == train & test == validation & test == {"Great!"}


@pytest.mark.parametrize("stored", [False, True])
def test_a_broken_image_in_a_test_file_fails_the_check(stored):
    test = media.shapes(12, start=600)
    with pytest.raises(InputError, match=r"problem.test_dataset: these images are broken.*: 'shapes/oval/cut.png'\."):
        image_design(media.shapes(60), test | {"shapes/oval/cut.png": PICTURES[0][1][:-40]}, stored)


def test_a_run_from_an_earlier_release_goes_on_with_its_split_inputs_and_groups(loans):
    frame = loans.assign(customer=loans.id % 900, sex=loans.sex.mask(loans.id == 7, "X"))
    table = tables.table_of(frame)
    problem = tables.problem() | {
        "ignore": ["grade"],
        "split": {"time": "joined", "group": "customer", "validation": 0.1},
    }
    spec = RunSpec(problem=problem, training={"steps": 4})
    earlier = spec.model_copy(update={"problem": spec.problem.with_design_version(1)})
    design = build_design(earlier.problem, table)
    positions = repr([design.splits[name].tolist() for name in SPLITS])
    assert (
        hashlib.sha256(positions.encode()).hexdigest()[:16] == "251db0ce33de6db9"
    )  # as the release with format 2 gives

    saved = Checkpoint.read(Trainer(prepare_run(earlier, table)).checkpoint())
    del saved.record.spec["design_version"]
    checkpoint = saved._replace(record=saved.record.model_copy(update={"format_version": 2})).to_bytes()
    for _ in range(2):  # and so does the checkpoint that this release then writes
        trainer = Trainer(prepare_run(spec, table, checkpoint=checkpoint))
        fitted, checkpoint = trainer.problem.fitted, trainer.checkpoint()
        assert fitted.rows == {name: len(rows) for name, rows in design.splits.items()}
        assert "id" in fitted.encoding.kinds and fitted.heads[1].groups == ["F", "M", "X"]
