"""The client's methods for runs and sweeps."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import PrivateAttr

from gmooar.client.connection import Connection, get_id, make_path
from gmooar.errors import InputError
from gmooar.runtime.progress import Bar
from gmooar.schema.comparison import Comparison
from gmooar.schema.results import Split
from gmooar.schema.service import (
    UNFINISHED,
    Checked,
    Order,
    Page,
    Run,
    SnapshotPage,
    Status,
    SubmittedSweep,
)


def _require_json(spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a `spec` as it is, or raise InputError if it holds an object that cannot be sent, such as a problem."""

    def refuse(value: object) -> None:
        raise InputError(
            "spec",
            f"a server takes a dict of JSON values, not a {type(value).__name__}. For a table, `upload` it and give "
            '`{"problem": {"kind": "table", "dataset": dataset.id, "objectives": [...]}}`. To show a model that you '
            "train here, `publish` it",
        )

    json.dumps(spec, default=refuse)
    return spec


class SubmittedRun(Run):
    """A run's record, as it was when the server sent it, with a method to wait for the run to end."""

    _client: "RunRoutes" = PrivateAttr()

    def wait(self, timeout: float | None = None, progress: bool = True) -> "SubmittedRun":
        """Wait until the run has succeeded, failed or been cancelled.

        Args:
            timeout: The most seconds to wait, or None for no limit.
            progress: Whether to show a progress bar in a terminal or a notebook.

        Returns:
            The run's final record. A failed run raises nothing, so check its `status` and `error`.

        Raises:
            TimeoutError: If the run has not ended after `timeout` seconds.
        """
        started = time.monotonic()
        with Bar("Training", progress) as bar:
            run = self._client.run(self.id)
            while run.status in UNFINISHED:
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError(f"run {self.id} is still {run.status} after {timeout:g} s")
                bar.show(run.progress, run.waiting or "")
                time.sleep(0.2)
                run = self._client.run(self.id)
        return run


class RunRoutes(Connection):
    """Submits, follows, compares and deletes runs."""

    def check(self, spec: Mapping[str, Any]) -> Checked:
        """Validate a run's spec without queuing it.

        Args:
            spec: The spec, as `submit` takes it.

        Returns:
            The spec with its defaults filled in, any warnings, and the groups of each fairness objective.
        """
        return self._post(Checked, "/runs/check", _require_json(spec))

    def _bind(self, run: SubmittedRun) -> SubmittedRun:
        run._client = self
        return run

    def submit(self, spec: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedRun:
        """Queue a run.

        Args:
            spec: The run's spec, such as `{"problem": {"kind": "dtlz2"}}`. Only `problem` is required.
            idempotency_key: A key that makes the call safe to repeat: the same key returns the same run.

        Returns:
            The queued run. Call its `wait` to wait for the end.
        """
        return self._bind(self._post(SubmittedRun, "/runs", _require_json(spec), idempotency_key))

    def resume(self, run: str) -> SubmittedRun:
        """Queue the cancelled or failed run whose id is `run`, to continue from its last checkpoint."""
        return self._bind(self._post(SubmittedRun, make_path("runs", run, "resume"), {}))

    def sweep(self, sweep: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedSweep:
        """Queue a grid of runs: all of them, or none.

        Args:
            sweep: A run's `spec`, with the `methods`, `seeds` and `values` to combine. `values` lists the values of
                each setting by its path in the spec, such as `{"method.bandwidth": [0.01, 0.1]}`.
            idempotency_key: A key that makes the call safe to repeat: the same key returns the same sweep.

        Returns:
            The sweep's id and its runs.
        """
        return self._post(SubmittedSweep, "/sweeps", _require_json(sweep), idempotency_key)

    def check_sweep(self, sweep: Mapping[str, Any]) -> list[Checked]:
        """Validate a grid of runs without queuing it.

        Args:
            sweep: The grid, as `sweep` takes it.

        Returns:
            For each of its runs, what `check` returns.
        """
        return self._post(Page[Checked], "/sweeps/check", _require_json(sweep)).items

    def cancel_sweep(self, sweep: str) -> SubmittedSweep:
        """Cancel the queued and running runs of the sweep whose id is `sweep`."""
        return self._post(SubmittedSweep, make_path("sweeps", sweep, "cancel"), {})

    def delete_sweep(self, sweep: str) -> None:
        """Delete all runs of the sweep whose id is `sweep`."""
        self._send("DELETE", make_path("sweeps", sweep))

    def compare(self, runs: Sequence[str] = (), sweep: str | None = None, split: Split = "test") -> Comparison:
        """Compare runs under one reference point, grouping those that differ only by their seed.

        Args:
            runs: The ids of runs to compare.
            sweep: The id of a sweep whose runs to compare. Give this, `runs`, or both.
            split: The split to compare on. Validation is used if some run has no test data.

        Returns:
            One variant for each group of runs, with its means and confidence intervals.
        """
        return self._get(
            Comparison, "/compare", runs=",".join(map(get_id, runs)), sweep=sweep and get_id(sweep), split=split
        )

    def runs(
        self,
        status: Status | None = None,
        search: str | None = None,
        order: Order = "newest",
        limit: int | None = None,
        offset: int = 0,
        sweep: str | None = None,
    ) -> Page[Run]:
        """List runs.

        Args:
            status: If given, only runs with this status are listed.
            search: Text to look for in the runs' names, ignoring case, accents and extra spaces.
            order: "newest", "oldest", "name" or "hypervolume".
            limit: The most runs to return. The server's default is 50.
            offset: The number of runs to skip.
            sweep: If given, only the runs of the sweep with this id are listed.
        """
        return self._get(
            Page[Run],
            "/runs",
            status=status,
            search=search,
            order=order,
            limit=limit,
            offset=offset,
            sweep=sweep and get_id(sweep),
        )

    def run(self, run: str) -> SubmittedRun:
        """Return the current record of the run whose id is `run`."""
        return self._bind(self._get(SubmittedRun, make_path("runs", run)))

    def cancel(self, run: str) -> Run:
        """Cancel the run whose id is `run`, and return its record."""
        return self._post(Run, make_path("runs", run, "cancel"), {})

    def delete(self, run: str) -> None:
        """Delete the run whose id is `run`, with its snapshots, pins and model. A running run is stopped."""
        self._send("DELETE", make_path("runs", run))

    def recipe(self, run: str) -> dict[str, Any] | None:
        """Return the settings of a run that its spec does not hold.

        Args:
            run: The run's id.

        Returns:
            The recipe, or None until training starts. It is for people to read: its keys may differ between releases.
        """
        return self._send("GET", make_path("runs", run, "recipe")).json()

    def log(self, run: str) -> str:
        """Return the log of the run whose id is `run`."""
        return self._send("GET", make_path("runs", run, "log")).text

    def snapshots(self, run: str, after: int | None = None) -> SnapshotPage:
        """Return the snapshots of the front that a run has taken so far.

        Args:
            run: The run's id.
            after: If given, only snapshots with a greater `seq` are returned.

        Returns:
            A page of snapshots. If its `attempt` differs from the last page's, fetch again from the start.
        """
        return self._get(SnapshotPage, make_path("runs", run, "snapshots"), after=after)
