"""The library's front door."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch

from gmooar.core.model import Model, load_model
from gmooar.core.optimizers import NewOptimiser, NewScheduler, OwnParts, own_learning_rate
from gmooar.core.problem import BaseProblem
from gmooar.core.run_inputs import Fittable
from gmooar.errors import FitWarning, InputError, warn_caller
from gmooar.runtime import devices
from gmooar.runtime.launching import joined
from gmooar.runtime.processes import Processes
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Conditioning, MethodSpec, Preset
from gmooar.schema.memory import explain_out_of_memory
from gmooar.schema.results import Snapshot
from gmooar.schema.run import STEPS_ITSELF, RunSpec
from gmooar.storage.manifest import SNAPSHOTS
from gmooar.training.building import build_model
from gmooar.training.callbacks import INTERRUPTED, CallUserFunction, ForwardSnapshots, ShowProgress, defer_interrupt
from gmooar.training.checkpoint_folder import CheckpointFolder
from gmooar.training.driver import Callback, train
from gmooar.training.prepare import PreparedRun, prepare_run
from gmooar.training.trainer import Trainer

if TYPE_CHECKING:
    from gmooar.client import Client
    from gmooar.io.table import Table
    from gmooar.io.table_data import TableData
    from gmooar.live import LiveView


def fit(
    problem: Fittable | str | Mapping[str, Any],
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
    problem_spec: Any = {"kind": problem} if isinstance(problem, str) else problem
    table, own_problem = None, None
    if isinstance(problem, Fittable):
        problem_spec, table, own_problem = problem.to_run_inputs()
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
            "problem": problem_spec,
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
    if parts != OwnParts() and not spec.method.is_built_in:
        raise InputError("optimizer" if parts.optimiser else "scheduler", STEPS_ITSELF)
    return fit_spec(
        spec, table, own_problem, own=parts, checkpoint=checkpoint, callback=callback, live=live, progress=progress
    )


def load(
    folder: str | Path,
    problem: Fittable | None = None,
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
    table: "Table | None" = None,
    problem: BaseProblem | None = None,
    *,
    own: OwnParts | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    live: "Client | str | bool" = False,
    progress: bool = True,
    on_start: Callable[[], None] = lambda: None,
) -> Model:
    """Train a run's spec in this process. The caller's random numbers go on afterwards as if nothing had happened.

    Args:
        spec: The run. The arguments that are not listed here are those of `fit`.
        table: Its data, if that is already read.
        problem: Its problem, if that is made of the caller's code.
        own: The caller's own optimizer and scheduler.
        on_start: Is called once the run is known to be sound, just before its first step.

    Returns:
        The model of the best state.
    """
    own_parts = [
        name for name, part in zip(("optimizer", "scheduler"), own or OwnParts(), strict=True) if part is not None
    ]
    asked = spec.model_dump(mode="json", exclude={"device": True, "training": {"processes"}}) | {"own parts": own_parts}
    processes = joined(spec.training.processes, spec.device)
    if not processes.leads:
        checkpoint, callback, live, progress = None, None, False, False
    folder = None if checkpoint is None else CheckpointFolder(checkpoint, asked)

    with Bar("Training", progress) as bar, torch.random.fork_rng([]), ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(spec))
        saved = processes.leaders((folder and folder.read()) or b"") or None
        run = prepare_run(spec, table, bar.prepare, problem=problem, checkpoint=saved, processes=processes)
        stack.callback(devices.set_random_state, run.device, devices.random_state(run.device))
        trainer = Trainer(run, own)
        bar.clear()
        _warn([*run.warnings, *run.notes], processes)
        earlier = SNAPSHOTS.dump_json(folder.earlier_snapshots(trainer) if folder else [])
        snapshots = SNAPSHOTS.validate_json(processes.leaders(earlier))

        callbacks = [ForwardSnapshots(snapshots.append), ShowProgress(bar)]
        if folder is not None:
            callbacks.append(folder.make_callback(snapshots))
        if callback is not None:
            callbacks.append(CallUserFunction(callback))
        view = stack.enter_context(_open_live_view(live, run, snapshots, progress)) if live else None
        if view is not None:
            callbacks.append(view)
        on_start()
        stop_reason = _train_until_interrupted(trainer, callbacks, bar)
        if stop_reason is not None:
            trainer.validate()

        model = build_model(trainer)
        model.snapshots, model.data_paths = snapshots, _locate_data(spec)
        notes = model.summary.notes
        found_in_training = [note for note in notes if note not in run.notes]
        if own_parts:
            notes.append(f"Its script gave its own {' and '.join(own_parts)}, which its spec does not hold.")
        if trainer.position.step < run.steps:
            notes.append(f"It was {stop_reason} after {trainer.position.step:,} of {run.steps:,} steps.")
        if view is not None:
            view.finish(model)
    _warn(found_in_training, processes)
    return model


def _train_until_interrupted(trainer: Trainer, callbacks: list[Callback], bar: Bar) -> str | None:
    """Train, and return why the run stopped early, if it did. Ctrl-C is one such reason."""
    if trainer.run.processes.count > 1:
        with defer_interrupt() as stop_on_interrupt:
            return train(trainer, [*callbacks, stop_on_interrupt])
    try:
        return train(trainer, callbacks)
    except KeyboardInterrupt:  # perhaps in mid-step, so the last checkpoint stays
        bar.show(trainer.progress, "stopped: scoring the best state; Ctrl-C again to give up")
        return INTERRUPTED


def _locate_data(spec: RunSpec) -> list[str]:
    """Gives the absolute paths of the files that a run reads, or none if it was given a DataFrame."""
    paths = [Path(name) for name in (spec.problem.dataset_name, spec.problem.test_dataset_name) if name]
    return [str(path.resolve()) for path in paths] if all(path.exists() for path in paths) else []


def _warn(messages: Iterable[str], processes: Processes) -> None:
    """Raises each message as a FitWarning, in process 0 alone."""
    if processes.leads:
        for message in messages:
            warn_caller(message, FitWarning)


def _open_live_view(
    live: "Client | str | bool", run: PreparedRun, snapshots: list[Snapshot], announce: bool
) -> "LiveView":
    from gmooar.client import Client
    from gmooar.live import LiveView

    client = Client(live) if isinstance(live, str) else Client() if isinstance(live, bool) else live
    view = LiveView(client, run, snapshots)
    if announce:
        print(f"Watch it at {view.address}", file=sys.stderr)
    return view
