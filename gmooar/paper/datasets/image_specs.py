"""Specs of the problems on images: overlapping pairs, and CelebA's faces."""

import difflib
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, StringConstraints, field_validator

from gmooar import limits
from gmooar.runtime.downloads import Remote
from gmooar.schema.base import Capabilities, ProblemSpec, invalid
from gmooar.schema.description import Description
from gmooar.schema.results import Prediction
from gmooar.tabular.objective_specs.classification import Classification

if TYPE_CHECKING:
    from gmooar.io.table import Table


class Picture(BaseModel):
    """A held-out image, with its true labels and one solution's prediction."""

    image: str = Field(description="A PNG, as a data URL.")
    labels: dict[str, str] = Field(description="The true labels, by task.")
    prediction: Prediction = Field(description="The solution's prediction, by task.")


def _describe(title: str, tasks: list[str], quick_rows: int | None = None) -> Description:
    objectives = [Classification(name=task, type="classification", column=task) for task in tasks]
    described = [objective.describe(f" ({objective.name})") for objective in objectives]
    for each in described:  # a table's further measures are not worked out for images
        each.others = [metric for metric in each.others if metric.key.endswith(".balanced_accuracy")]
    return Description(title=title, objectives=described, inputs="pictures", quick_rows=quick_rows)


def _list_idx_files(folder: str, address: str, checksums: list[str]) -> tuple[Remote, ...]:
    names = [f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]
    return tuple(
        Remote(f"{folder}/{name}", f"{address}/{name}", f"md5:{md5}")
        for name, md5 in zip(names, checksums, strict=True)
    )


