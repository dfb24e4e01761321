"""Starting and stopping `gmooar serve`."""

import numpy as np
import pytest

from gmooar import ApiError
from gmooar.network.codec.pictures import cut_held_out, load_photographs
from tests.support.commands import gmooar_command
from tests.support.server import QUICK, Server, alive, until


def check_codec(client, run):
    """It has found a wide range by itself, along which the picture sharpens as its size grows."""
    snapshots = client.snapshots(run).items
    first, last = ([weights[1] for weights in snapshot.weights] for snapshot in (snapshots[1], snapshots[-1]))
    assert max(last) / min(last) > 20 and not np.allclose(first, last, rtol=0.5)
    originals = cut_held_out(load_photographs(), "test").numpy()
    sizes, errors = [], []
    for share in (0, 0.5, 1):
        rows = client.predict(run, originals, preference=[1 - share, share]).predictions
        sizes.append(np.mean([row["bits a pixel"]["value"] for row in rows]))
        errors.append(np.square([row["restored"]["value"] for row in rows] - originals).mean())
    assert sizes == sorted(sizes) and errors == sorted(errors, reverse=True)
    assert sizes[2] > 4 * sizes[0] and errors[2] < errors[0] / 4
    layout = client.preview_layout(run)
    assert layout.has_slider and [next(iter(each.views)) for each in layout.outputs] == ["image", "numbers"]


@pytest.mark.long
def test_the_demo_trains_survives_ctrl_c_and_answers_after_a_restart(tmp_path):
    with Server(tmp_path, "--demo") as server:
        adult, codec, synthetic, by_age = server.client.runs(order="oldest").items
        kinds = [run.spec.problem.kind for run in (adult, codec, synthetic, by_age)]
        assert kinds == ["adult", "image-codec", "maf1", "adult-by-age"]
        until(lambda: server.client.snapshots(codec.id).items, 180)
        processes = server.descendants()
        server.interrupt()
        assert (server.process.returncode, len(processes), alive(processes)) == (0, 4, [])

    with Server(tmp_path, "--demo") as server:
        rows = [example.cells for example in server.client.evidence(adult.id, [1, 1], examples=200).examples]
        before = server.client.predict(adult.id, rows, preference=[1, 1])
        until(lambda: server.client.runs("succeeded").total == 4, 900)
        assert "The worker shut down" in server.client.log(codec.id)

    with Server(tmp_path, "--demo", "--workers", "0") as server:
        assert [run.status for run in server.client.runs().items] == ["succeeded"] * 4
        assert server.client.predict(adult.id, rows, preference=[1, 1]) == before
        check_codec(server.client, codec.id)


def test_a_full_queue_refuses_more(tmp_path):
    with Server(tmp_path, "--workers", "0", max_queued=3) as server:
        first = server.client.submit(QUICK)
        with pytest.raises(ApiError, match="limit of 3") as refusal:
            server.client.sweep({"spec": QUICK, "seeds": [0, 1, 2]})
        assert (refusal.value.status, server.client.runs().total) == (429, 1)
        server.client.cancel(first.id)
        assert len(server.client.sweep({"spec": QUICK, "seeds": [0, 1, 2]}).runs) == 3
        assert not server.has_torch()  # no run has started


def test_an_address_beyond_loopback_needs_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path))
    monkeypatch.delenv("GMOOAR_TOKEN", raising=False)
    result = gmooar_command("serve", "--host", "192.0.2.1")  # reserved, so that it could not be bound anyway
    assert (result.exit_code, "set GMOOAR_TOKEN" in result.stderr) == (2, True)
