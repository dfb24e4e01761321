"""A PyTorch module that holds the whole front, and switches between its solutions at run time."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner
from gmooar.network.measures import unwrap_network
from gmooar.schema.preference import Preference


class SliderModule(nn.Module):
    """Your network, with a preference that can be changed at run time.

    A switch merges the preference into a plain copy of the network, so a pass costs what a plain one does. Your own
    attributes, submodules and methods are reachable, and are those of the present preference.

    Args:
        conditioner: The trained conditioner, which becomes this module's own.
        form: Which of the conditioner's frozen forms gives what `predict` gives.
        to_position: Converts a preference in either form to a position on the slider.
        preference: The preference to start at.

    Attributes:
        module: The plain network at the present preference. A switch replaces it.
        preference: The present position on the slider, shape (objectives,).
    """

    module: nn.Module
    preference: Tensor

    def __init__(
        self,
        conditioner: Conditioner,
        form: int,
        to_position: Callable[[Preference], list[float]],
        preference: Preference,
    ) -> None:
        super().__init__()
        self.conditioner, self._form, self._to_position = conditioner, form, to_position
        self.register_buffer("preference", torch.tensor(to_position(preference)))
        self.eval()._merge()

    def set_preference(self, preference: Preference | Tensor) -> None:
        """Switch to a `preference`: a position on the slider, or loss weights by name.

        Raises:
            InputError: If the preference is invalid.
        """
        position = self._to_position(preference.tolist() if isinstance(preference, Tensor) else preference)
        vector = self.preference.new_tensor(position)
        if not vector.equal(self.preference):
            self.preference = vector
            self._merge()

    def _merge(self) -> None:
        # Tensors that are made in inference mode could not be used outside it.
        with torch.inference_mode(False):
            forms = self.conditioner.iterate_frozen_forms(self.preference)
            self.module = unwrap_network(next(itertools.islice(forms, self._form, None))).train(self.training)

    def forward(self, *args: Any, preference: Preference | Tensor | None = None, **kwargs: Any) -> Any:
        """Call the network with `args` and `kwargs`, after switching to `preference` if that is given."""
        if preference is not None:
            self.set_preference(preference)
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("__"):  # as while it is copied or unpickled
                raise
            return getattr(self.module, name)
