"""The process that trains one run. It knows no database: a job comes in on a pipe, and events go out on another.

Each event is a line of JSON with one key: `activity`, `spec`, `snapshot`, and last `saved` or `error`.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from gmooar_worker.lifeline import hold_lifeline

TABLE_FILE = "table.parquet"
MODEL_FOLDER = "model"


def main() -> None:
    jobs = hold_lifeline()
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # so that a stray print is not taken for an event

    def emit(**event: Any) -> None:
        print(json.dumps(event), file=events)

    # Seconds of imports, paid while no run is waiting. Torch's optimisers import its compiler on first use.
    import torch._dynamo

    from gmooar.errors import InputError, TrainingError
    from gmooar.spec.run import RunSpec
    from gmooar.tables.table import Table
    from gmooar.training import Trainer

    job = json.loads(jobs.get())
    folder = Path(job["folder"])
    try:
        table = Table.from_parquet((folder / TABLE_FILE).read_bytes()) if (folder / TABLE_FILE).exists() else None
        trainer = Trainer(
            RunSpec.model_validate(job["spec"]),
            table,
            lambda name, share: emit(activity=f"Downloading {name}: {share:.0%}"),
        )
        emit(spec=trainer.spec.model_dump(mode="json"))
        for snapshot in trainer:
            emit(snapshot=snapshot.model_dump())
        emit(activity="Scoring the front on the whole splits.")
        trainer.model().save(folder / MODEL_FOLDER)
        emit(saved=True)
    except (InputError, TrainingError) as error:
        emit(error=str(error))
    except (MemoryError, torch.OutOfMemoryError):
        emit(error="It ran out of memory. Lower `batch_size` or `solutions`.")
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        emit(error=f"{type(error).__name__}: {error}. The worker's log has the traceback.")


if __name__ == "__main__":
    main()
