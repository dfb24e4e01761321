"""Zip files of images as people make them, and as nobody should."""

import struct
import unicodedata
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.images import decoding
from gmooar.io.reading import read_table, read_tables
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec
from tests.support import media

FILES = media.shapes(60)
PATHS = list(FILES)
PNG = FILES[PATHS[0]]


def read(files, **options):
    return read_table(media.zipped(files), ReadOptions(**options))


def pairs(table):
    return sorted(zip(map(table.images.get, table.frame["image"]), table.frame["label"], strict=True))


def listing(spell, rows=PATHS):
    return "image,label\n" + "".join(f"{spell(path)},{path.split('/')[1]}\n" for path in rows)


CLEAN = sorted((content, path.split("/")[1]) for path, content in FILES.items())
MAC = {f"__MACOSX/{path.replace('/', '/._')}": b"\0\5\x16\7" for path in PATHS} | {"shapes/.DS_Store": b"Bud1"}


@pytest.mark.parametrize(
    "files",
    [
        FILES,
        FILES | MAC | {"shapes/oval/Thumbs.db": b"x", "shapes/oval/.ipynb_checkpoints/1.png": PNG},
        {path.removeprefix("shapes/"): content for path, content in FILES.items()},
        {path.replace("/", "\\").replace(".png", ".PNG"): content for path, content in FILES.items()},
        {"/images/".join(path.rsplit("/", 1)): content for path, content in FILES.items()},
    ],
)
def test_one_folder_a_class(files):
    table = read(files)
    assert pairs(table) == CLEAN and table.profile.warnings == []
    assert [column.kind for column in table.profile.columns] == ["image", "category"]
    assert {thumbnail.file.split("/")[-2] for thumbnail in table.profile.thumbnails} in ({*media.SHAPES}, {"images"})


@pytest.mark.parametrize(
    "spell",
    [
        lambda path: path,
        lambda path: path.removeprefix("shapes/"),
        lambda path: f"./{path.upper()} ",
        lambda path: path.rpartition("/")[2],
        lambda path: path.rpartition("/")[2].removesuffix(".png"),
        lambda path: "C:\\Users\\me\\" + path.replace("/", "\\"),
    ],
)
def test_a_table_may_name_its_images_in_any_usual_way(spell):
    table = read(FILES | MAC | {"shapes/labels.csv": listing(spell)})
    assert pairs(table) == CLEAN and table.profile.warnings == []


def test_a_folder_on_disk_reads_as_its_zip(tmp_path):
    for path, content in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert pairs(read_tables(tmp_path, None, None)) == CLEAN


def test_a_macs_accents_are_read_though_it_does_not_mark_them():
    names = {unicodedata.normalize("NFD", path.replace("oval", "ovalé")): content for path, content in FILES.items()}
    stand_ins = media.zipped({name.replace("\u0301", "~~"): content for name, content in names.items()})
    table = read_table(stand_ins.replace(b"ovale~~", "ovale\u0301".encode()), ReadOptions())
    assert set(table.frame["label"]) == {"circle", "square", "ovalé"}


def test_folders_for_training_and_test_change_no_label():
    files = {path.replace("shapes", "train" if n % 5 else "test"): FILES[path] for n, path in enumerate(PATHS)}
    table = read(files | {"classes.txt": "circle\nsquare\noval\n"})
    assert pairs(table) == CLEAN
    assert table.profile.warnings == ["Read the folders of images, as the table beside them names none."]


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({"shapes/oval/.cache/1.png": PNG}, None),
        ({"preview.png": PNG}, "without a label: 'preview.png'"),
        ({f"unlabelled/{n}.png": PNG for n in range(99)}, "without a label: 'unlabelled/0.png'"),
        ({"about.txt": "These are some shapes. " * 60}, "Read the folders"),
        ({"classes.csv": "id,name\n0,circle\n1,square\n2,oval\n"}, "Read the folders"),
        ({f"boxes/{n}.txt": "0 0.5 0.5 1 1" for n in range(60)}, "and not 'boxes/0.txt'"),
    ],
)
def test_what_lies_beside_the_folders_changes_no_label(more, warning):
    table = read(FILES | more)
    assert pairs(replace(table, frame=table.frame.dropna())) == CLEAN
    assert [warning in said for said in table.profile.warnings[:1]] == [True] * bool(warning)


def test_a_classs_own_subfolder_has_its_label():
    assert pairs(read(FILES | {"shapes/oval/old/1.png": PNG})) == sorted([*CLEAN, (PNG, "oval")])


@pytest.mark.parametrize("top", ["train/", ""])
def test_a_folder_that_was_not_zipped_does_not_borrow_anothers_images(top):
    rows = "".join(f"{folder}/{n}.png,x\n" for folder in ("train", "test") for n in (0, 1))
    files = {f"{top}{n}.png": PNG for n in range(3)} | {f"{top}t.csv": f"image,label\n{rows}train/2.png,y\n"}
    assert read(files).frame["image"].notna().tolist() == [bool(top), bool(top), False, False, True]


