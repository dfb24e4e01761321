"""Processes that share a DataLoader take one order of rows, and augment them from seeds of their own."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

from gmooar.network.loaders import Loader
from gmooar.runtime.processes import Processes


class Augmented(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return index, torch.tensor([torch.rand(()), np.random.rand(), random.random()], dtype=torch.float64)


LOADING = {
    "shuffled": lambda: {"shuffle": True},
    "with a generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "in a worker": lambda: {"shuffle": True, "num_workers": 1},
}


def two_epochs(loading, processes=None):
    loader = Loader(DataLoader(Augmented(), 8, **LOADING[loading]()), ("train",))
    batches = (loader.shard(processes) if processes else loader).iterate_endlessly(seed=3, start=0)
    return [torch.cat(column) for column in zip(*(next(batches) for _ in range(6)), strict=True)]


@pytest.mark.parametrize("loading", LOADING)
def test_each_process_augments_its_rows_from_its_own_seed(loading):
    rows, noise = zip(*(two_epochs(loading, Processes(rank, 2)) for rank in range(2)), strict=True)
    assert torch.stack(rows, dim=1).flatten().equal(two_epochs(loading)[0])
    assert [len(draws.unique()) for draws in torch.cat(noise).T] == [48] * 3
    assert two_epochs(loading, Processes(1, 2))[1].equal(noise[1])
