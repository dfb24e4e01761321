"""Shows a script's run on a server while it trains. Once that has begun, no fault of the server stops the run."""

import threading
import warnings
from contextlib import suppress
from types import TracebackType
from typing import Self

from gmooar import limits
from gmooar.client import ApiError, Client
from gmooar.core.model import Model
from gmooar.schema.results import Snapshot
from gmooar.training.driver import Callback
from gmooar.training.prepare import PreparedRun
from gmooar.training.trainer import Trainer

_SECONDS_A_REPORT = 0.5


class LiveView(Callback):
    """Reports a run to a server from a thread, while it is entered as a context, and stops a run cancelled there.

    Args:
        client: Reaches the server.
        run: The run to show.
        snapshots: The run's growing list. What is added to it is sent, and an empty report says that the script lives.

    Attributes:
        address: The run's page in the dashboard.
        cancelled: Whether someone cancelled the run there.

    Raises:
        ApiError: If the server refuses the run, or cannot be reached.
    """

    def __init__(self, client: Client, run: PreparedRun, snapshots: list[Snapshot]) -> None:
        self._client, self._snapshots, self._sent = client, snapshots, 0
        self._run = client._start_live(run.spec, run.recipe.stored()).id
        self.address = f"{client.address}/runs/{self._run}"
        self.cancelled = False
        self._done, self._thread = threading.Event(), threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._done.set()
        if error is not None:
            self._report(f"Its script ended with {type(error).__name__}: {error}")

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        return "cancelled in the dashboard" if self.cancelled else None

    def _keep_reporting(self) -> None:
        while not self._done.wait(_SECONDS_A_REPORT):
            self._report()

    def _report(self, error: str | None = None) -> None:
        new = self._snapshots[self._sent :]
        with suppress(ApiError):  # they go with the next report
            self.cancelled = (
                self._client._report_live(self._run, new, error and error[: limits.ERROR_LENGTH]).status == "cancelled"
            )
            self._sent = new[-1].seq + 1 if new else self._sent

    def finish(self, model: Model) -> None:
        """Publish the trained model as the run's result. If the server refuses it, this only warns."""
        try:
            if not self.cancelled:
                self._client._publish(model, {"run": self._run})
        except ApiError as error:
            self._report(f"Its script finished, but its model was refused: {error}")
            warnings.warn(f"The model is trained, but {self.address} does not show it: {error}", stacklevel=4)
