"""The library's front door."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch

from gmooar.core.model import Model, load_model
from gmooar.core.optimizers import NewOptimiser, NewScheduler, OwnParts, own_learning_rate
from gmooar.core.user_problem import OwnProblem
from gmooar.errors import FitWarning, InputError, warn_caller
from gmooar.io.table import Table
from gmooar.io.table_data import TableData
from gmooar.runtime import devices
from gmooar.runtime.launching import joined
from gmooar.runtime.processes import Processes
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Conditioning, MethodSpec, Preset
from gmooar.schema.catalog import METHODS
from gmooar.schema.memory import explain_out_of_memory
from gmooar.schema.results import Snapshot
from gmooar.schema.run import STEPS_ITSELF, RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.storage.manifest import SNAPSHOTS
from gmooar.tabular.spec import UploadSpec
from gmooar.tabular.user_table import TableProblem
from gmooar.training.checkpoint_folder import CheckpointFolder
from gmooar.training.trainer import Trainer

if TYPE_CHECKING:
    from gmooar.client import Client
    from gmooar.live import LiveView


class Followers(NamedTuple):
    """Those who get a run's snapshots."""

    checkpoint: str | os.PathLike[str] | None = None
    callback: Callable[[Snapshot], object] | None = None
    live: "Client | str | bool" = False


def fit(
    problem: OwnProblem | TableProblem | str | Mapping[str, Any],
    method: str | Mapping[str, Any] | MethodSpec = "gmooar-u",
    *,
    solutions: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    vector_learning_rate: float | None = None,
    reference_point: Sequence[float] | None = None,
    preset: Preset = "default",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    mixed_precision: bool | None = None,
    compile: bool | None = None,
    conditioning: Conditioning | None = None,
    rank: int | None = None,
    optimizer: str | NewOptimiser | None = None,
    weight_decay: float | None = None,
    scheduler: str | NewScheduler | None = None,
    max_grad_norm: float | None = None,
    gradient_accumulation_steps: int | None = None,
    processes: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    live: "Client | str | bool" = False,
    progress: bool = True,
) -> Model:
    """Trains one network for the whole front. Ctrl-C ends training, and gives the best state so far.

    Args:
        problem: A `Problem`, `FunctionProblem` or `TableProblem`; or, as in a run's spec, a kind such as "adult" or a
            dict with one. The arguments that are not listed here are those of a run's spec too.
        optimizer: "adamw", "adam" or "sgd"; or a function from a list of parameters to an optimiser, whose learning
            rate stands unless `learning_rate` is given.
        scheduler: "cosine", "linear" or "constant"; or a function from the optimiser to a scheduler, which is stepped
            after each update.
        processes: Under `torchrun`, all that it started share the run. With 1, each trains alone.
        checkpoint: A folder. If it holds this run, training goes on from there.
        callback: Is given each snapshot. If it returns True, training ends with the best state so far.
        live: A `Client` or a server's address, or True for this machine's. Its dashboard shows the run as it trains.
        progress: Whether to show a bar in a terminal or a notebook.

    Warns:
        FitWarning: For each thing that may mislead: about the data before training, and about the front after it.
    """
    own, table = problem if isinstance(problem, OwnProblem) else None, None
    given: Any = {"kind": problem} if isinstance(problem, str) else problem
    if own is not None:
        given = OwnSpec(outline=own.signature)
    elif isinstance(problem, TableProblem):
        given, table = problem.spec, problem.table
    parts = OwnParts(
        None if isinstance(optimizer, str) else optimizer, None if isinstance(scheduler, str) else scheduler
    )
    if parts.optimiser is not None:
        if weight_decay is not None:
            raise InputError("weight_decay", "an optimizer of your own takes it itself")
        learning_rate = learning_rate or own_learning_rate(parts.optimiser)
    training = {
        "epochs": epochs,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "vector_learning_rate": vector_learning_rate,
        "mixed_precision": mixed_precision,
        "compile": compile,
        "optimizer": optimizer if parts.optimiser is None else None,
        "weight_decay": weight_decay,
        "scheduler": scheduler if parts.scheduler is None else None,
        "max_grad_norm": max_grad_norm,
        "gradient_accumulation_steps": gradient_accumulation_steps,
        "processes": processes,
    }
    spec = RunSpec.model_validate(
        {
            "problem": given,
            "method": {"kind": method} if isinstance(method, str) else method,
            "training": training,
            "solutions": solutions,
            "seed": seed,
            "reference_point": reference_point,
            "preset": preset,
            "device": device,
            "conditioning": conditioning,
            "rank": rank,
        }
    )
    if parts != OwnParts() and spec.method.kind not in METHODS.built_in:
        raise InputError("optimizer" if parts.optimiser else "scheduler", STEPS_ITSELF)
    return fit_spec(spec, progress, table, own, own=parts, followers=Followers(checkpoint, callback, live))


def load(
    folder: str | Path,
    problem: "OwnProblem | TableProblem | None" = None,
    *,
    data: "TableData | None" = None,
    test_data: "TableData | None" = None,
) -> Model:
    """Opens what `Model.save` wrote, as the subclass of `Model` for its kind of problem.

    Args:
        folder: The saved model.
        problem: A `Problem` or `FunctionProblem` of your own code, since only weights and JSON are saved.
        data: For a table or a language model, the file, folder or DataFrame that it was trained on. The model takes its
            validation and test rows from that, for the methods that need them.
        test_data: Likewise, its `test_dataset`.

    Raises:
        InputError: If the folder holds no whole model, or the problem or the data is not the model's own.
    """
    return load_model(Path(folder), problem, data, test_data)


