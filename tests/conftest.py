"""Only pytest and training's own packages are imported up here, since `make gpu-check` may have no others."""

import gc
import signal
from importlib.util import find_spec

import pytest
import torch

from tests.support import language, tables

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(20_000)  # each full collection walks all of torch and transformers
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    # Under `nohup`, the servers that tests hang up on would ignore it too. A handler is not inherited.
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_modifyitems(items):
    # The library's modules are the shortest, so with them last no worker is left waiting long for another.
    items.sort(key=lambda item: "library" in item.path.parts)


@pytest.fixture(autouse=True)
def _seeded():
    """Or what a test draws would depend on the tests that its worker ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def loans():
    return tables.loans()


@pytest.fixture(scope="session")
def loans_table(loans):
    return tables.table_of(loans)


@pytest.fixture(scope="session")
def fair_model(loans_table):
    return tables.trained({"problem": tables.problem()}, loans_table)[0]


@pytest.fixture(scope="session")
def mixed_model(loans_table):
    """Two classes, three classes, a regression, and each criterion of fairness, one over sex by three age bands."""
    objectives = [
        tables.APPROVED,
        tables.GRADE,
        tables.AMOUNT,
        tables.BY_SEX | {"name": "parity", "groups": ["sex", "age"], "bands": {"age": [35, 60]}},
        tables.BY_SEX | {"name": "opportunity", "criterion": "equal_opportunity"},
        tables.BY_SEX | {"name": "odds", "criterion": "equalized_odds", "of": "grade"},
    ]
    problem = tables.problem(objectives, split={"validation": 0.1})
    return tables.trained({"problem": problem, "training": {"steps": 150}}, loans_table)[0]


@pytest.fixture(scope="session")
def postgres():
    from tests.support.programs import Postgres

    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def s3():
    from tests.support.programs import S3

    with S3() as s3, pytest.MonkeyPatch.context() as patch:
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        yield s3


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    from tests.support.server import Server

    with Server(tmp_path_factory.mktemp("home"), checkpoint_seconds=0.5) as server:
        yield server


@pytest.fixture(scope="module")
def server(shared_server):
    """Emptied after each module, since starting one takes longer than most tests."""
    yield shared_server
    shared_server.empty()


@pytest.fixture(scope="module")
def loans_run(server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans))
    run = server.client.submit({"name": "loans run", "problem": tables.problem(dataset=dataset.id)}).wait(180)
    assert run.status == "succeeded", run.error
    return run


@pytest.fixture(scope="module")
def digits_run(server):
    run = server.client.submit({"problem": {"kind": "multi-digits"}, "training": {"steps": 60}}).wait(180)
    assert run.status == "succeeded", run.error
    return run


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return {kind: language.tiny_model(tmp_path_factory.mktemp(kind), kind) for kind in ("gpt2", "llama")}
