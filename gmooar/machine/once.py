"""What a script does once, though all the processes of its run ask for it. It needs no torch."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from gmooar.errors import TrainingError

_store: Any = None
_rank = 0
_turns: Counter[str] = Counter()


def among(store: Any, rank: int) -> None:
    global _store, _rank
    _store, _rank = store, rank


def leads() -> bool:
    return _rank == 0


def once(task: str, work: Callable[[], str]) -> str:
    """The leader works, and the others wait for its answer. It never waits for them, as it may be the only caller."""
    if _store is None:
        return work()
    _turns[task] += 1
    key, answer = f"gmooar/{task}/{_turns[task]}", None
    if leads():
        try:
            return (answer := work())
        finally:
            _store.set(key, json.dumps(answer))
    if (answer := json.loads(_store.get(key))) is None:
        raise TrainingError(f"`{task}` failed in the first process, whose error says why.")
    return str(answer)
