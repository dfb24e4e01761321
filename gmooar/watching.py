"""`watch`, which shows a user's own training loop in the dashboard."""

import time
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor, distributed

from gmooar import limits
from gmooar.client import Client
from gmooar.client.sliders import SliderOptions
from gmooar.errors import InputError
from gmooar.live import LiveView
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.model import NetworkModel
from gmooar.network.to_model import describe_run, make_snapshot, model_listeners, place_reference_point
from gmooar.schema.results import Snapshot

_SNAPSHOTS = 80

_watches: "weakref.WeakKeyDictionary[ConditionedModule, Watch]" = weakref.WeakKeyDictionary()


def _on_step(net: ConditionedModule, _losses: dict[str, Tensor]) -> None:
    """The step hook. It holds no connection or thread, so a watched module can still be copied and pickled."""
    if net in _watches:
        _watches[net]._take_snapshot(net)


class Watch:
    """A run in the dashboard that follows a user's own loop. `gmooar.watch` makes one, and documents its arguments.

    As a context manager, it reports an error in its block, or the lack of a model at its end, as the run's failure.

    Attributes:
        address: The address of the run's page, or None in any process but the first of `torch.distributed`.
    """

    def __init__(
        self, net: ConditionedModule, steps: int, live: Client | str | bool, name: str | None, options: SliderOptions
    ) -> None:
        self._steps, self._name, self._started_at = steps, name, time.perf_counter()
        self._snapshots: list[Snapshot] = []
        self._reference_point = torch.full([len(net.objective_names)], -torch.inf, dtype=torch.float64)
        self._stack = ExitStack()
        self._view: LiveView | None = None
        self.address: str | None = None
        is_main = not (distributed.is_available() and distributed.is_initialized() and distributed.get_rank())
        if not (live and is_main):
            return
        view = LiveView(live, *describe_run(net, name), self._snapshots, announce=True, options=options)
        self._view = self._stack.enter_context(view)
        self.address = self._view.address
        _watches[net], model_listeners[net] = self, self._publish
        self._stack.callback(net.register_step_hook(_on_step).remove)
        self._stack.callback(_stop_following, weakref.ref(net))
        # Without this, the run of a module that was dropped would send heartbeats until the process ends.
        self._stack.callback(weakref.finalize(net, self.close).detach)

    @property
    def cancelled(self) -> bool:
        """Whether someone cancelled the run in the dashboard. Only your loop can stop itself."""
        return self._view is not None and self._view.cancelled

    def _take_snapshot(self, net: ConditionedModule) -> None:
        """Describe the reference vectors' solutions by their recent training losses, if a snapshot is due."""
        step, snapshots = net.steps_taken, self._snapshots
        is_due = not snapshots or step - snapshots[-1].step >= self._steps / _SNAPSHOTS
        if not is_due or len(snapshots) + 1 >= limits.SNAPSHOTS:  # the model adds one
            return
        estimates = net.estimate_losses(net.reference_vectors)
        if estimates is None or not estimates.isfinite().all():
            return
        objectives = estimates.double()
        self._reference_point = self._reference_point.maximum(place_reference_point(objectives))
        progress = min(step / self._steps, 1)
        snapshots.append(make_snapshot(net, len(snapshots), progress, objectives, self._reference_point))

    def _publish(self, model: NetworkModel) -> None:
        assert self._view is not None
        (last,) = model.snapshots
        model.snapshots = [*self._snapshots, last.model_copy(update={"seq": len(self._snapshots)})]
        model.summary.seconds = time.perf_counter() - self._started_at
        if self._name is not None and model.spec.name == model.summary.description.title:
            model.spec = model.spec.model_copy(update={"name": self._name})
        with self._stack:
            self._view.finish(model)

    def close(self) -> None:
        """Stop following the loop. If `to_model` has not been called, the run ends as a failure."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, traceback)


def _stop_following(reference: "weakref.ref[ConditionedModule]") -> None:
    net = reference()
    if net is not None:
        del _watches[net], model_listeners[net]


def watch(
    net: ConditionedModule,
    *,
    steps: int,
    live: Client | str | bool = True,
    name: str | None = None,
    samples: Any = None,
    classes: Iterable[object] | None = None,
    slider: bool = True,
) -> Watch:
    """Show your own training loop in the dashboard. The next `net.to_model(...)` publishes its model and ends the run.

    Snapshots are estimated from the training losses that `scalarize` sees, so they cost no forward pass. Once the run
    has started, no failure of the server disturbs your loop.

    Args:
        net: What `gmooar.condition` returned, and not a wrapper around it.
        steps: How often the loop will call `sample_preference`, for the progress.
        live: The server: a `Client`, an address, or True for the default local address. False shows nothing.
        name: The run's name.
        samples: A batch of inputs whose outputs the run's page is to draw, once the model is published. Nothing else of
            your data is sent, and the server stores these until the run is deleted.
        classes: The names of a classifier's classes, in the order of its scores.
        slider: Whether to export the slider and send it with the model, so that the server can run the network.

    Returns:
        The run, with its `address` and whether it was `cancelled`.

    Raises:
        InputError: If `net` is no conditioned module, `steps` is not a positive whole number, or `samples` hold no
            tensor.
        ApiError: If the server refuses the run, or cannot be reached.
    """
    if not isinstance(net, ConditionedModule):
        raise InputError("net", f"it must be what `gmooar.condition` returned, and is a {type(net).__name__}")
    if not isinstance(steps, int) or steps < 1:
        raise InputError("steps", f"it must be a whole number above 0, but is {steps!r}")
    if net in _watches:
        _watches[net].close()
    return Watch(net, steps, live, name, SliderOptions(samples, classes, slider))
