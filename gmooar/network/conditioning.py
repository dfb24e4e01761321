"""`condition`, which checks its arguments and builds a `ConditionedModule` around a user's module."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from gmooar import limits
from gmooar.conditioners.offsets import LowRankOffsets, Offsets, OffsetsConfig
from gmooar.conditioners.settings import choose_knots
from gmooar.core.weights import find_target_weights
from gmooar.errors import InputError
from gmooar.methods.preference_sampler import PreferenceSampler
from gmooar.methods.spec import GmooarUSpec
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.live_weights import LiveWeights, is_live
from gmooar.schema.loss_weights import Weight, read_weights

_VECTOR_LEARNING_RATE = 0.03


def _choose_weights(module: nn.Module, layers: Sequence[str] | None) -> list[str]:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("module", "it has lazy layers: run one batch through it first")
    known = dict(module.named_modules())
    unknown = [name for name in layers or [] if name not in known]
    if unknown:
        raise InputError("layers", f"the module has no {unknown[0]!r}; see its `named_modules()`")
    scripted = tuple(
        f"{name}.".lstrip(".") for name, layer in known.items() if isinstance(layer, torch.jit.ScriptModule)
    )
    weights = [name for name in find_target_weights(module, layers) if not name.startswith(scripted)]
    if not weights and layers:
        raise InputError("layers", "they have no weights to change: name others")
    if not weights:
        cause = "it has no weights that train outside TorchScript: unfreeze some, or name frozen modules in `layers`"
        raise InputError("module", cause)
    return weights


def _read_objectives(objectives: Mapping[str, Weight] | Sequence[str]) -> dict[str, Weight]:
    names = [] if isinstance(objectives, str) else list(objectives)
    if not all(isinstance(name, str) and name for name in names) or not 2 <= len(names) <= limits.OBJECTIVES:
        rule = f"they must be 2 to {limits.OBJECTIVES} names, in a list or as the keys of a dict of weights"
        raise InputError("objectives", f"{rule}, but are {objectives!r}")
    if len(set(names)) < len(names):
        raise InputError("objectives", "two have the same name")
    return dict(objectives) if isinstance(objectives, Mapping) else dict.fromkeys(names)


def _require_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(name, f"it must be a whole number from {least} to {most:,}, but is {value!r}")


def condition(
    module: nn.Module,
    objectives: Mapping[str, Weight] | Sequence[str],
    *,
    layers: Sequence[str] | None = None,
    rank: int = 8,
    solutions: int = 15,
    steps: int | None = None,
    seed: int = 0,
    synchronize: bool = True,
) -> ConditionedModule:
    """Make a module depend on its loss weights, so that one run of your own loop trains it for all of them.

    Example:
        net = gmooar.condition(module, {"rate": 1, "mse": (10, 1000)})
        optimizer = torch.optim.AdamW(net.parameters())
        for batch in loader:
            net.sample_preference()
            loss = net.scalarize(my_losses(net(batch), batch))
            optimizer.zero_grad(); loss.backward(); optimizer.step()

    Args:
        module: Your network. It is changed in place, and every solution starts as it is now.
        objectives: The losses' names, or by name each one's weight: a fixed number, a range (low, high) that is covered
            in log space, or None for a range that training finds.
        layers: The modules that the preference may change, named as in `named_modules()`, frozen or not. By default,
            all that train.
        rank: The offsets of large or frozen matrices have twice this rank, which all solutions share.
        solutions: The number of reference vectors.
        steps: How often you will call `sample_preference`, if you know. Ranges that training finds then stay fixed for
            the second half. Otherwise they move ever more slowly.
        seed: Fixes the sequence of preferences and the offsets' start. Give every process the same.
        synchronize: Whether all processes of `torch.distributed` train this one module, and so must draw alike.

    Returns:
        An `nn.Module` that holds your module and its offsets.

    Raises:
        InputError: If an argument is malformed, or the module has no weight that could change.
    """
    if not isinstance(module, nn.Module):
        raise InputError("module", f"it must be an nn.Module, and is a {type(module).__name__}")
    if is_live(module):
        raise InputError("module", "it is conditioned already: make a new one, or use what `model.freeze` returns")
    weights = _read_objectives(objectives)
    _require_count("rank", rank, 1, limits.RANK)
    _require_count("solutions", solutions, 2, limits.SOLUTIONS)
    _require_count("seed", seed, 0, limits.SEED)
    if steps is not None:
        _require_count("steps", steps, 1, 2**53)
    ranges, targets = read_weights(weights), _choose_weights(module, layers)
    config = OffsetsConfig(
        objectives=len(weights), weight_ranges=ranges, knots=choose_knots(ranges), weights=targets, rank=rank
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        conditioner = Offsets(lambda: module, config)
    method = GmooarUSpec(start="even", kernel="riesz")
    sampler = PreferenceSampler(
        conditioner.slider, method, solutions=solutions, learning_rate=_VECTOR_LEARNING_RATE, steps=steps, seed=seed
    )
    net = ConditionedModule(conditioner, list(weights), sampler, LiveWeights(conditioner), synchronize)
    full = [names[0] for offsets, names in conditioner.targets if not isinstance(offsets, LowRankOffsets)]
    net.conditioner_config = config.model_dump(mode="json") | {"kind": OffsetsConfig.kind, "full": full}
    return net
