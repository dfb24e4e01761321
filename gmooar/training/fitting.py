"""The library's front door."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from gmooar.machine.progress import Bar
from gmooar.model import Model
from gmooar.problems.own.base import OwnProblem
from gmooar.problems.own.table import TableProblem
from gmooar.spec.base import MethodSpec, Preset
from gmooar.spec.own import OwnSpec
from gmooar.spec.run import RunSpec
from gmooar.tables.table import Table
from gmooar.training.loop import Trainer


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
    progress: bool = True,
) -> Model:
    """Trains one network for the whole front. Ctrl-C ends training, and gives the best state so far.

    Args:
        problem: A `Problem`, `FunctionProblem` or `TableProblem`; or, as in a run's spec, a kind such as "adult" or a
            dict with one. The other arguments are those of a run's spec too.
        progress: Whether to show a bar in a terminal or a notebook.
    """
    own, table = problem if isinstance(problem, OwnProblem) else None, None
    given: Any = {"kind": problem} if isinstance(problem, str) else problem
    if own is not None:
        given = OwnSpec(outline=own.signature)
    elif isinstance(problem, TableProblem):
        given, table = problem.spec, problem.table
    lengths = {"epochs": epochs, "steps": steps, "batch_size": batch_size}
    rates = {"learning_rate": learning_rate, "vector_learning_rate": vector_learning_rate}
    spec = {
        "problem": given,
        "method": {"kind": method} if isinstance(method, str) else method,
        "training": lengths | rates | {"mixed_precision": mixed_precision, "compile": compile},
        **{
            "solutions": solutions,
            "seed": seed,
            "reference_point": reference_point,
            "preset": preset,
            "device": device,
        },
    }
    return fit_spec(RunSpec.model_validate(spec), progress, table, own)


def fit_spec(
    spec: RunSpec,
    progress: bool,
    table: Table | None = None,
    problem: OwnProblem | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> Model:
    snapshots = []
    with Bar("Training", progress) as bar:
        trainer = Trainer(spec, table, bar.download, problem)
        on_start()
        try:
            for snapshot in trainer.ticks():
                snapshots += [snapshot] if snapshot else []
                bar.show(trainer.progress, f"hypervolume {snapshot.hypervolume:.4g}" if snapshot else None)
        except KeyboardInterrupt:
            bar.show(trainer.progress, "stopped: scoring the best state; Ctrl-C again to give up")
            trainer.validate()
        model = trainer.model()
    if trainer.position.step < trainer.steps:
        model.summary.notes.append(f"It was interrupted after {trainer.position.step:,} of {trainer.steps:,} steps.")
    model.snapshots = snapshots
    return model
