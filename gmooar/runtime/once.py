"""Work that is done once, although every process of a distributed run asks for it. This module needs no torch."""

import itertools
import json
from collections.abc import Callable
from typing import Any

_store: Any = None
_rank = 0
_last_turns: dict[str, int] = {}


def set_store(store: Any, rank: int) -> None:
    """Set the key-value `store` that the run's processes share, and this process's `rank`."""
    global _store, _rank
    _store, _rank = store, rank


def is_main_process() -> bool:
    """Say whether this process has rank 0, or is the only one."""
    return _rank == 0


def run_once(key: str, work: Callable[[], str], is_valid: Callable[[str, bool], bool]) -> str:
    """Run `work` in the first process that asks for it, and return its result in all of them.

    Calls are matched by `key` and never by their order, so any of the processes may leave a call out. If `work` fails,
    the next process that asks runs it itself.

    Args:
        key: Names the work and everything that its result depends on.
        work: Does the work, and returns its result.
        is_valid: Says whether an earlier result still answers this call. It also gets whether this process has had
            that result before.
    """
    if _store is None:
        return work()
    last_turn = _last_turns.get(key, -1)
    for turn in itertools.count(max(last_turn, 0)):
        _last_turns[key] = turn
        entry = f"gmooar/{key}/{turn}"
        result = None
        if _store.add(f"{entry}/callers", 1) == 1:
            try:
                result = work()
                return result
            finally:
                _store.set(entry, json.dumps(result))
        result = json.loads(_store.get(entry))
        if result is not None and is_valid(result, turn == last_turn):
            return str(result)
    raise AssertionError("the count has no end")
