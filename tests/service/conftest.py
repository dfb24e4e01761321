import pytest

from tests.support.programs import Redis
from tests.support.server import Server


@pytest.fixture(scope="session")
def scaled_server(tmp_path_factory, postgres, s3):
    home, stores = (
        tmp_path_factory.mktemp("home"),
        {"database_url": postgres.new_database(), "storage_url": s3.new_bucket()},
    )
    with Redis() as redis, Server(home, broker_url=redis.url, **stores) as server:
        yield server


@pytest.fixture(scope="module", params=["embedded", "scaled"])
def server(request):
    """Each service test runs on SQLite with a folder, and on PostgreSQL, Redis and S3."""
    yield (server := request.getfixturevalue("shared_server" if request.param == "embedded" else "scaled_server"))
    server.empty()
    assert request.param == "embedded" or list(server.home.iterdir()) == []
