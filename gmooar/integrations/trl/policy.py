"""Makes a PEFT model's LoRA adapter follow a preference, as the language kind's `Adapters` do.

The adapter's rank is divided into blocks: one for each reward, and then one that they share. A gate multiplies each
block. Every gate is 1 at the even preference, so whatever PEFT saves on its own is that solution.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer
from pydantic import ValidationError
from torch import Tensor, nn

from gmooar.errors import InputError, format_error
from gmooar.language.adapters import Adaptable, Adapters, AdaptersConfig, compute_coefficients
from gmooar.language.language_model import ROUTED_LAYERS

_ADAPTER = "default"


def require_plain_lora(config: object, argument: str) -> None:
    """Raise InputError, at `argument`, unless a PEFT `config` is a LoRA that leaves the base model as it is."""
    if not isinstance(config, LoraConfig):
        raise InputError(argument, f"the slider needs a LoraConfig, and this is a {type(config).__name__}")
    if config.init_lora_weights not in (True, False, "gaussian"):
        cause = f"`init_lora_weights` must be True or 'gaussian', since {config.init_lora_weights!r} may change"
        raise InputError(argument, f"{cause} the base model, which all solutions share")
    for option in ("use_dora", "modules_to_save", "target_parameters", "trainable_token_indices", "layer_replication"):
        if getattr(config, option, None):
            raise InputError(argument, f"solutions are sums of plain LoRA updates, so leave out `{option}`")


def _find_lora_layers(model: PeftModel) -> dict[str, Any]:
    """Find the adapter's layers by their names in the base model, and refuse a model that trains anything else."""
    if model.active_adapters != [_ADAPTER]:
        raise InputError("model", f"its one active adapter must be {_ADAPTER!r}, but it has {model.active_adapters}")
    layers = {
        name: layer
        for name, layer in model.get_base_model().named_modules()
        if isinstance(layer, LoraLayer) and _ADAPTER in layer.lora_A and isinstance(layer.lora_A[_ADAPTER], nn.Linear)
    }
    hooks = [hook for layer in layers.values() for hook in layer.lora_A[_ADAPTER]._forward_hooks.values()]
    if any(isinstance(getattr(hook, "__self__", None), ConditionedPolicy) for hook in hooks):
        raise InputError("model", "another trainer has given it a slider: load it again, or go on with that trainer")
    factors = {factor[_ADAPTER].weight for layer in layers.values() for factor in (layer.lora_A, layer.lora_B)}
    others = [name for name, weight in model.named_parameters() if weight.requires_grad and weight not in factors]
    others += [
        name for name, layer in layers.items() if layer.lora_variant or layer.merged or ROUTED_LAYERS.search(name)
    ]
    if others:
        rule = "only plain, unmerged LoRA on linear layers may train, and none on routed experts or their router"
        raise InputError("peft_config", f"{rule}, but {others[0]} would: name other layers in `target_modules`")
    if not all(weight.requires_grad for weight in factors):
        raise InputError("model", "its adapter is frozen: load it with `is_trainable=True`")
    return layers


