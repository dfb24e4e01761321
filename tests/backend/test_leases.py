"""Who owns a run, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gmooar.spec.results import Snapshot
from gmooar.spec.run import RunSpec
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases
from gmooar_backend.store.leases import LeaseLostError
from gmooar_backend.store.tables import Base
from tests.support.server import QUICK

EXPIRED, LONG = -1, 1000


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def services(request, tmp_path):
    url = request.getfixturevalue("new_database")() if request.param == "postgresql" else ""
    services = Services(Settings(home=tmp_path / "a home, 100% odd?", database_url=url))
    yield services
    services.database.engine.dispose()


@pytest.fixture
def run_id(services):
    return services.submit(RunSpec(**QUICK)).id


def snapshot(seq):
    points = [[0.0, 1.0], [1.0, 0.0]]
    return Snapshot(
        seq=seq, step=seq, progress=0.5, vectors=points, objectives=points, plotted=points, hypervolume=3, spread=0
    )


def test_the_migrations_match_the_models(services):
    with services.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_of_many_workers_one_claims_a_run(services, run_id):
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda name: leases.claim(services.database, run_id, str(name), LONG), range(16)))
    assert [claim.attempt for claim in claims if claim] == [1]


def test_a_live_lease_is_left_alone(services, run_id):
    leases.claim(services.database, run_id, "a", LONG).renew()
    assert leases.reap(services.database) == []
    assert services.runs.get(run_id).status == "running"


def test_a_worker_that_was_given_up_on_cannot_write(services, run_id):
    stale = leases.claim(services.database, run_id, "a", EXPIRED)
    stale.add([snapshot(0), snapshot(1)])
    assert leases.reap(services.database) == [run_id]
    leases.claim(services.database, run_id, "b", LONG).add([snapshot(0)])
    for write in (stale.renew, stale.release, lambda: stale.add([snapshot(2)]), lambda: stale.fail("late")):
        with pytest.raises(LeaseLostError):
            write()
    page = services.runs.snapshots(run_id, -1, 500, 0)
    assert (page.attempt, [(item.seq, item.attempt) for item in page.items]) == (2, [(0, 2)])
    assert services.runs.get(run_id).status == "running"


def test_a_run_fails_at_its_third_death_and_a_clean_shutdown_is_none(services, run_id):
    for expected in ("queued", "queued", "failed"):
        leases.claim(services.database, run_id, "a", LONG).release()
        leases.claim(services.database, run_id, "a", EXPIRED)
        leases.reap(services.database)
        assert services.runs.get(run_id).status == expected
    assert services.runs.get(run_id).error == "Worker a stopped answering. It was tried 3 times."


def test_a_message_is_sent_again_only_after_a_pause(services, run_id):
    leases.claim(services.database, run_id, "a", LONG).release()
    assert [leases.reap(services.database) for _ in range(2)] == [[run_id], []]


def test_cancel_ends_a_queued_run_and_a_running_one(services, run_id):
    lease = leases.claim(services.database, services.submit(RunSpec(**QUICK)).id, "a", LONG)
    assert [services.runs.cancel(one).status for one in (run_id, lease.run_id)] == ["cancelled"] * 2
    assert leases.claim(services.database, run_id, "b", LONG) is None
    with pytest.raises(LeaseLostError):
        lease.renew()


def test_a_waiting_run_says_why(services, run_id):
    assert "No worker is connected" in services.runs.get(run_id).waiting
