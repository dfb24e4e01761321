"""Computations that threads share."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmooar.runtime.caching import SharedCache, shared_property
from gmooar.runtime.cancellation import Caller, CallerLeftError, bind_caller, stop_if_caller_left

PATIENCE = 20


def test_the_values_that_were_used_last_are_kept():
    cache, computed = SharedCache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: computed.append(key))
    assert computed == list("abcb")


def test_a_waiter_leaves_with_its_caller_and_takes_over_from_one_that_left():
    cache, started, let_go = SharedCache(1), threading.Event(), threading.Event()

    def ask(caller, compute):
        with bind_caller(caller):
            return cache.get("key", compute)

    def slowly():
        started.set()
        let_go.wait(PATIENCE)
        stop_if_caller_left()

    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(ask, leaving := Caller(), slowly)
        started.wait(PATIENCE)
        patient, gone = (pool.submit(ask, Caller(has_left=has_left), lambda: 7) for has_left in (False, True))
        with pytest.raises(CallerLeftError):
            gone.result(PATIENCE)
        leaving.has_left = True
        let_go.set()
    assert isinstance(first.exception(), CallerLeftError) and patient.result() == 7


def test_a_property_is_computed_once_and_holds_up_no_other_instance():
    started, let_go, computed = threading.Event(), threading.Event(), []

    class Owner:
        @shared_property
        def value(self):
            computed.append(self)
            if self is slow:
                started.set()
                let_go.wait(2 * PATIENCE)
            return object()

    slow, quick = Owner(), Owner()
    with ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(lambda: slow.value) for _ in range(3)]
        started.wait(PATIENCE)
        assert pool.submit(lambda: quick.value).result(PATIENCE) is quick.value
        let_go.set()
    assert {answer.result() for answer in asked} == {slow.value} and computed == [slow, quick]
