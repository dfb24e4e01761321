"""Conditioning in weight space along the log of each loss weight: `(W + sum_k c_k D_k) * gain(sum_k c_k g_k)`.

Each range of weights has a few knots. Each knot has an offset `D_k` and a gain's parameter `g_k`, and the `c_k` are a
quadratic B-spline's coefficients. A small matrix has both for each entry. A large one has a low-rank offset, and a gain
for each row.
"""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from gmooar.conditioners.settings import OffsetsSettings
from gmooar.core.conditioner import Conditioner, NetworkFactory, Solution, TargetWeightsConfig
from gmooar.core.weights import (
    copy_modules,
    find_frozen_norms,
    find_owner,
    get_trainable_matrices,
    get_weight_names,
    swap_weights,
)
from gmooar.pareto.slider import Slider, compute_spline_basis

_SHARED_STATISTICS = 0.2  # how much a batch changes the statistics that all solutions share, beside its own


class OffsetsConfig(OffsetsSettings, TargetWeightsConfig):
    """The offsets' settings. The rank is that of the offsets that are not held in full."""

    full: list[str] | None = None
    """The weights whose offsets are held in full. By default they follow from `full_budget`."""


def _choose_dtype(weight: Tensor) -> dict[str, Any]:
    return {"dtype": torch.promote_types(weight.dtype, torch.float32), "device": weight.device}


class Mix(NamedTuple):
    """The coefficients of the knots at one position, in each form that a merge needs.

    On a small network an operation costs more than its arithmetic, so no merge should reshape them again.

    Attributes:
        vector: Shape (knots,).
        pair: Those of the offsets and then those of the gains, as a block-diagonal matrix of shape (2, 2 * knots).
    """

    vector: Tensor
    pair: Tensor

    def match(self, like: Tensor) -> "Mix":
        """Return the mix in the dtype of `like`, and on its device."""
        if self.vector.dtype == like.dtype and self.vector.device == like.device:
            return self
        return Mix(*(form.to(like) for form in self))


def _cast(values: Tensor, like: Tensor) -> Tensor:
    return values if values.dtype == like.dtype else values.to(like.dtype)


class VectorOffsets(nn.Module):
    """An offset at each knot for each entry of a bias, a norm's scale or a scalar."""

    def __init__(self, weight: Tensor, knots: int) -> None:
        super().__init__()
        self.full = nn.Parameter(torch.zeros(weight.numel(), knots, **_choose_dtype(weight)))

    def merge(self, weight: Tensor, mix: Mix) -> Tensor:
        """Add the offsets to `weight`, under `mix`."""
        full = self.full
        # A traced `addmv` has no ONNX form.
        may_fuse = not (torch.is_autocast_enabled() or torch.jit.is_tracing())  # type: ignore[attr-defined]
        if weight.ndim == 1 and weight.dtype == full.dtype and may_fuse:
            return torch.addmv(weight, full, mix.match(full).vector)
        return weight + _cast(full.mv(mix.match(full).vector).view(weight.shape), weight)


class FullOffsets(nn.Module):
    """An offset and a gain at each knot for each entry of a matrix. One parameter holds both, which is faster.

    The gain is `1 + tanh(g)`. It can turn an entry off, but no more than double it, since gains that grow overfit.
    """

    def __init__(self, weight: Tensor, knots: int) -> None:
        super().__init__()
        self.full = nn.Parameter(torch.zeros(2 * knots, weight.numel(), **_choose_dtype(weight)))

    def merge(self, weight: Tensor, mix: Mix) -> Tensor:
        """Add the offsets to `weight` and multiply by the gains, under `mix`."""
        full = self.full
        offset, gain = _cast(mix.match(full).pair.mm(full), full).view(2, *weight.shape).unbind()
        shifted = weight + offset
        return _cast(torch.addcmul(shifted, shifted, gain.tanh()), weight)


