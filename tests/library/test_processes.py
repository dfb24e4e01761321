"""`fit` under torchrun, beside the same call in one process."""

import functools
import pickle

import psutil
import pytest
import torch

import gmooar
from gmooar.storage.checkpoint import Checkpoint
from tests.support import shared_script
from tests.support.kinds import own, write_files
from tests.support.launching import torchrun
from tests.support.shared_fits import FITS, fitted, launched, of_each_process
from tests.support.tiers import long

KINDS = ["table", "network", "language model"]
TO_THEIR_ENDS = [f"{kind}, to its end" for kind in KINDS]
REFUSED = {
    "other data": "process 1 has other data than process 0",
    "another seed": "process 1 asks for another run",
    "a DistributedSampler": "leave out the `DistributedSampler`",
    "three processes": "it asks for 3, and 2 were started",
    "a gap that starts late": "The loss of 'late' turned out to be no mean over rows",
    "batch norm in a branch": "reached different batch norm layers",
}
WARNED = {
    "time first": "cannot tell what a row is",
    "no data": "has no batches to share",
    "a plug-in's method": "takes its own steps",
    "a gap": "the loss of 'gap' is no mean over rows",
    "a gap that starts at 0": "the loss of 'gap' is no mean over rows",
    "a noisy gap, and dropout": "the loss of 'gap' is no mean over rows",
    "a contrastive loss": "the loss of 'contrast' is no mean over rows",
    "class weights": "the loss of 'class' is no mean over rows",
}
UNLIKE_ONE = {"a noisy mean", "dropout and batch norm", "mixed precision", "each alone", *REFUSED}
SHORT_FITS = [name for name in FITS if name not in TO_THEIR_ENDS]
QUICK_FITS = ["table", "network", "a last batch of one row", "batch norm", "a gap", "other data", "each alone"]


@pytest.fixture(scope="module")
def one_machine(tmp_path_factory):
    return launched(write_files(tmp_path_factory.mktemp("machine")), QUICK_FITS)


@pytest.fixture(scope="module")
def one_machine_further(tmp_path_factory):
    names = [name for name in SHORT_FITS if name not in QUICK_FITS]
    return launched(write_files(tmp_path_factory.mktemp("further")), names)


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    return launched(write_files(tmp_path_factory.mktemp("nodes")), KINDS + TO_THEIR_ENDS, nodes=2, per_node=1)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return functools.cache(functools.partial(fitted, write_files(tmp_path_factory.mktemp("alone"))))


def on_one_machine(names):
    return [("one_machine", name) if name in QUICK_FITS else long("one_machine_further", name) for name in names]


def on_two_nodes(names):
    return [long("two_nodes", name) for name in names]


@pytest.mark.parametrize(
    ("layout", "name"),
    on_one_machine(name for name in SHORT_FITS if name not in UNLIKE_ONE) + on_two_nodes(KINDS),
)
def test_two_processes_learn_the_weights_that_one_does(request, alone, layout, name):
    (shared, _), one = of_each_process(request.getfixturevalue(layout), name), alone(name)
    assert (shared.summary.processes, one.summary.processes) == (2, 1)
    assert shared.summary.best_step == one.summary.best_step > 0
    torch.testing.assert_close(shared.weights, one.weights, atol=1e-4, rtol=0)
    vectors = (torch.tensor(each.snapshots[-1].vectors) for each in (shared, one))
    torch.testing.assert_close(*vectors, atol=1e-3, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize("name", TO_THEIR_ENDS)
def test_they_end_on_the_same_front(two_nodes, alone, name):
    (shared, _), one = of_each_process(two_nodes, name), alone(name)
    assert shared.summary.test.hypervolume == pytest.approx(one.summary.test.hypervolume, rel=0.01)
    assert one.summary.test.hypervolume > 0


@pytest.mark.parametrize(
    ("layout", "name"),
    on_one_machine(name for name in SHORT_FITS if name not in {*REFUSED, "each alone"}) + on_two_nodes(TO_THEIR_ENDS),
)
def test_every_process_has_the_same_model(request, layout, name):
    first, second = of_each_process(request.getfixturevalue(layout), name)
    torch.testing.assert_close(first.weights, second.weights, atol=0, rtol=0)
    assert first.snapshots == second.snapshots
    timeless = {"exclude": {"seconds", "training_seconds"}}
    assert first.summary.model_dump_json(**timeless) == second.summary.model_dump_json(**timeless)
    assert set(first.warnings) <= set(first.summary.notes) and second.warnings == []
    on_sharing = [said for said in first.warnings if "gains no speed" in said]
    assert len(on_sharing) == (name in WARNED) and all(WARNED[name] in said for said in on_sharing)


@pytest.mark.parametrize(("layout", "name"), on_one_machine(REFUSED))
def test_what_would_train_wrongly_is_refused_by_all(request, layout, name):
    assert [REFUSED[name] in said for said in of_each_process(request.getfixturevalue(layout), name)] == [True, True]


@pytest.mark.long
def test_a_metric_object_does_not_pool_the_solutions_of_several_processes(one_machine_further, alone):
    shared, one = of_each_process(one_machine_further, "metrics")[0], alone("metrics")
    found, wanted = ([point.metrics["class.f1"] for point in each.summary.validation.points] for each in (shared, one))
    assert found == pytest.approx(wanted) and len(set(wanted)) > 1


def test_each_may_train_alone(one_machine, alone):
    first, second = of_each_process(one_machine, "each alone")
    assert first.snapshots == alone("each alone").snapshots != second.snapshots


def test_a_problem_can_be_sent_to_another_process():
    batches = [torch.ones(4, 3)]
    problem = gmooar.Problem(torch.nn.Linear(3, 3), dict.fromkeys("ab", torch.nn.MSELoss()), batches, batches)
    assert pickle.loads(pickle.dumps(problem)).rows == {"train": 4, "validation": 4}


def test_several_processes_need_torchrun():
    with pytest.raises(gmooar.InputError, match="torchrun --nproc-per-node 2"):
        gmooar.fit(own(), processes=2)


@pytest.mark.long
def test_either_may_be_killed_or_interrupted_and_one_goes_on(tmp_path):
    with torchrun(tmp_path / "log", "--max-restarts", 2, "-m", "tests.support.shared_script", tmp_path) as launcher:
        assert launcher.wait(300) == 0, (tmp_path / "log").read_text()
    said = shared_script.notes(tmp_path)
    assert not any(psutil.pid_exists(each["pid"]) for each in said)
    called, ended = [each for each in said if "step" in each], [each for each in said if "notes" in each]
    assert {each["rank"] for each in called} == {0}
    assert {each["attempt"] for each in called} == {0, 1, 2}
    steps = [each["step"] for each in called]
    assert len(steps) - len(set(steps)) <= 4  # a checkpoint skips a snapshot if writing it is slow
    assert [each["steps"] for each in ended] == [sorted(set(steps))] * 2
    assert all("It was interrupted" in each["notes"][-1] for each in ended)

    stopped_at = Checkpoint.read((tmp_path / "run/checkpoint.safetensors").read_bytes()).record.position.step
    assert max(steps) <= stopped_at < shared_script.STEPS
    resumed, unbroken = (gmooar.fit(own(), steps=shared_script.STEPS, checkpoint=at) for at in (tmp_path / "run", None))
    for ours, theirs in zip(resumed.snapshots, unbroken.snapshots, strict=True):
        torch.testing.assert_close(torch.tensor(ours.objectives), torch.tensor(theirs.objectives), atol=1e-3, rtol=0)