def test_an_image_of_32_bit_numbers_is_not_read_as_black():
    assert (
        "depth.tiff"
        in read(
            FILES | {"shapes/oval/depth.tiff": media.file_of(Image.new("F", (9, 9), 0.5), "TIFF")}
        ).profile.warnings[0]
    )


def test_missing_and_broken_images_are_named_and_their_rows_left_out():
    files = FILES | {PATHS[1]: PNG[:-40], PATHS[2]: b"<html>", "shapes/oval/phone.heic": b"ftypheic"}
    table = read(files | {"labels.csv": listing(str, [*PATHS, "shapes/oval/gone.png", "shapes/oval/phone.heic"])})
    absent, broken = table.profile.warnings
    assert "Not in the zip" in absent and "gone.png" in absent
    assert all(name in broken for name in (PATHS[1], PATHS[2], "phone.heic"))
    design = build_design(
        TableSpec(dataset="x", objectives=[media.LABEL, media.OVALS], split={"validation": 0.2}), table
    )
    assert len(design.targets) == 58 and design.notes == ["4 rows have no readable image in 'image' and are left out."]


def test_a_name_is_never_taken_for_another_folders_image():
    files = {f"test/{n}.png": PNG for n in range(4)} | {
        "a/twin.png": PNG,
        "b/twin.png": PNG,
        "A.png": PNG,
        "a.png": PNG,
    }
    rows = ["test/0.png", "train/1.png", "twin.png", "A.png", "a.png"]
    table = read(files | {"t.csv": "image,label\n" + "".join(f"{row},x\n" for row in rows)})
    assert table.to_records(slice(None)) == [
        {"image": path, "label": "x"} for path in ("test/0.png", None, None, "A.png", "a.png")
    ]


def test_two_columns_that_could_both_number_the_images_are_not_guessed_between():
    files = {f"{n}.png": PNG for n in range(30)}
    files["t.csv"] = "row,photo,label\n" + "".join(f"{n},{29 - n},{n % 2}\n" for n in range(30))
    assert "No column names the zip file's images" in read(files).profile.warnings[-1]
    assert read(files, kinds={"photo": "image"}).frame["photo"][0] == "29.png"


def header_of(width, height):
    fields = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return PNG[:12] + fields + struct.pack(">I", zlib.crc32(fields)) + PNG[33:]


@pytest.mark.parametrize(
    ("more", "lowered", "cause"),
    [
        ({"../up.png": PNG}, {}, "leaves the zip file's folder"),
        ({"/etc/up.png": PNG}, {}, "leaves the zip file's folder"),
        ({"shapes\\..\\..\\up.png": PNG}, {}, "leaves the zip file's folder"),
        ({"shapes/oval/vast.png": header_of(9_000, 9_000)}, {}, "vast.png' has over 80,000,000 pixels"),
        ({"shapes/oval/vast.png": header_of(90_000, 90_000)}, {}, "vast.png' has over 80,000,000 pixels"),
        ({f"shapes/oval/v{n}.png": header_of(8_000, 8_000) for n in range(160)}, {}, "10,000,000,000 pixels in all"),
        ({}, {"ZIP_FILES": 59}, "more than 59 files"),
        ({"shapes/oval/zeros.png": bytes(2**21)}, {"ZIP_BYTES": 2**21}, "more than 2 MiB unpacked"),
    ],
)
def test_limits_are_checked_before_any_image_is_decoded(monkeypatch, more, lowered, cause):
    monkeypatch.setattr(decoding, "decode_image", lambda *_, **__: pytest.fail("it was decoded"))
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(InputError, match=cause):
        read(FILES | more)


def test_images_need_labels_and_a_column_of_images_needs_a_zip():
    with pytest.raises(InputError, match="put each class in a folder"):
        read({f"all/{n}.png": PNG for n in range(5)})
    with pytest.raises(InputError, match="in one zip file with the table"):
        read_table(listing(str).encode(), ReadOptions(kinds={"image": "image"}))


def test_every_way_to_save_a_picture_gives_its_pixels():
    grey = Image.fromarray(np.add.outer(np.arange(60) * 2, np.arange(90)).astype(np.uint8))
    colour = grey.convert("RGB")
    files = [
        *(media.file_of(image) for image in (grey, grey.convert("LA"), grey.convert("P"), colour.convert("RGBA"))),
        media.file_of(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)),
        *(media.file_of(colour.convert("CMYK"), "JPEG"), media.file_of(colour.resize((1800, 1200)), "JPEG")),
        media.file_of(colour, "MPO", save_all=True, append_images=[colour.resize((9, 6))]),
        *(media.on_its_side(colour, kind) for kind in ("JPEG", "PNG", "WEBP")),
    ]
    wanted = decoding.decode_pixels(media.file_of(colour), 32).astype(int)
    assert [np.abs(decoding.decode_pixels(file, 32) - wanted).max() <= 4 for file in files] == [True] * len(files)
