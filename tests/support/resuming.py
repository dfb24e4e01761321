"""A run that lasts long enough to be interrupted, and what it must end as."""

import functools

import numpy as np

from tests.support import tables

LONG = {"problem": {"kind": "dtlz2"}, "device": "cpu", "training": {"steps": 1200}}


@functools.cache
def _unbroken(steps):
    return tables.trained(LONG | {"training": {"steps": steps}})


def assert_ends_unbroken(client, run_id, resumed=True):
    run = client.run(run_id).wait(180)
    assert run.status == "succeeded", client.log(run_id)
    assert bool(run.resumed_from_step) == resumed, client.log(run_id)
    model, expected = _unbroken(run.spec.training.steps)
    snapshots = client.snapshots(run_id).items
    assert [(s.seq, s.step) for s in snapshots] == [(s.seq, s.step) for s in expected]
    for ours, theirs in ((snapshots, expected), (client.front(run_id).points, model.front().points)):
        np.testing.assert_allclose([x.objectives for x in ours], [x.objectives for x in theirs], atol=1e-6, rtol=0)
    assert client.log(run_id).count("Finished") == 1
    return run
