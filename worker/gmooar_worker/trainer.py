"""A process that trains one run. It knows no database: it has a folder, and a pipe to its supervisor.

Each event is JSON with one key: `activity`, `started`, `snapshot` or `checkpoint`, and last `saved`, `stopped`,
`broken checkpoint` or `error`.
"""

import contextlib
import json
import multiprocessing
import os
import shutil
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from gmooar.errors import InputError, TrainingError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import open_images, read_verbatim
from gmooar.io.table import Table, TableFile
from gmooar.network.model import NetworkModel
from gmooar.network.slider_files import export_slider_files, take_validation_samples
from gmooar.runtime import devices, launching
from gmooar.runtime.processes import SINGLE_PROCESS, LostProcessError, Processes
from gmooar.schema.memory import explain_out_of_memory
from gmooar.schema.run import RunSpec, replace_missing_plugins
from gmooar.storage.checkpoint import BrokenCheckpointError
from gmooar.training.building import build_model
from gmooar.training.callbacks import ForwardSnapshots, SaveCheckpoints, StopOnEvent
from gmooar.training.driver import train
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from gmooar_worker.systems import kill_group

_LOST_SECONDS = 10

Emit = Callable[[str, Any], None]


def _listen(pipe: Connection, stop: threading.Event, folder: str | None) -> None:
    """Set `stop` when the supervisor asks. Once the pipe closes, remove `folder` and kill this process's group.

    The pipe closes when the supervisor dies, however it dies.
    """
    with contextlib.suppress(EOFError, OSError):
        while pipe.recv_bytes():
            stop.set()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    kill_group(os.getpid())


def _build_table(job: dict[str, Any], spec: RunSpec) -> Table:
    """Build the run's table from the bytes in `job`, with its images and its test file."""
    table, upload = Table.from_parquet(job.pop("table")), job.pop("upload")  # taken out, so that they can be freed
    if spec.problem.verbatim:
        return read_verbatim(TableFile(upload, table.profile.options, was_accepted=True))
    if upload:
        table = replace(table, images=open_images(upload))
    if job["test"]:
        table = replace(table, test_file=TableFile(job["test"], ReadOptions(**job["test_options"]), was_accepted=True))
    return table


def _init_distributed(job: dict[str, Any]) -> Processes:
    """Select this process's device and, if the run has several processes, connect to the others."""
    device = job["devices"][job["rank"]]
    count = len(job["devices"])
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    else:
        torch.cuda.set_device(device)
    if count == 1:
        return SINGLE_PROCESS
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // count, 1))
    return launching.init_on_loopback(Path(job["folder"], "meeting"), job["rank"], count, job["spec"]["device"])


def _write_checkpoint(folder: Path, emit: Emit, trainer: Trainer) -> None:
    position = trainer.position
    file = folder / f"checkpoint-{position.step}-{position.snapshots}.safetensors"
    file.write_bytes(trainer.checkpoint())
    emit("checkpoint", {"file": str(file), "snapshots": position.snapshots})


def _save_slider(model: NetworkModel, folder: Path) -> None:
    """Write a network's exported slider beside its model, with its first validation rows as samples."""
    try:
        samples = take_validation_samples(model)
    except (InputError, TypeError):  # too large, or of a type that NumPy lacks
        samples = None
    with warnings.catch_warnings(action="ignore"):  # the file's metadata hold its limits
        files = export_slider_files(model, samples)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _discard_event(kind: str, content: Any) -> None:
    """Stand in for `emit` in the processes that report no progress."""


def _train(job: dict[str, Any], spec: RunSpec, emit: Emit, stop: threading.Event) -> None:
    folder = Path(job["folder"])
    processes = _init_distributed(job)
    if not processes.is_main:
        emit = _discard_event
    if spec.cannot_predict:
        raise TrainingError(f"{spec.cannot_predict} Install it on every worker, then resume the run.")
    # Each activity is a write to the database, so the cache drops one that repeats the last.
    emit_activity = lru_cache(1)(partial(emit, "activity"))
    run = prepare_run(
        spec,
        _build_table(job, spec) if job["table"] else None,
        lambda activity, share: emit_activity(f"{activity}: {share:.0%}"),
        cpu_only=job["cpu_only"],
        checkpoint=Path(job["checkpoint"]).read_bytes() if job["checkpoint"] else None,
        processes=processes,
    )
    trainer = Trainer(run)
    started = {"spec": run.spec.model_dump(mode="json"), "recipe": run.recipe.to_json()}
    emit("started", started | {"step": trainer.position.step, "processes": processes.count})
    callbacks = [
        ForwardSnapshots(lambda snapshot: emit("snapshot", snapshot.model_dump())),
        StopOnEvent(stop, "stopped"),
    ]
    if processes.is_main:
        callbacks.append(SaveCheckpoints(partial(_write_checkpoint, folder, emit), job["checkpoint_seconds"]))
    if train(trainer, callbacks) is not None:
        emit("stopped", True)
        return
    emit("activity", "Scoring the front on the whole splits.")
    model = build_model(trainer)
    if processes.is_main:
        model.save(folder / "model", include_data=True)
        if isinstance(model, NetworkModel):
            emit("activity", "Exporting the slider.")
            _save_slider(model, folder / "model")
    emit("saved", str(folder / "model"))


def main(pipe: Connection, job: dict[str, Any]) -> None:
    """Carry out a job and report on it, then wait for the supervisor to end this process.

    Args:
        pipe: The connection to the supervisor, which gets the events.
        job: A run with its inputs and devices. A job without the key "run" only asks for the name of its "gpu".
    """
    multiprocessing.set_start_method(None, force=True)  # a user's DataLoader expects the platform's default
    stop = threading.Event()
    listener = threading.Thread(target=_listen, args=(pipe, stop, job.get("folder")), daemon=True)
    listener.start()

    def emit(kind: str, content: Any) -> None:
        try:
            pipe.send_bytes(json.dumps({kind: content}).encode())
        except OSError:
            listener.join()  # which tidies up, and ends this process

    try:
        if "run" in job:
            spec = RunSpec.model_validate(replace_missing_plugins(job["spec"]))
            with explain_out_of_memory(spec):
                _train(job, spec, emit, stop)
        else:
            emit("ready", True)
            emit("gpu", None if job["gpu"] is None else devices.probe_cuda(job["gpu"]))
    except LostProcessError as error:
        # The process that failed reports the cause, and the supervisor then ends all. Exit only if that one hangs.
        listener.join(_LOST_SECONDS)
        sys.exit(f"Run {job['run']}: {error}")
    except BrokenCheckpointError as error:
        emit("broken checkpoint", error.cause)
    except (InputError, TrainingError) as error:
        emit("error", str(error))
    except Exception as error:
        print(f"Run {job.get('run')}: {traceback.format_exc()}", file=sys.stderr)
        emit("error", f"{type(error).__name__}: {error}. The worker's log has the traceback.")
    listener.join()  # to tidy up if the supervisor dies before it has stored the result
