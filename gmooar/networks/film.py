"""FiLM (Perez et al., 2018): a reference vector scales and shifts each channel of some layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gmooar.networks.hooked import Hooked, along

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SITES_AT_FULL_GAIN = 4


class Site(NamedTuple):
    """A layer's output that FiLM acts on."""

    channels: int
    axis: int = -1
    shifts: bool = True
    """Off after a layer that has no bias, so that a solution can be folded into the layer as it is."""


class Film(Hooked):
    """The named layers give `(1 + a) x + b`, where a generator makes a and b from the vector."""

    def __init__(
        self,
        plain: nn.Module,
        sites: Mapping[str, Site],
        objectives: int,
        generator_width: int,
        identity: bool = True,
        damped: bool = False,
    ) -> None:
        """
        Args:
            sites: By the layer's name in `plain`.
            generator_width: The generator's hidden units. With 0 it is linear.
            identity: Whether to start with a = b = 0, so that the network starts as `plain`.
            damped: Whether a and b shrink as the sites grow in number, since their effects compound through depth.
        """
        super().__init__(plain, sites)
        self.names, self.sites = list(sites), list(sites.values())
        self.gain = min(1, _SITES_AT_FULL_GAIN / len(sites)) if damped else 1
        output = nn.Linear(generator_width or objectives, 2 * sum(site.channels for site in self.sites))
        hidden = [nn.Linear(objectives, generator_width), nn.SiLU()] if generator_width else []
        self.generator = nn.Sequential(*hidden, output)
        if identity:
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    def conditions(self, vectors: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each site's scale and shift, of shape (vectors, channels)."""
        centred = 2 * vectors.shape[1] ** 0.5 * (vectors - 1 / vectors.shape[1])
        terms = self.gain * self.generator(centred)
        parts = terms.split([site.channels for site in self.sites for _ in range(2)], dim=1)
        return [
            (1 + scale, shift if site.shifts else torch.zeros_like(shift))
            for site, scale, shift in zip(self.sites, parts[::2], parts[1::2], strict=True)
        ]

    def terms(
        self, index: int, conditions: list[tuple[Tensor, Tensor]], inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor, Tensor]:
        (scale, shift), axis = conditions[index], self.sites[index].axis
        return along(scale, axis, output.ndim), along(shift, axis, output.ndim)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Where a layer has weights to fold the scale and shift into, the result is built exactly as `plain` is."""
        plain = self.unhooked()
        for name, site, (scale, shift) in zip(self.names, self.sites, self.conditions(vector[None]), strict=True):
            layer = plain.get_submodule(name)
            weight, bias = getattr(layer, "weight", None), getattr(layer, "bias", None)
            if isinstance(weight, nn.Parameter) and foldable(layer) and (bias is not None or not site.shifts):
                # New parameters, since the old ones may be tied to another layer's.
                layer.weight = nn.Parameter(weight * along(scale, 0, weight.ndim)[0], weight.requires_grad)
                if bias is not None:
                    layer.bias = nn.Parameter(bias * scale[0] + shift[0], bias.requires_grad)
            else:
                layer.register_forward_hook(_Fixed(scale, shift, site.axis))
        return plain


def foldable(layer: nn.Module) -> bool:
    """Whether scaling the layer's weight scales its output channels. A subclass may do more after that."""
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm) and len(layer.normalized_shape) > 1:
        return False
    return any(type(layer).forward is kind.forward for kind in (*WEIGHTED, *NORMS))


@dataclass(frozen=True, eq=False)
class _Fixed:
    scale: Tensor
    shift: Tensor
    axis: int

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        scale, shift = (along(term.to(output), self.axis, output.ndim)[0] for term in (self.scale, self.shift))
        return output * scale + shift
