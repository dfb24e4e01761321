import functools
import hashlib
import http.server
import threading

import pytest

from gmooar.errors import InputError
from gmooar.runtime.downloads import Remote, fetch_file

CONTENT = bytes(range(256)) * 4000
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_bytes(CONTENT)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.compatibility
def test_a_download_reports_progress_and_happens_once(site, tmp_path):
    remote, reports = Remote("set/rows.csv", f"{site}/rows.csv", CHECKSUM), []
    assert fetch_file(remote, lambda *report: reports.append(report)).read_bytes() == CONTENT
    shares = [share for name, share in reports if name == "Downloading rows.csv"]
    assert shares == sorted(shares) and 0 < shares[0] < 0.5 and shares[-1] == 1
    (tmp_path / "rows.csv").unlink()
    assert fetch_file(remote) == tmp_path / "data/set/rows.csv"


@pytest.mark.parametrize(
    ("name", "checksum", "reason"), [("rows.csv", "md5:00", "checksum"), ("gone", CHECKSUM, "HTTP")]
)
def test_a_failed_download_keeps_nothing_and_says_which_file_to_put_where(site, tmp_path, name, checksum, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        fetch_file(Remote("set/rows.csv", f"{site}/{name}", checksum))
    assert f"Get it from {site}/{name} and put it at {tmp_path}/data/set/rows.csv" in str(refusal.value)
    assert not list((tmp_path / "data/set").iterdir())


@pytest.mark.parametrize(("wanted", "there"), [("a.csv", "a.csv.gz"), ("a.gz", "a"), ("a.gz", "a.gz")])
def test_a_file_that_the_user_put_there_is_taken_as_it_is(site, tmp_path, wanted, there):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / there).write_bytes(b"mine")
    assert fetch_file(Remote(wanted, f"{site}/rows.csv", CHECKSUM)).read_bytes() == b"mine"
