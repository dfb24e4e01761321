import pytest

from tests.support.programs import Redis
from tests.support.server import Server


@pytest.fixture(scope="module", params=["embedded", "scaled"])
def server(request, tmp_path_factory):
    """Each service test runs on SQLite with a folder, and on PostgreSQL, Redis and S3."""
    if request.param == "embedded":
        yield (server := request.getfixturevalue("shared_server"))
        server.empty()
        return
    home = tmp_path_factory.mktemp("home")
    database, store = request.getfixturevalue("postgres").new_database(), request.getfixturevalue("s3").new_bucket()
    with Redis() as redis, Server(home, database_url=database, broker_url=redis.url, storage_url=store) as server:
        yield server
    assert list(home.iterdir()) == []
