"""Shows a script's run on a server while it trains. After the start, no failure of the server stops the run."""

import sys
import threading
from contextlib import suppress
from types import TracebackType
from typing import Self

from gmooar import limits
from gmooar.client import ApiError, Client
from gmooar.client.connection import LOCAL_ADDRESS
from gmooar.client.sliders import SliderOptions
from gmooar.core.model import Model
from gmooar.errors import InputError, warn_caller
from gmooar.network.slider_files import copy_samples
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.training.driver import Callback
from gmooar.training.trainer import Trainer

_REPORT_INTERVAL_SECONDS = 0.5


class LiveView(Callback):
    """A callback that reports a run to a server, and stops the run if it is cancelled there.

    Use it as a context manager: a background thread sends the reports while it is entered.

    Args:
        server: A `Client`, an address, or True for the default local address.
        spec: The run's spec, with its defaults filled in.
        recipe: The run's recipe.
        snapshots: The run's growing list of snapshots. Each report sends the new ones. An empty report is a heartbeat.
        announce: Whether to print the address of the run's page.
        options: What to publish beside a user's own network.

    Attributes:
        client: The connection to the server.
        address: The address of the run's page in the dashboard.
        cancelled: Whether someone cancelled the run there.

    Raises:
        InputError: If the options do not suit the run.
        ApiError: If the server refuses the run, or cannot be reached.
    """

    def __init__(
        self,
        server: Client | str | bool,
        spec: RunSpec,
        recipe: ModelRecipe,
        snapshots: list[Snapshot],
        announce: bool,
        options: SliderOptions | None = None,
    ) -> None:
        options = options or SliderOptions()
        self._options = options.validate(spec.problem.describe().inputs == "tensors")
        if options.samples is not None:
            self._options = self._options._replace(samples=copy_samples(options.samples))
        if isinstance(server, bool):
            server = LOCAL_ADDRESS
        client = Client(server) if isinstance(server, str) else server
        self.client, self._snapshots, self._sent = client, snapshots, 0
        self._run = client._start_live(spec, recipe.to_json()).id
        self.address = f"{client.address}/runs/{self._run}"
        if announce:
            print(f"Watch it at {self.address}", file=sys.stderr)
        self.cancelled = self._is_finished = False
        self._done, self._thread = threading.Event(), threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._done.set()
        if error is not None:
            self._report(f"Its script ended with {type(error).__name__}: {error}")
        elif not self._is_finished:
            self._report("Its script stopped showing it before there was a model.")

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        """Stop the run if it was cancelled in the dashboard."""
        return "cancelled in the dashboard" if self.cancelled else None

    def _keep_reporting(self) -> None:
        while not self._done.wait(_REPORT_INTERVAL_SECONDS):
            self._report()

    def _report(self, error: str | None = None) -> None:
        unsent = self._snapshots[self._sent :]
        if error is not None:
            error = error[: limits.ERROR_LENGTH]
        with suppress(ApiError):  # the snapshots are then sent with the next report
            run = self.client._report_live(self._run, unsent, error)
            self.cancelled = run.status == "cancelled"
            if unsent:
                self._sent = unsent[-1].seq + 1

    def finish(self, model: Model) -> None:
        """Publish the trained `model` as the run's result. If the server refuses it, warn and do not raise."""
        self._is_finished = True
        try:
            if not self.cancelled:
                self._publish(model)
        except ApiError as error:
            self._report(f"Its script finished, but its model was refused: {error}")
            warn_caller(f"The model is trained, but {self.address} does not show it: {error}", UserWarning)

    def _publish(self, model: Model) -> None:
        form = {"run": self._run}
        try:
            self.client._publish(model, form, self._options)
        except InputError as error:
            if error.loc != ("samples",):
                raise
            self.client._publish(model, form, self._options._replace(samples=None))
            warn_caller(f"The model is published without its samples: {error.cause}.", UserWarning)
