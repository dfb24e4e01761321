from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from gmooar.core.conditioner import build_conditioner
from gmooar.core.mlp import Mlp
from gmooar.paper.datasets.convolutional import LeNet


def film_on(plain, starts_as_plain):
    config = {"generator_width": 5, "input_scale": 2, "starts_as_plain": starts_as_plain, "layers": plain.layers()}
    return build_conditioner(lambda: plain, {"kind": "film", "objectives": 2, **config})


def concat_on(plain):
    return build_conditioner(lambda: plain, {"kind": "concat", "objectives": 2})


def on_rows(starts_as_plain):
    plain, inputs = Mlp(nn.Identity(), [4, 8, 8, 2], nn.SiLU), torch.randn(500, 4)
    before = plain(inputs)
    return film_on(plain, starts_as_plain), inputs, before


def test_it_starts_as_the_plain_network():
    film, inputs, before = on_rows(starts_as_plain=True)
    torch.testing.assert_close(film(inputs, torch.eye(2)), before.expand(2, -1, -1))


def test_threads_at_different_preferences_get_what_one_batch_of_them_gets():
    film, inputs, _ = on_rows(starts_as_plain=False)
    weights = torch.linspace(0, 1, 200)
    vectors = torch.stack([weights, 1 - weights], dim=1)
    with ThreadPoolExecutor(8) as pool:
        singly = torch.cat(list(pool.map(lambda vector: film(inputs, vector[None]), vectors)))
    torch.testing.assert_close(singly, film(inputs, vectors))
    assert not torch.allclose(singly[0], singly[-1])


def test_many_vectors_on_images_equal_one_at_a_time_and_row_by_row():
    plain, pixels = LeNet(5, 50, 90), 255 * torch.rand(3, 36, 36, 1)
    film, vectors = film_on(plain, starts_as_plain=False), torch.tensor([[1, 0], [0.5, 0.5], [0.1, 0.9]])
    singly = torch.stack([film.at(vector, pixels) for vector in vectors])
    torch.testing.assert_close(film(pixels, vectors), singly)
    torch.testing.assert_close(film.forward_per_row(pixels, vectors)[:, 0], singly[range(3), range(3)])
    torch.testing.assert_close(film.frozen(vectors[2])(pixels), singly[2])
    assert not torch.allclose(singly[0], singly[1])


def test_concat_is_the_network_with_the_vector_appended_to_a_row():
    concat, rows, vector = (
        concat_on(Mlp(nn.Identity(), [4, 8, 2], nn.ReLU)),
        torch.randn(5, 4),
        torch.tensor([0.3, 0.7]),
    )
    first, head = concat.base_model.hidden[0], concat.base_model.head
    joined = nn.functional.linear(
        torch.cat([rows, vector.expand(5, 2)], 1), torch.cat([first.weight, concat.appended.weight], 1), first.bias
    )
    torch.testing.assert_close(concat(rows, vector[None])[0], head(joined.relu()))


def test_concat_is_the_network_with_channels_appended_to_an_image():
    torch.manual_seed(1)
    concat, images = concat_on(nn.Sequential(nn.Conv2d(1, 4, 5), nn.Flatten())), torch.randn(3, 1, 36, 36)
    vector, first = torch.tensor([[0.3, 0.7]]), concat.base_model[0]
    channels = nn.functional.interpolate(concat.upsampler(vector), (36, 36)).expand(3, -1, -1, -1)
    joined = torch.conv2d(
        torch.cat([images, channels], 1), torch.cat([first.weight, concat.appended.weight], 1), first.bias
    )
    assert channels.any()
    torch.testing.assert_close(concat(images, vector)[0], joined.flatten(1))


def test_an_ensemble_in_one_pass_equals_its_members_one_by_one():
    config = {"kind": "ensemble", "objectives": 3, "solutions": 3}
    ensemble, rows = build_conditioner(lambda: Mlp(nn.Identity(), [4, 8, 2], nn.ReLU), config), torch.randn(5, 4)
    members = torch.stack([ensemble.frozen(vector)(rows) for vector in torch.eye(3)])
    torch.testing.assert_close(ensemble(rows, torch.eye(3)), members)
    assert not torch.allclose(members[0], members[1])
