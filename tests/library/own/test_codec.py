"""The demo's image codec. tests/service/test_serve.py trains it in full."""

import math

import torch

from gmooar.network.codec import pictures
from gmooar.network.codec.problem import Codec, build_problem
from gmooar.network.codec.spec import CodecSpec


def test_the_spec_states_the_problems_own_signature_with_no_weight():
    signature = build_problem().signature
    assert CodecSpec().fill_defaults(None).outline == signature.model_copy(update={"title": CodecSpec.title})
    assert [objective.weight for objective in signature.objectives] == [None, None]


def test_no_training_patch_shares_a_pixel_with_a_held_out_picture():
    numbered = torch.arange(2 * 427 * 640.0).view(2, 1, 427, 640)
    validation, test = (pictures.cut_held_out(numbered, split).long() for split in ("validation", "test"))
    is_held_out = torch.zeros(numbered.numel(), dtype=torch.bool)
    is_held_out[validation] = True
    assert not is_held_out[test].any()
    is_held_out[test] = True
    assert not any(is_held_out[patches.long()].any() for (patches,) in pictures.TrainingPatches(numbered))


def test_the_size_is_the_information_in_what_is_stored():
    codec, picture = Codec().eval(), torch.rand(1, 3, 16, 24)
    stored = []
    codec.decoder.register_forward_pre_hook(lambda _, inputs: stored.append(4 * inputs[0].double()))
    bits = codec(picture)["bits a pixel"].item() * 16 * 24
    (numbers,) = stored
    assert numbers.equal(numbers.round()) and numbers.any()
    detail = -(torch.sigmoid(numbers + 0.5) - torch.sigmoid(numbers - 0.5)).log2().sum().item()
    assert math.isclose(bits, detail + 5 * 3 * 2 * 3, rel_tol=1e-5)
