from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from gmooar.networks.film import Film
from gmooar.networks.mlp import Mlp


def conditioned(identity):
    torch.manual_seed(0)
    plain, inputs = Mlp(nn.Identity(), [4, 8, 8, 2], nn.SiLU), torch.randn(500, 4)
    before = plain(inputs)
    return Film(plain, plain.hidden_widths(), 2, 5, identity), inputs, before


def test_it_starts_as_the_plain_network():
    film, inputs, before = conditioned(identity=True)
    torch.testing.assert_close(film(inputs, torch.eye(2)), before.expand(2, -1, -1))


def test_threads_at_different_preferences_get_what_one_batch_of_them_gets():
    film, inputs, _ = conditioned(identity=False)
    weights = torch.linspace(0, 1, 200)
    vectors = torch.stack([weights, 1 - weights], dim=1)
    with ThreadPoolExecutor(8) as pool:
        singly = torch.cat(list(pool.map(lambda vector: film(inputs, vector[None]), vectors)))
    torch.testing.assert_close(singly, film(inputs, vectors))
    assert not torch.allclose(singly[0], singly[-1])
