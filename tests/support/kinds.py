"""Every kind of problem, with nothing to download. They name files of the folder that one is `inside`."""

import contextlib
import os
from unittest import mock

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import gmooar
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import cases, language, packages, tables

MIXED = [tables.APPROVED, tables.BY_SEX, tables.AMOUNT]
TASKS = {
    "class": lambda out, batch: functional.cross_entropy(out[:, :3], batch[1]),
    "size": lambda out, batch: functional.mse_loss(out[:, 3], batch[2]) + out[:, :3].square().mean(),
}


def pictures(rows, seed):
    inputs = torch.randn(rows, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs[:, 0, :3].sum(2).argmax(1), inputs[:, 0, 4].mean(1))


def cnn(*middle):
    return nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), *middle, nn.SiLU(), nn.Flatten(), nn.Linear(144, 4))


def own(model=cnn, objectives=TASKS, rows=203, read=lambda loader: loader, seed=0, **loading):
    """Its last batch has 5 rows."""
    train = DataLoader(pictures(rows, seed), 18, **loading or {"shuffle": True})
    held_out = read(DataLoader(pictures(64, 1), 32))
    return gmooar.Problem(model, objectives, read(train), held_out, held_out)


def table(objectives, **more):
    return tables.problem(objectives, dataset="loans.csv", **more)


def texts(objectives=language.IMITATING):
    return language.problem("llama", "texts.jsonl", objectives)


def shapes(**more):
    from tests.support import media

    objectives = [media.LABEL, media.OVALS]
    return {"kind": "table", "dataset": "shapes.zip", "objectives": objectives, "encoders": {"image": "vit"}, **more}


KINDS = {
    "test function": lambda: {"kind": "maf1"},
    "own function": cases.OWN["function"],
    "fair decision": lambda: table([tables.APPROVED, tables.BY_SEX]),
    "table": lambda: table(MIXED),
    "pairs of images": lambda: {"kind": "multi-digits"},
    "own network": own,
    "frozen encoder": shapes,
    "fine-tuned encoder": lambda: shapes(fine_tune=True),
    "language model": texts,
}


def write_files(folder, **size):
    """Write the files of the kinds that have their packages. `size` is the pretrained models' `width` and `layers`."""
    if not packages.list_missing(packages.TABLES):
        (folder / "loans.csv").write_bytes(tables.csv(tables.loans(1000)))
    if packages.list_missing(packages.PRETRAINED):
        return folder
    from tests.support import media

    (folder / "texts.jsonl").write_bytes(language.jsonl(language.rows()))
    (folder / "shapes.zip").write_bytes(media.zipped(media.shapes(90)))
    language.tiny_model(folder / "llama", "llama", **size)
    media.tiny_vit(folder / "vit", **size)
    return folder


@contextlib.contextmanager
def inside(folder):
    with contextlib.chdir(folder), mock.patch.dict(os.environ, GMOOAR_HOME=str(folder)):
        yield


def trainer_for(kind, checkpoint=None, **fields):
    given = KINDS[kind]()
    made = None if isinstance(given, dict) else given
    spec = RunSpec(problem=OwnSpec(outline=made.signature) if made else given, **fields)
    return Trainer(prepare_run(spec, problem=made, checkpoint=checkpoint))


def loaded(kind, folder):
    given = KINDS[kind]()
    return gmooar.load(folder, None if isinstance(given, dict) else given)