class ConditionedPolicy:
    """The gates of a PEFT model's adapter, which it widens in place.

    With the user's `r` and `lora_alpha`, the solution at the preference p is
    `W + lora_alpha / r * sum_i p_i (B_i A_i + B A / rewards)`, where i runs over the rewards. The user's own factors
    become the shared B and A, so an adapter that is trained already is where every solution starts.

    Args:
        model: The model, with one trainable LoRA adapter.
        at_base: Whether each objective's best is the base model itself. Such an objective has no block.
        seed: Fixes the new factors' start, which must be the same in every process.

    Attributes:
        preference: The present preference, shape (objectives,), on the CPU.
        config: The config of the `Adapters` that `copy_adapters` makes.

    Raises:
        InputError: If the adapter is not plain LoRA, or is too large.
    """

    def __init__(self, model: PeftModel, at_base: Sequence[bool], seed: int) -> None:
        self._layers = _find_lora_layers(model)
        self._changes = ~torch.tensor(at_base)
        self._blocks = [*self._changes.nonzero()[:, 0].tolist(), len(at_base)]
        if any(at_base) and any(layer.lora_B[_ADAPTER].weight.any() for layer in self._layers.values()):
            remedy = "pass `model.merge_and_unload()`, so that the adapter becomes part of the base model"
            raise InputError("model", f"its adapter is trained, and the slider's end would be without it: {remedy}")
        shapes = {name: (layer.out_features, layer.in_features) for name, layer in self._layers.items()}
        try:
            self.config = AdaptersConfig(
                objectives=len(at_base),
                tunable=Adaptable(matrices=shapes, at_base=list(at_base)),
                rank=max(layer.r[_ADAPTER] for layer in self._layers.values()),
                gain=1,
                most_shared_gain=1 / (len(self._blocks) - 1),
            )
        except ValidationError as error:
            raise InputError("peft_config", format_error(error)) from None
        self._widen(model, torch.Generator().manual_seed(seed))
        self._gates: dict[tuple[int, torch.dtype, torch.device], Tensor] = {}
        self.preference = torch.full([len(at_base)], 1 / len(at_base))
        for layer in self._layers.values():
            layer.lora_A[_ADAPTER].register_forward_hook(self._apply_gate)
            # PEFT merges through this method, and so does TRL when it sends the weights to vLLM.
            layer.get_delta_weight = partial(self._compute_delta, layer)

    @torch.no_grad()
    def _widen(self, model: PeftModel, generator: torch.Generator) -> None:
        """Put a new block for each reward in front of each layer's factors, and keep PEFT's records true."""
        blocks, objectives = len(self._blocks), self.config.objectives
        config: Any = copy.deepcopy(model.peft_config[_ADAPTER])
        model.peft_config[_ADAPTER] = config
        alpha_factor = (math.sqrt(blocks) if config.use_rslora else blocks) / objectives
        config.r, config.lora_alpha = config.r * blocks, config.lora_alpha * alpha_factor
        config.rank_pattern = {key: rank * blocks for key, rank in config.rank_pattern.items()}
        config.alpha_pattern = {key: alpha * alpha_factor for key, alpha in config.alpha_pattern.items()}
        for layer in self._layers.values():
            lora_a, lora_b, rank = layer.lora_A[_ADAPTER], layer.lora_B[_ADAPTER], layer.r[_ADAPTER]
            new_a = torch.empty((blocks - 1) * rank, layer.in_features)
            if config.init_lora_weights == "gaussian":
                nn.init.normal_(new_a, std=1 / rank, generator=generator)
            else:
                nn.init.kaiming_uniform_(new_a, a=math.sqrt(5), generator=generator)
            new_b = lora_b.weight.new_zeros(layer.out_features, len(new_a))
            lora_a.weight = nn.Parameter(torch.cat([new_a.to(lora_a.weight), lora_a.weight]))
            lora_b.weight = nn.Parameter(torch.cat([new_b, objectives * lora_b.weight], dim=1))
            layer.r[_ADAPTER] = lora_a.out_features = lora_b.in_features = blocks * rank
            layer.lora_alpha[_ADAPTER] *= alpha_factor
            layer.scaling[_ADAPTER] /= objectives

    def move_to(self, preference: Tensor) -> None:
        """Make the model the solution of a `preference`, shape (objectives,), which sums to 1."""
        if not torch.equal(preference, self.preference):
            self.preference, self._gates = preference, {}

    def _get_gate(self, like: Tensor) -> Tensor:
        """Return the factor of each rank, for a tensor `like` whose last axis is a layer's ranks."""
        key = (like.shape[-1], like.dtype, like.device)
        if key not in self._gates:
            with torch.inference_mode(False):  # a later pass may need it for its gradient
                coefficients = compute_coefficients(self.preference, self._changes, self.config.most_shared_gain)
                per_block = self.config.objectives * coefficients[self._blocks]
                self._gates[key] = per_block.repeat_interleave(like.shape[-1] // len(per_block)).to(like)
        return self._gates[key]

    def _apply_gate(self, _lora_a: nn.Module, _inputs: object, hidden: Tensor) -> Tensor:
        return hidden * self._get_gate(hidden)

    def _compute_delta(self, layer: Any, adapter: str) -> Tensor:
        if adapter != _ADAPTER:
            return type(layer).get_delta_weight(layer, adapter)
        lora_b = layer.lora_B[adapter].weight
        delta: Tensor = layer.scaling[adapter] * (lora_b * self._get_gate(lora_b)) @ layer.lora_A[adapter].weight
        return delta.T if layer.fan_in_fan_out else delta

    def fold_gates(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the model's `state` with the gates multiplied in, from which PEFT saves the present solution."""
        suffix = f"lora_B.{_ADAPTER}.weight"
        return {
            name: value * self._get_gate(value) if name.endswith(suffix) else value for name, value in state.items()
        }

    @torch.no_grad()
    def copy_adapters(self) -> Adapters:
        """Copy all the solutions to the CPU, as the conditioner that a saved language model holds."""
        with torch.random.fork_rng([]):
            adapters = Adapters(nn.Identity, self.config)
        for name, layer in self._layers.items():
            scaling = layer.scaling[_ADAPTER] * self.config.objectives
            blocks_b = (scaling * layer.lora_B[_ADAPTER].weight.float().cpu()).chunk(len(self._blocks), dim=1)
            blocks_a = layer.lora_A[_ADAPTER].weight.float().cpu().chunk(len(self._blocks))
            for index, lora_b, lora_a in zip(self._blocks, blocks_b, blocks_a, strict=True):
                adapters.set_update(name, index, lora_b, lora_a)
        return adapters