def fit_spec(
    spec: RunSpec,
    progress: bool,
    table: Table | None = None,
    problem: OwnProblem | None = None,
    on_start: Callable[[], None] = lambda: None,
    own: OwnParts = OwnParts(),  # noqa: B008 (a tuple)
    followers: Followers = Followers(),  # noqa: B008
) -> Model:
    """The caller's random numbers go on afterwards as if nothing had happened."""
    in_code = [name for name, part in zip(("optimizer", "scheduler"), own, strict=True) if part is not None]
    asked = spec.model_dump(mode="json", exclude={"device": True, "training": {"processes"}}) | {"own parts": in_code}
    processes = joined(spec.training.processes, spec.device)
    followers, progress = (followers, progress) if processes.leads else (Followers(), False)
    folder = None if followers.checkpoint is None else CheckpointFolder(followers.checkpoint, asked)
    with Bar("Training", progress) as bar, torch.random.fork_rng([]), ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(spec))
        saved = processes.leaders((folder and folder.read()) or b"") or None
        trainer = Trainer(spec, table, bar.prepare, problem, checkpoint=saved, own=own, processes=processes)
        stack.callback(devices.set_random_state, trainer.device, trainer.random_before)
        bar.clear()
        _warn([*trainer.warnings, *trainer.notes], processes)
        earlier = SNAPSHOTS.dump_json(folder.earlier_snapshots(trainer) if folder else [])
        snapshots = SNAPSHOTS.validate_json(processes.leaders(earlier))
        view = stack.enter_context(_shown(followers.live, trainer, snapshots, progress)) if followers.live else None
        on_start()
        ending = _train(trainer, snapshots, bar, folder, followers.callback, view)
        model = trainer.model()
        model.snapshots, model.data_paths = snapshots, _locate_data(spec)
        found_in_training = [note for note in model.summary.notes if note not in trainer.notes]
        if in_code:
            model.summary.notes.append(
                f"Its script gave its own {' and '.join(in_code)}, which its spec does not hold."
            )
        if trainer.position.step < trainer.steps:
            model.summary.notes.append(f"It was {ending} after {trainer.position.step:,} of {trainer.steps:,} steps.")
        if view:
            view.finish(model)
    _warn(found_in_training, processes)
    return model


def _locate_data(spec: RunSpec) -> list[str]:
    """Gives the absolute paths of the files that a run reads, or none if it was given a DataFrame."""
    if not isinstance(spec.problem, UploadSpec):
        return []
    paths = [Path(name) for name in (spec.problem.dataset, spec.problem.test_dataset_name) if name]
    return [str(path.resolve()) for path in paths] if all(path.exists() for path in paths) else []


def _warn(messages: Iterable[str], processes: Processes) -> None:
    """Raises each message as a FitWarning, in process 0 alone."""
    if processes.leads:
        for message in messages:
            warn_caller(message, FitWarning)


def _shown(live: "Client | str | bool", trainer: Trainer, snapshots: list[Snapshot], say: bool) -> "LiveView":
    from gmooar.client import Client
    from gmooar.live import LiveView

    client = Client(live) if isinstance(live, str) else Client() if isinstance(live, bool) else live
    view = LiveView(client, trainer, snapshots)
    if say:
        print(f"Watch it at {view.address}", file=sys.stderr)
    return view


def _stops(callback: Callable[[Snapshot], object], snapshot: Snapshot, device: torch.device) -> bool:
    """Only a truth value counts, since a logger's `write` returns a number. Its random numbers are not the run's."""
    with devices.seeded(snapshot.seq, device):
        answer = callback(snapshot)
    is_truth = isinstance(answer, bool | np.bool_) or getattr(answer, "dtype", None) is torch.bool
    return is_truth and bool(answer)


@contextmanager
def _deferred_interrupt(wanted: bool) -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that several processes can stop at the same step."""
    interrupted, usual = threading.Event(), signal.getsignal(signal.SIGINT)

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual)

    with ExitStack() as stack:
        if wanted and usual is signal.default_int_handler and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, note)
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield interrupted


def _train(
    trainer: Trainer,
    snapshots: list[Snapshot],
    bar: Bar,
    folder: CheckpointFolder | None,
    callback: Callable[[Snapshot], object] | None,
    view: "LiveView | None",
) -> str | None:
    """Adds to `snapshots`. Returns what ended it early."""
    ending = None
    try:
        with _deferred_interrupt(trainer.processes.count > 1) as interrupted:
            for snapshot in trainer.ticks():
                snapshots += [snapshot] if snapshot else []
                bar.show(trainer.progress, f"hypervolume {snapshot.hypervolume:.4g}" if snapshot else None)
                if folder and folder.is_due(snapshot is not None):
                    folder.write(trainer, snapshots)
                if snapshot and callback and _stops(callback, snapshot, trainer.device):
                    ending = "stopped by its callback"
                elif view and view.cancelled:
                    ending = "cancelled in the dashboard"
                elif interrupted.is_set():
                    ending = "interrupted"
                if trainer.processes.anyone(ending is not None):
                    ending = next(filter(None, trainer.processes.gathered(ending)))
                    break
        if folder:
            folder.write(trainer, snapshots)
    except KeyboardInterrupt:  # perhaps in mid-step, so the last checkpoint stays
        if trainer.processes.count > 1:
            raise
        bar.show(trainer.progress, "stopped: scoring the best state; Ctrl-C again to give up")
        ending = "interrupted"
    if ending:
        trainer.validate()
    return ending