IDX_FILES = {
    "mnist": _list_idx_files(
        "mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        [
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
    ),
    "fashion": _list_idx_files(
        "fashion-mnist",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        [
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
    ),
}
Source = Literal["mnist", "fashion", "digits"]


class PairsSpec(ProblemSpec):
    """The base of the problems in which two overlapping images are both classified."""

    implementation: ClassVar[str] = "gmooar.paper.datasets.pairs:PairsProblem"
    defaults_function: ClassVar[str] = "gmooar.paper.datasets.defaults:choose_pairs_defaults"
    model_class: ClassVar[str | None] = "gmooar.paper.datasets.image_model:ImageModel"
    sources: ClassVar[tuple[Source, Source]]
    """The data sets of the top-left and the bottom-right image."""
    pairs: ClassVar[dict[str, int]] = {"train": 108_000, "validation": 12_000, "test": 20_000}
    """The number of pairs in each split."""

    def describe(self) -> Description:
        """Describe the two tasks, one for each image."""
        return _describe(f"{self.title}: two pictures in one", ["top-left", "bottom-right"])

    @property
    def capabilities(self) -> Capabilities:
        """The network may be compiled, and the paper has run its baselines on images."""
        return Capabilities(can_compile=True, has_published_baselines=True)

    def estimate_training_rows(self, table: "Table | None") -> float:
        """Return the number of training pairs."""
        return self.pairs["train"]


class MultiDigitsSpec(PairsSpec):
    """Read two overlapping handwritten digits. Small, and needs no download."""

    title = "Multi-Digits"
    sources = ("digits", "digits")
    pairs = {"train": 18_000, "validation": 1_000, "test": 2_000}
    kind: Literal["multi-digits"] = "multi-digits"


class MultiMnistSpec(PairsSpec):
    """Read two overlapping MNIST digits."""

    title = "Multi-MNIST"
    sources = ("mnist", "mnist")
    remotes = IDX_FILES["mnist"]
    kind: Literal["multi-mnist"] = "multi-mnist"


class MultiFashionSpec(PairsSpec):
    """Name two overlapping pieces of clothing from Fashion-MNIST."""

    title = "Multi-Fashion"
    sources = ("fashion", "fashion")
    remotes = IDX_FILES["fashion"]
    kind: Literal["multi-fashion"] = "multi-fashion"


class MultiFashionMnistSpec(PairsSpec):
    """Read an MNIST digit, and name the piece of clothing that overlaps it."""

    title = "Multi-Fashion+MNIST"
    sources = ("mnist", "fashion")
    remotes = IDX_FILES["mnist"] + IDX_FILES["fashion"]
    kind: Literal["multi-fashion-mnist"] = "multi-fashion-mnist"


ATTRIBUTES = [
    "5_o_Clock_Shadow",
    "Arched_Eyebrows",
    "Attractive",
    "Bags_Under_Eyes",
    "Bald",
    "Bangs",
    "Big_Lips",
    "Big_Nose",
    "Black_Hair",
    "Blond_Hair",
    "Blurry",
    "Brown_Hair",
    "Bushy_Eyebrows",
    "Chubby",
    "Double_Chin",
    "Eyeglasses",
    "Goatee",
    "Gray_Hair",
    "Heavy_Makeup",
    "High_Cheekbones",
    "Male",
    "Mouth_Slightly_Open",
    "Mustache",
    "Narrow_Eyes",
    "No_Beard",
    "Oval_Face",
    "Pale_Skin",
    "Pointy_Nose",
    "Receding_Hairline",
    "Rosy_Cheeks",
    "Sideburns",
    "Smiling",
    "Straight_Hair",
    "Wavy_Hair",
    "Wearing_Earrings",
    "Wearing_Hat",
    "Wearing_Lipstick",
    "Wearing_Necklace",
    "Wearing_Necktie",
    "Young",
]
TASK_SETS = {
    "easy": ["Goatee", "Mustache"],
    "hard": ["Oval_Face", "Pointy_Nose"],
    "3": ["Goatee", "Mustache", "No_Beard"],
    **{str(count): ATTRIBUTES[:count] for count in (5, 10, 15, 40)},
}


class CelebaSpec(ProblemSpec):
    """Tell several attributes of a face at once, with EfficientNet-B4. Needs your own copy of CelebA, and a GPU."""

    implementation: ClassVar[str] = "gmooar.paper.datasets.celeba:CelebaProblem"
    defaults_function: ClassVar[str] = "gmooar.paper.datasets.defaults:choose_celeba_defaults"
    model_class: ClassVar[str | None] = "gmooar.paper.datasets.image_model:ImageModel"
    title = "CelebA"
    large_network = True
    kind: Literal["celeba"] = "celeba"
    tasks: list[Annotated[str, StringConstraints(max_length=limits.NAME_LENGTH)]] = Field(
        default=TASK_SETS["easy"],
        max_length=limits.OBJECTIVES,
        description="Attributes such as Smiling, or one of the sets easy, hard, 3, 5, 10, 15 and 40.",
    )

    @field_validator("tasks", mode="before")
    @classmethod
    def _expand_task_set(cls, tasks: object) -> object:
        name = tasks[0] if isinstance(tasks, list) and len(tasks) == 1 else tasks
        if isinstance(name, str | int):
            key = str(name).strip().lower()
            if key in TASK_SETS:
                return TASK_SETS[key]
        return [tasks] if isinstance(tasks, str) else tasks

    @field_validator("tasks")
    @classmethod
    def _validate_tasks(cls, tasks: list[str]) -> list[str]:
        by_key = {attribute.lower(): attribute for attribute in ATTRIBUTES}
        keys = ["_".join(task.lower().replace("'", " ").split()) for task in tasks]
        for task, key in zip(tasks, keys, strict=True):
            if key not in by_key:
                close = [by_key[match] for match in difflib.get_close_matches(key, by_key, n=1)]
                raise invalid(f"there is no task or set {task!r}" + (f": did you mean {close[0]}?" if close else ""))
        if len(set(keys)) < max(len(keys), 2):
            raise invalid(f"name two or more different tasks, or one of the sets {', '.join(TASK_SETS)}")
        return [by_key[key] for key in keys]

    def describe(self) -> Description:
        """Describe one task for each attribute."""
        subject = " against ".join(self.tasks) if len(self.tasks) <= 3 else f"{len(self.tasks)} tasks"
        return _describe(f"CelebA: {subject}", self.tasks, quick_rows=64)

    @property
    def capabilities(self) -> Capabilities:
        """The network may be compiled, and the paper has run its baselines on images."""
        return Capabilities(can_compile=True, has_published_baselines=True)
