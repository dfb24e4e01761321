"""The library's entry points: `fit` trains a model, and `load` opens a saved one."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch

from gmooar.core.model import Model, load_model
from gmooar.core.optimizers import OptimizerFactory, OwnParts, SchedulerFactory, read_own_learning_rate
from gmooar.core.problem import BaseProblem
from gmooar.core.run_inputs import Fittable
from gmooar.errors import FitWarning, InputError, warn_caller
from gmooar.runtime import devices
from gmooar.runtime.launching import init_distributed
from gmooar.runtime.processes import Processes
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Conditioning, MethodSpec, Preset, UploadSpec
from gmooar.schema.memory import explain_out_of_memory
from gmooar.schema.results import Snapshot, Step
from gmooar.schema.run import STEPS_ITSELF, RunSpec
from gmooar.storage.manifest import SNAPSHOTS
from gmooar.training.building import build_model
from gmooar.training.callbacks import (
    INTERRUPTED,
    CallOnStep,
    CallUserFunction,
    ForwardSnapshots,
    ShowProgress,
    defer_interrupt,
)
from gmooar.training.checkpoint_folder import CheckpointFolder
from gmooar.training.driver import Callback, train
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

if TYPE_CHECKING:
    from gmooar.client import Client
    from gmooar.io.table import Table
    from gmooar.io.table_data import TableData
    from gmooar.network.loop_problem import Evaluate


def fit(
    problem: Fittable | str | Mapping[str, Any],
    method: str | Mapping[str, Any] | MethodSpec = "gmooar-u",
    *,
    name: str | None = None,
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
    optimizer: str | OptimizerFactory | None = None,
    weight_decay: float | None = None,
    scheduler: str | SchedulerFactory | None = None,
    max_grad_norm: float | None = None,
    gradient_accumulation_steps: int | None = None,
    processes: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    on_step: Callable[[Step], object] | None = None,
    live: "Client | str | bool" = False,
    samples: Any = None,
    classes: Iterable[object] | None = None,
    progress: bool = True,
) -> Model:
    """Train one network for the whole Pareto front of a problem.

    An argument that is left as None takes the default for the kind of problem and the preset. Ctrl-C ends training
    and returns the best state so far. The caller's random state is the same afterwards as before.

    Args:
        problem: What to train on: a `Problem`, `FunctionProblem` or `TableProblem`, the name of a registered problem
            such as "adult", or a dict with that name as its `kind`, such as `{"kind": "maf1", "objectives": 3}`.
            A dict's `dataset` may be a path or a DataFrame.
        method: The method's name, a dict with that name as its `kind` and the method's options, or a `MethodSpec`.
            "gmooar-u" spreads the solutions evenly, and "gmooar-hv" maximizes their hypervolume.
        name: The run's name, which the report and the dashboard show. The default is the problem's title.
        solutions: The number of reference vectors to learn, and so of solutions on the front.
        seed: The random seed. The same seed gives the same run. It covers the layers that a `Problem` makes during
            this call. For random weights that you made earlier, call `torch.manual_seed` before you make them.
        epochs: The number of passes over the training rows. Give this or `steps`, not both. For your own network, the
            default is 300 divided by the square root of the batches in a pass, but from 10 to 100.
        steps: The number of weight updates.
        batch_size: The number of rows in a batch, for a problem that has no data loaders of its own.
        learning_rate: The learning rate of the weights.
        vector_learning_rate: The learning rate of the reference vectors. 0 freezes them.
        reference_point: The worst corner from which hypervolume is measured, with one value for each objective. For a
            problem of your own code, the default grows during training to stay beyond every solution seen, so give
            one if you want to compare the hypervolumes of two runs.
        preset: The set of defaults: "default" for the library's, or "paper" for the published ones.
        device: Where to train. "auto" takes a GPU if there is one and the problem runs well on it. If your own
            network's first batch fails there, it warns and takes the CPU. `predict` and `freeze` stay on the CPU.
        mixed_precision: Whether to train in bfloat16, which suits large networks on a GPU.
        compile: Whether to train through `torch.compile`, which suits small networks on a GPU.
        conditioning: How the preference changes your own network: "low-rank" updates of its weights, or "film", which
            scales and shifts its layers' channels.
        rank: The rank of each objective's low-rank update.
        optimizer: "adamw", "adam" or "sgd", or a function from a list of parameters to an optimizer. That optimizer's
            learning rate is used unless `learning_rate` is given.
        weight_decay: The weight decay on the base model's matrices. It cannot be combined with an `optimizer` function.
        scheduler: "cosine", "linear" or "constant", or a function from the optimizer to a scheduler, which is stepped
            after each update.
        max_grad_norm: The norm to which the weights' gradient is clipped. For your own network, GMOOAR first scales
            the loss so that this norm starts at about 1, and the default is 1.
        gradient_accumulation_steps: The number of batches whose mean gradient makes one update.
        processes: The number of processes that share each batch. Under `torchrun`, the default is all that it started.
            With 1, each trains alone.
        checkpoint: A folder to keep a checkpoint in. If it already holds this run, training resumes from there.
        callback: A function that is called with each snapshot, which has the `step`, `progress`, `objectives` and
            `hypervolume`. If it returns True, training ends with the best state so far.
        on_step: A function that is called after each update, with a record of its `step`, `loss`, `losses` by name,
            `learning_rate` and `preference`. It can end training in the same way. To log to TensorBoard, pass
            `lambda s: writer.add_scalars("loss", s.losses, s.step)`. For a table's fair decision, `losses` is empty.
        live: A server whose dashboard shows the run as it trains: a `Client`, an address, or True for the default
            local address.
        samples: With `live` and your own network, a batch of inputs whose outputs the run's page is to draw. Nothing
            else of your data is sent, and the server stores these until the run is deleted.
        classes: With `live` and your own classifier, the names of its classes, in the order of its scores.
        progress: Whether to show a progress bar in a terminal or a notebook.

    Returns:
        The trained model, as the subclass of `Model` for its kind of problem.

    Raises:
        InputError: If the arguments do not suit the problem or this machine, or `checkpoint` holds another run.
        pydantic.ValidationError: If an argument has the wrong type or is out of range.
        TrainingError: If training cannot go on, as when the loss becomes NaN or infinite.
        ApiError: If the `live` server refuses the run or cannot be reached at the start.

    Warns:
        FitWarning: For each thing that may mislead: about the data before training, and about the front after it.
    """
    problem_spec: Any = {"kind": problem} if isinstance(problem, str) else problem
    table, own_problem, frame = None, None, None
    if isinstance(problem, Fittable):
        problem_spec, table, own_problem = problem.to_run_inputs()
    elif isinstance(problem, Mapping):
        problem_spec = {
            key: os.fspath(each) if isinstance(each, os.PathLike) else each for key, each in problem.items()
        }
        if hasattr(problem.get("dataset"), "columns"):
            frame, problem_spec["dataset"] = problem["dataset"], "a DataFrame"
    parts = OwnParts(
        optimiser=None if isinstance(optimizer, str) else optimizer,
        scheduler=None if isinstance(scheduler, str) else scheduler,
    )
    if parts.optimiser is not None:
        if weight_decay is not None:
            raise InputError("weight_decay", "an optimizer of your own takes it itself")
        if learning_rate is None:
            learning_rate = read_own_learning_rate(parts.optimiser)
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
            "name": name,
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
    if frame is not None:
        if not isinstance(spec.problem, UploadSpec):
            raise InputError(("problem", "dataset"), "this kind of problem takes no DataFrame")
        table = spec.problem.read_table(frame)
    return fit_spec(
        spec,
        table,
        own_problem,
        own=parts,
        checkpoint=checkpoint,
        callback=callback,
        on_step=on_step,
        live=live,
        samples=samples,
        classes=classes,
        progress=progress,
    )


def load(
    folder: str | Path,
    problem: Fittable | torch.nn.Module | None = None,
    *,
    evaluate: "Evaluate | None" = None,
    evaluate_test: "Evaluate | None" = None,
    example: Any = None,
    data: "TableData | None" = None,
    test_data: "TableData | None" = None,
) -> Model:
    """Load a model that `Model.save` wrote.

    Args:
        folder: The saved model's folder.
        problem: The `Problem` or `FunctionProblem` that the model was fitted on, or for a network, any module of its
            class, which is not changed. It is needed because only weights and JSON are saved, and no code. A table, a
            built-in problem and a plug-in's problem need none.
        evaluate: With a module, the function that scores it, as in `to_model`. Without it, `evaluate` and `select` keep
            to the stored points.
        evaluate_test: The same for the test split, if the model has one.
        example: With a module, its input, for the checks of `freeze` and `export`.
        data: For a table or a language model that was saved without its rows, the file, folder or DataFrame that it was
            trained on. The model takes its validation and test rows from that, for the methods that need them.
        test_data: The problem's `test_dataset`, if it had one, in the same forms as `data`.

    Returns:
        The model, as the subclass of `Model` for its kind of problem.

    Raises:
        InputError: If the folder holds no complete model, or the problem or the data is not what it was fitted on.
    """
    if isinstance(problem, type):
        raise InputError("problem", f"it must be an instance, as in `{problem.__name__}()`, and is the class itself")
    if isinstance(problem, torch.nn.Module):
        from gmooar.network.to_model import SavedLoop

        return load_model(Path(folder), SavedLoop(problem, evaluate, evaluate_test, example), data, test_data)
    if any(each is not None for each in (evaluate, evaluate_test, example)):
        raise InputError("problem", "`evaluate`, `evaluate_test` and `example` go with a module in its place")
    return load_model(Path(folder), problem, data, test_data)


def fit_spec(
    spec: RunSpec,
    table: "Table | None" = None,
    problem: BaseProblem | None = None,
    *,
    own: OwnParts | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    on_step: Callable[[Step], object] | None = None,
    live: "Client | str | bool" = False,
    samples: Any = None,
    classes: Iterable[object] | None = None,
    progress: bool = True,
    on_start: Callable[[], None] = lambda: None,
) -> Model:
    """Train a run's spec in this process, and leave the caller's random state as it was.

    Args:
        spec: The run to train.
        table: The problem's data, if it is already read.
        problem: The problem itself, if it is made of the caller's code.
        own: The caller's own optimizer and scheduler.
        checkpoint: As in `fit`.
        callback: As in `fit`.
        on_step: As in `fit`.
        live: As in `fit`.
        samples: As in `fit`.
        classes: As in `fit`.
        progress: As in `fit`.
        on_start: Called once the run has passed its checks, just before its first step.

    Returns:
        The model of the best state.
    """
    named_parts = zip(("optimizer", "scheduler"), own or OwnParts(), strict=True)
    own_parts = [name for name, part in named_parts if part is not None]
    arguments = spec.model_dump(mode="json", exclude={"name": True, "device": True, "training": {"processes"}})
    arguments["own parts"] = own_parts
    processes = init_distributed(spec.training.processes, spec.device)
    if not processes.is_main:
        checkpoint, callback, on_step, live, progress = None, None, None, False, False
    folder = None if checkpoint is None else CheckpointFolder(checkpoint, arguments)

    with Bar("Training", progress) as bar, torch.random.fork_rng([]), ExitStack() as stack:
        stack.enter_context(explain_out_of_memory(spec))
        # Only process 0 has a folder. It sends the others its checkpoint, with empty bytes standing for none.
        local_checkpoint = folder.read() if folder else None
        saved = processes.broadcast(local_checkpoint or b"") or None
        run = prepare_run(spec, table, bar.prepare, problem=problem, checkpoint=saved, processes=processes)
        stack.callback(devices.set_random_state, run.device, devices.get_random_state(run.device))
        trainer = Trainer(run, own)
        bar.clear()
        _warn([*run.warnings, *run.notes], processes)
        earlier = SNAPSHOTS.dump_json(folder.load_earlier_snapshots(trainer) if folder else [])
        snapshots = SNAPSHOTS.validate_json(processes.broadcast(earlier))

        callbacks = [ForwardSnapshots(snapshots.append), ShowProgress(bar)]
        if folder is not None:
            callbacks.append(folder.make_callback(snapshots))
        if callback is not None:
            callbacks.append(CallUserFunction(callback))
        if on_step is not None:
            callbacks.append(CallOnStep(on_step))
        view = None
        if live:
            from gmooar.client.sliders import SliderOptions
            from gmooar.live import LiveView

            options = SliderOptions(samples, classes)
            view = stack.enter_context(LiveView(live, run.spec, run.recipe, snapshots, progress, options))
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
    """Return the absolute paths of the files that a run reads, or an empty list if it was given a DataFrame."""
    paths = [Path(name) for name in (spec.problem.dataset_name, spec.problem.test_dataset_name) if name]
    return [str(path.resolve()) for path in paths] if all(path.exists() for path in paths) else []


def _warn(messages: Iterable[str], processes: Processes) -> None:
    """Issue each message as a FitWarning, in process 0 only."""
    if processes.is_main:
        for message in messages:
            warn_caller(message, FitWarning)
