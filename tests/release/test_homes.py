import json
import shutil

import pytest

from tests.release.home import HOMES, PREFERENCE, answers
from tests.support.server import Server

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stored", sorted(HOMES.iterdir()), ids=lambda path: path.stem)
def test_a_released_home_opens_whole(stored, tmp_path):
    shutil.unpack_archive(stored, tmp_path / "home")
    expected = json.loads((tmp_path / "home" / "expected.json").read_text())
    with Server(tmp_path / "home") as server:
        client = server.client
        found = answers(client, tmp_path)
        assert found == {name: pytest.approx(values, rel=1e-5) for name, values in expected.items()}

        (table,), (halted,) = client.runs(search="table").items, client.runs("cancelled").items
        assert [pin.name for pin in client.pins(table.id)] == ["kept"]
        assert len(client.snapshots(table.id).items) == 11
        assert client.export(table.id, PREFERENCE)
        assert [dataset.rows for dataset in client.datasets().items] == [300]

        resumed = client.resume(halted.id).wait(120)
        assert (resumed.status, resumed.resumed_from_step > 0) == ("succeeded", True)