class LowRankOffsets(nn.Module):
    """An offset `B_k A` of a large matrix at each knot, and a log gain for each of its rows.

    All knots share `A`, so a merge costs the same however many there are. It has twice the rank for that.
    """

    def __init__(self, weight: Tensor, knots: int, has_gains: bool, config: OffsetsConfig) -> None:
        super().__init__()
        rows, inputs, like = len(weight), weight[0].numel(), _choose_dtype(weight)
        rank = min(2 * config.rank, rows, inputs)
        self.lora_B = nn.Parameter(torch.zeros(rows * rank, knots, **like))
        self.lora_A = nn.Parameter((torch.randn(rank, inputs) / inputs**0.5).to(**like))
        self.row_gains = nn.Parameter(torch.zeros(rows, knots, **like)) if has_gains else None
        self._scaling, self._gain_factor = config.low_rank_gain / rank**0.5, config.gain_factor

    def merge(self, weight: Tensor, mix: Mix) -> Tensor:
        """Add the offsets to `weight` and scale its rows, under `mix`."""
        column = mix.match(self.lora_B).vector[:, None]
        mixed_b = self.lora_B.mm(self._scaling * column).view(len(weight), -1)
        merged = weight + _cast(mixed_b.mm(self.lora_A), weight).view(weight.shape)
        if self.row_gains is None:
            return merged
        gains = _cast(self.row_gains.mm(self._gain_factor * column), weight).exp()
        return merged * gains.view(-1, *[1] * (weight.ndim - 1))


AnyOffsets = VectorOffsets | FullOffsets | LowRankOffsets


class NormStatistics(nn.Module):
    """Offsets of a norm's running mean and log variance at each knot, since every solution has its own statistics.

    A layer's weights and its inputs both change along a range, so its statistics bend more than either. Each pair of
    neighbouring knots has one more offset for that, whose coefficient is the product of theirs.
    """

    mean: Tensor
    log_variance: Tensor

    def __init__(self, running_mean: Tensor, knots: int) -> None:
        super().__init__()
        self._knots = knots
        for name in ("mean", "log_variance"):
            self.register_buffer(name, torch.zeros(2 * knots - 1, len(running_mean), **_choose_dtype(running_mean)))

    def _expand(self, coefficients: Tensor) -> Tensor:
        """Turn the knots' `coefficients`, shape (positions, knots), into those of all the offsets."""
        shares = coefficients.detach().to(self.mean)
        return torch.cat([shares, shares[:, :-1] * shares[:, 1:]], dim=1)

    def compute(self, norm: nn.Module, mix: Mix) -> dict[str, Tensor]:
        """Compute the running statistics of `norm`, by name, under `mix`."""
        buffers: dict[str, Any] = norm._buffers
        mean, variance = buffers["running_mean"], buffers["running_var"]
        column = self._expand(mix.vector[None]).T
        return {
            "running_mean": mean + (column * self.mean).sum(dim=0).to(mean.dtype),
            "running_var": variance * (column * self.log_variance).sum(dim=0).exp().to(variance.dtype),
        }

    @contextmanager
    def use(self, norm: nn.Module, mix: Mix) -> Iterator[None]:
        """Give `norm` the statistics at `mix` for the length of a context, and learn from its updates."""
        before = self.compute(norm, mix)
        shared = {name: norm._buffers[name] for name in before}
        updated = {name: statistic.clone() for name, statistic in before.items()}
        norm._buffers.update(updated)
        try:
            yield
        finally:
            norm._buffers.update(shared)
        if norm.training:
            self._learn(norm, mix, before, updated)

    @torch.no_grad()
    def fit(self, norm: Any, coefficients: Tensor, means: Tensor, variances: Tensor) -> None:
        """Fit the statistics of `norm` by least squares to some that were measured.

        Args:
            norm: The norm, whose shared statistics become the average.
            coefficients: Those of the positions that were measured, shape (positions, knots).
            means: The means there, shape (positions, channels).
            variances: The variances there, in the same shape.
        """
        solver = torch.linalg.pinv(self._expand(coefficients).cpu().double(), rtol=0.002).to(self.mean)
        means, logs = means.to(self.mean), variances.to(self.mean).clamp(min=1e-3 * norm.eps or 1e-20).log()
        norm.running_mean.copy_(means.mean(dim=0))
        norm.running_var.copy_(logs.mean(dim=0).exp())
        self.mean.copy_(solver @ (means - means.mean(dim=0)))
        self.log_variance.copy_(solver @ (logs - logs.mean(dim=0)))

    def _learn(self, norm: Any, mix: Mix, before: dict[str, Tensor], after: dict[str, Tensor]) -> None:
        """Change the shared statistics and the nearest offsets so that they give `after` at `mix`."""
        column = self._expand(mix.vector[None]).T
        nearest = column.square() / column.square().sum()  # neighbours overlap, so `column` itself would learn slowly
        share = 1 / (_SHARED_STATISTICS + (nearest * column).sum())
        if norm.momentum:
            # A knot sees only its share of the batches. At the norm's own momentum it would lag behind the weights.
            speed_up = (1 - (1 - norm.momentum) ** self._knots) / norm.momentum
            after = {name: before[name].lerp(after[name], speed_up) for name in after}
        mean_step = share * (after["running_mean"] - before["running_mean"])
        ratio = after["running_var"].clamp(min=1e-20) / before["running_var"].clamp(min=1e-20)
        log_step = share * ratio.log()
        norm.running_mean.add_(_SHARED_STATISTICS * mean_step)
        norm.running_var.mul_((_SHARED_STATISTICS * log_step).exp())
        self.mean.addcmul_(nearest, mean_step)
        self.log_variance.addcmul_(nearest, log_step)


