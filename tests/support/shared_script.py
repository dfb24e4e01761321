"""A user's script, for several processes. FOLDER, and the address of a server if they are not torchrun's."""

import json
import os
import signal
import sys
from pathlib import Path

import gmooar
from gmooar.runtime.launching import init_on_loopback
from tests.support.kinds import TASKS, own

RANK, STEPS = int(os.environ.get("RANK", 0)), 120


def note(folder, **said):
    with (folder / "said").open("a") as file:
        file.write(json.dumps(said | {"rank": RANK, "pid": os.getpid()}) + "\n")


def notes(folder):
    return [json.loads(line) for line in (folder / "said").read_text().splitlines()]


def mortal(folder):
    """Process 1 is killed in the first attempt, and process 0 in the second. The third is interrupted."""
    attempt, passes = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), 0

    def loss(output, batch):
        nonlocal passes
        passes += output.requires_grad
        if passes == 40 and output.requires_grad and [1, 0, 1][attempt] == RANK:
            os.kill(os.getpid(), signal.SIGKILL if attempt < 2 else signal.SIGINT)
        return TASKS["class"](output, batch)

    def callback(snapshot):
        note(folder, attempt=attempt, step=snapshot.step)

    note(folder, attempt=attempt)
    model = gmooar.fit(
        own(objectives=TASKS | {"class": loss}), steps=STEPS, checkpoint=folder / "run", callback=callback
    )
    note(folder, notes=model.summary.notes, steps=[snapshot.step for snapshot in model.snapshots])


def shown(folder, address):
    init_on_loopback(folder / "meeting", RANK, 2, "cpu")
    writes = []
    sys.addaudithook(lambda event, args: event == "open" and args[1] == "x" and writes.append(str(args[0])))
    model = gmooar.fit(own(), steps=40, live=address, callback=lambda snapshot: snapshot.step >= 20)
    other, client = gmooar.fit(own(), steps=5), gmooar.Client(address)
    if RANK == 0:  # calls that the other process leaves out, which must not answer its later ones
        other.save(folder / "alone")
        client.publish(other, "alone")
    model.save(folder / "model")
    loaded = gmooar.load(folder / "model", own())
    model.save(folder / f"own-{RANK}")
    run = client.publish(model, "published")
    try:
        client.publish(folder / "missing")
    except FileNotFoundError as error:
        refused = type(error).__name__
    if RANK == 1:
        other.save(folder / "second alone")
    wrote = sorted(Path(path).parent.parent.name for path in writes if path.endswith("model.json"))
    note(folder, run=run.id, steps=loaded.summary.steps, wrote=wrote, refused=refused)


if __name__ == "__main__":
    (shown if sys.argv[2:] else mortal)(Path(sys.argv[1]), *sys.argv[2:])