def _add_at_path(root: nn.Module, path: str, module: nn.Module) -> None:
    """Add `module` below `root` under a dotted `path`, with an empty module for each missing step."""
    *steps, last = path.split(".")
    parent: Any = root
    for step in steps:
        if step not in parent._modules:
            parent._modules[step] = nn.Module()
        parent = parent._modules[step]
    parent._modules[last] = module


def _find_normalized_weights(base_model: nn.Module) -> set[nn.Parameter]:
    """Find the weights of the layers whose next sibling is a batch or instance norm of their rows.

    The norm undoes a gain on such a row, so that gain's gradient would be rounding error, which Adam would follow.
    """
    found = set()
    for parent in base_model.modules():
        for layer, following in itertools.pairwise(parent.children()):
            weight = layer._parameters.get("weight")
            if (
                isinstance(following, _NormBase)
                and weight is not None
                and weight.shape[:1] == (following.num_features,)
            ):
                found.add(weight)
    return found


def _choose_full_weights(weights: dict[str, Tensor], knots: int, config: OffsetsConfig) -> set[str]:
    """Name the weights whose offsets are held in full: all but the matrices that are frozen or beyond the budget."""
    full, spent = set(), 0
    for name, weight in sorted(weights.items(), key=lambda item: item[1].numel()):
        spent += 2 * knots * weight.numel()
        is_thin = weight.ndim < 2 or min(len(weight), weight.numel() // len(weight)) <= config.rank
        if is_thin or (weight.requires_grad and spent <= config.full_budget):
            full.add(name)
    return full


@runtime_checkable
class KeepsLossWeights(Protocol):
    """A base model that combines its own losses, and so must know which solution a frozen copy of it is."""

    def keep_loss_weights(self, weights: list[float]) -> None:
        """Remember the solution's loss `weights`, in the objectives' order."""


class Offsets(Conditioner):
    """A conditioner that adds offsets to the target weights, and interpolates them along the slider's levels.

    Every solution starts as the base model. Tied weights share their offsets, so they stay tied.

    Args:
        network: Builds a new base model.
        config: The target weights, the loss weights' ranges, and the offsets' size.

    Attributes:
        offsets: A tree of modules that mirrors the base model's, so an offset's name holds its weight's.
        slider: The ranges of the loss weights.
        targets: Each target weight's offsets, with all the names that the weight has in the base model.
        norms: The statistics' offsets, by the name of each norm that has running statistics and is not frozen.
    """

    Config = OffsetsConfig

    def __init__(self, network: NetworkFactory, config: OffsetsConfig) -> None:
        super().__init__()
        self.base_model = network()
        self.offsets = nn.Module()
        self.slider = Slider(config.weight_ranges or [None] * config.objectives, config.weight_ranges is not None)
        self._knots, self._gain_factor = config.knots, config.gain_factor
        knots = config.knots * len(self.slider.varying)

        names = get_weight_names(self.base_model)
        weights: dict[str, Any] = {name: self.base_model.get_parameter(name) for name in config.weights}
        full = _choose_full_weights(weights, knots, config) if config.full is None else set(config.full)
        normalized = _find_normalized_weights(self.base_model)
        self.targets: list[tuple[AnyOffsets, list[str]]] = []
        for name, weight in weights.items():
            offsets: AnyOffsets
            if weight.ndim < 2:
                offsets = VectorOffsets(weight, knots)
            elif name in full:
                offsets = FullOffsets(weight, knots)
            else:
                offsets = LowRankOffsets(weight, knots, weight not in normalized, config)
            _add_at_path(self.offsets, name, offsets)
            self.targets.append((offsets, names[weight]))

        frozen = set(find_frozen_norms(self.base_model))
        self.norms: dict[str, NormStatistics] = {}
        for name, layer in self.base_model.named_modules():
            if isinstance(layer, _NormBase) and layer.running_mean is not None and layer not in frozen:
                self.norms[name] = NormStatistics(layer.running_mean, knots)
                _add_at_path(self.offsets, f"{name}.running".lstrip("."), self.norms[name])
            elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # an offset's gradient is dense

    def compute_coefficients(self, vectors: Tensor) -> Tensor:
        """Compute the offsets' coefficients, shape (..., knots), from `vectors` of shape (..., objectives)."""
        levels = self.slider.compute_levels(vectors)
        # Otherwise, the more ranges there are, the further one step of the optimizer would move a solution.
        return compute_spline_basis(levels, self._knots) / len(self.slider.varying) ** 0.5

    def build_mix(self, coefficients: Tensor) -> Mix:
        """Prepare one position's `coefficients`, of shape (knots,), for merging."""
        zeros = torch.zeros_like(coefficients)
        return Mix(coefficients, torch.cat([coefficients, zeros, zeros, self._gain_factor * coefficients]).view(2, -1))

    def iterate_targets(self) -> Iterator[tuple[AnyOffsets, list[str], Any]]:
        """Yield each target's offsets, its names, and the shared parameter that its layer holds now."""
        for offsets, names in self.targets:
            layer, key = find_owner(self.base_model, names[0])
            yield offsets, names, layer._parameters[key]

    def _merge(self, mix: Mix) -> dict[str, Tensor]:
        merged: dict[str, Tensor] = {}
        for offsets, names, weight in self.iterate_targets():
            merged |= dict.fromkeys(names, offsets.merge(weight, mix))
        return merged

    def compute_weights(self, vector: Tensor) -> dict[str, Tensor]:
        """Compute the parameters and running statistics that differ at `vector`, by their names in the base model."""
        mix = self.build_mix(self.compute_coefficients(vector))
        tensors = self._merge(mix)
        for name, statistics in self.norms.items():
            for key, values in statistics.compute(self.base_model.get_submodule(name), mix).items():
                tensors[f"{name}.{key}".lstrip(".")] = values
        return tensors

    @contextmanager
    def _activate(self, weights: dict[str, Tensor], mix: Mix) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(swap_weights(self.base_model, weights))
            for name, statistics in self.norms.items():
                stack.enter_context(statistics.use(self.base_model.get_submodule(name), mix))
            yield

    def solution(self, vector: Tensor) -> Solution:
        """Return a function that gives a context in which the weights and statistics are those of `vector`."""
        mix = self.build_mix(self.compute_coefficients(vector))
        return partial(self._activate, self._merge(mix), mix)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Copy the base model, with the weights and statistics of `vector`."""
        base_model = copy_modules(self.base_model)
        for name, values in self.compute_weights(vector).items():
            getattr(*find_owner(base_model, name)).copy_(values)
        if isinstance(base_model, KeepsLossWeights):
            base_model.keep_loss_weights(self.slider.compute_weights(vector.cpu().double()).tolist())
        return base_model

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the base model's trainable matrices."""
        return get_trainable_matrices(self.base_model)

    def list_decaying_offsets(self) -> list[nn.Parameter]:
        """Return the offsets and gains of the matrices."""
        matrices = [offsets for offsets, _ in self.targets if not isinstance(offsets, VectorOffsets)]
        return [weight for offsets in matrices for weight in offsets.parameters()]
